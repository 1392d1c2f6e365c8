"""Steps, sources, tools and their options as `async def`."""

import asyncio
import copy
import functools
import inspect

import httpx
import pytest
from django.contrib.auth.models import Group

from tests.support.receiver import post, search
from waypost import (
    Artifact,
    DoNotRetry,
    Fail,
    StepFailed,
    agent,
    aio,
    call_tool,
    current_run,
    progress,
    source,
    step,
    tool,
)
from waypost.connectors import Http
from waypost.runs.models import RetryPolicy, Run

CLIENT = httpx.AsyncClient(timeout=60, trust_env=False)
loops = []


@tool
async def with_the_modules_client(url: str) -> int:
    loops.append(asyncio.get_running_loop())
    return (await CLIENT.post(url, json={"what": "a", "key": ""})).status_code


def awaiting(function):
    @functools.wraps(function)
    async def option(*args, **kwargs):
        await asyncio.sleep(0)
        return function(*args, **kwargs)

    return option


def test_a_modules_client_serves_every_run(sandbox, receiver):
    @agent
    async def work():
        return await with_the_modules_client(receiver.url)

    assert [sandbox.run(work).result for _ in range(2)] == [200, 200]
    assert loops[-1] is loops[-2] and receiver.booked == {"a": 2}


@pytest.mark.slow
def test_every_option_is_awaited(play, sandbox, receiver):
    asked = set()

    def option(name, function):
        return awaiting(functools.wraps(function)(lambda *args, **named: asked.add(name) or function(*args, **named)))

    given = {
        "approval": lambda what: True,
        "describe": lambda what: f"Pay {what}",
        "once": lambda what: what,
        "lookup": search,
        "verify": lambda result: True,
        "reference": lambda result: f"ref {result}",
        "recheck": lambda call, result: True,
        "undo": lambda call, result: post(receiver.url, "refund"),
        "cost": lambda what: "0.01",
        "simulate": lambda what: "simulated",
    }

    @tool(**{name: option(name, function) for name, function in given.items()})
    async def pay(url: str, what: str) -> str:
        return await asyncio.to_thread(post, url, what)

    async def work():
        return await pay(receiver.url, "a"), await aio.wait_for("go"), await aio.wait_for("never")

    receiver.script.append("drop")
    play(work, observe=True)
    run = play(work)
    assert run.approvals[0]["summary"] == "Pay a"
    run.approve()
    sandbox.advance(600)
    run.signal("go")
    run.cancel(undo=True)
    assert (run.status, receiver.booked, asked) == ("cancelled", {"a": 1, "refund": 1}, set(given))


def test_checks_and_fallbacks(sandbox, paying, receiver):
    async def broken(what: str):
        raise ValueError(what)

    RetryPolicy.objects.update(max_attempts=1)
    first = step(name="first", fallback=awaiting(lambda what: "plain"))(broken)
    second = step(name="second", fallback=paying(approval=True))(broken)

    @step
    async def is_good(result) -> bool:
        return result != ["plain", "booking-1"]

    @agent(verify=is_good)
    async def work():
        return [await first("a"), await second("b")]

    run = sandbox.run(work)
    run.approve()
    assert (run.status, run.reason, receiver.booked) == ("failed", "verification", {"b": 1})


def test_a_source_is_read_again(play):
    prices = [1]

    @source
    async def price() -> int:
        return prices[-1]

    async def work():
        await price(), await aio.wait_for("go")

    run = play(work)
    prices.append(2)
    run.signal("go")
    assert run.reason == "source_changed"


@pytest.mark.parametrize("transactional", [False, pytest.param(True, marks=pytest.mark.django_db(transaction=True))])
def test_the_orm_the_connectors_and_our_helpers_work_in_async_tools(play, receiver, transactional):
    api = Http(receiver.url)

    @tool(atomic=True)
    async def add(name: str) -> int:
        await Group.objects.acreate(name=name)
        progress(1, 2)
        if name == "bad":
            raise DoNotRetry("No.")
        return len(Artifact.create(current_run().agent).read())

    @tool
    async def send():
        api.post("", json={"what": "blocking", "key": ""})
        await asyncio.to_thread(api.post, "", json={"what": "threaded", "key": ""})

    async def work():
        return await asyncio.gather(add("good"), add("bad"), add("better"), send(), return_exceptions=True)

    good, bad, better, _ = play(work).result
    assert (good, type(bad), better) == (4, StepFailed, 4) and receiver.booked == {"blocking": 1, "threaded": 1}
    assert set(Group.objects.filter(name__in=["good", "bad", "better"]).values_list("name", flat=True)) == {
        "good",
        "better",
    }
    assert Run.objects.get().progress_done == 1


@pytest.mark.parametrize("write", ["post", "orm"])
def test_the_guard_stops_a_write_in_a_task_and_records_one_in_a_step(play, sandbox, receiver, write):
    async def wrote():
        if write == "orm":
            await Group.objects.acreate(name="made")
        else:
            async with httpx.AsyncClient(timeout=60, trust_env=False, verify=False) as client:
                await client.post(receiver.url, json={"what": "a", "key": ""})

    @step
    async def fails_after_writing():
        await wrote()
        raise ValueError

    async def careless():
        await asyncio.gather(wrote(), return_exceptions=True)

    run = play(careless)
    assert run.status == "blocked" and "test_functions.py, line" in run.explanation
    assert not receiver.requests and not Group.objects.filter(name="made")
    run = sandbox.run(agent(name="other")(lambda: asyncio.run(fails_after_writing())))
    sandbox.advance(3600)
    assert [one["status"] for one in run.effects] == ["unknown"]
    assert len(receiver.requests) + Group.objects.filter(name="made").count() == 1


def test_decorators_above_and_below(play, paying, receiver):
    def at_most_one_letter(function):
        @functools.wraps(function)
        async def checked(what):
            if len(what) > 1:
                raise Fail("Too long.")
            return await function(what)

        return checked

    def passing_on(function):
        return functools.wraps(function)(lambda *args: function(*args))

    pay = at_most_one_letter(paying())
    hidden = step(name="hidden")(passing_on(awaiting(lambda: "awaited")))

    async def work():
        assert (await hidden(), await pay("a")) == ("awaited", "booking-1")
        assert call_tool(pay, {"what": "b"}) == "booking-2"
        call_tool(pay, {"what": "long"})

    assert "Too long." in play(work).explanation and receiver.booked == {"a": 1, "b": 1}


def test_arguments_are_those_of_the_moment_of_the_call(play):
    @step
    async def count(items: list[int]) -> int:
        return len(items)

    async def work():
        items = [1]
        task = asyncio.create_task(count(items))
        await asyncio.sleep(0)
        items.append(2)
        return await task

    assert play(work).result == 1


def test_outside_a_run_they_are_async_functions(paying, receiver):
    pay, needs_approval = paying(), paying("large", approval=awaiting(lambda what: True))
    assert inspect.iscoroutinefunction(pay) and copy.deepcopy(pay) is pay
    assert type("Holder", (), {"pay": pay}).pay is pay
    assert asyncio.run(pay("a")) == "booking-1"
    with pytest.raises(RuntimeError, match="needs approval"):
        asyncio.run(needs_approval("b"))
