"""A cancel or a timeout withdraws a call that has not gone out, and waits for one that has."""

import asyncio
import threading

import anyio
import httpx
import pytest
import tenacity

from tests.support.in_process import forget_local_definitions
from tests.support.receiver import post
from waypost import Done, agent, aio, each, loop, step, tool
from waypost.approvals.models import Request
from waypost.runs.engine import coroutines
from waypost.runs.models import Wait

HOUR = 3600


def statuses(run):
    return [effect["status"] for effect in run.effects]


@pytest.mark.parametrize("way", ["wait_for", "timeout", "thread", "plain"])
def test_a_timeout_withdraws_the_request_and_frees_the_identity(play, sandbox, paying, receiver, way):
    options = {"approval": lambda what: what == "large", "once": lambda: "bill"}
    pay = paying(**options) if way in ("wait_for", "timeout") else None
    plain = None if pay else tool(name="pay", **options)(lambda what: post(receiver.url, what))

    async def paid(what):
        return await pay(what) if pay else plain(what) if way == "plain" else await asyncio.to_thread(plain, what)

    async def work():
        try:
            if way == "timeout":
                async with asyncio.timeout(HOUR):
                    await paid("large")
            else:
                await asyncio.wait_for(asyncio.create_task(paid("large")) if way == "plain" else paid("large"), HOUR)
        except TimeoutError:
            await paid("small")
        await aio.wait_for("go")

    run = play(work)
    sandbox.advance(HOUR - 60)
    assert len(run.approvals) == 1
    sandbox.advance(120)
    assert Request.objects.get().status == "withdrawn"
    run.signal("go")
    assert (run.status, receiver.booked, statuses(run)) == ("succeeded", {"small": 1}, ["done"])


@pytest.mark.parametrize("waits", ["approval", "sleep", "both"])
@pytest.mark.parametrize("way", ["plain", "thread", "twice nested"])
def test_a_timeout_reaches_into_an_async_each(play, sandbox, paying, receiver, way, waits):
    pay = paying(approval=lambda what: what == "large")

    async def branch(what):
        await asyncio.gather(pay(what) if waits != "sleep" else asyncio.sleep(0), sleeping())
        await pay("never")

    async def sleeping():
        await asyncio.sleep(2 * HOUR * (waits != "approval"))

    async def batch(_=None):
        await asyncio.to_thread(each, ["large"], branch) if way == "thread" else each(["large"], branch)

    async def outer():
        each([0], batch) if way == "twice nested" else await batch()

    async def work():
        try:
            await asyncio.wait_for(asyncio.create_task(outer()), HOUR)
        except TimeoutError:
            await pay("small")
        await aio.wait_for("go")

    run = play(work)
    sandbox.advance(3 * HOUR)
    run.signal("go")
    assert (run.status, run.approvals, receiver.booked) == ("succeeded", [], {"small": 1})


def test_an_approval_in_time_ends_the_timeout(play, sandbox, paying, receiver):
    pay = paying(approval=True)

    async def work():
        await asyncio.wait_for(pay("a"), HOUR)
        await aio.wait_for("go")

    run = play(work)
    run.approve()
    assert [wait.reason for wait in Wait.objects.filter(closed_at=None)] == ["signal"]
    sandbox.advance(2 * HOUR)
    run.signal("go")
    assert (run.status, receiver.booked) == ("succeeded", {"a": 1})


@pytest.mark.parametrize("way", ["tool", "thread", "step"])
def test_a_write_that_has_gone_out_is_waited_for_and_gives_its_result(play, paying, receiver, gate, way):
    receiver.script.append(held := threading.Event())
    plain = tool(name="plain")(lambda what: post(receiver.url, what))
    pay = paying()

    @step
    async def in_a_step(what: str):
        async with httpx.AsyncClient(timeout=60, trust_env=False, verify=False) as client:
            return (await client.post(receiver.url, json={"what": what, "key": ""})).json()

    @step
    async def arrived():
        while not receiver.requests:
            await asyncio.sleep(0.002)

    async def flow(seen):
        seen.append(await {"tool": pay, "step": in_a_step, "thread": lambda a: asyncio.to_thread(plain, a)}[way]("a"))
        await pay("never")

    async def work():
        task = asyncio.create_task(flow(seen := []))
        await arrived()
        task.cancel()
        await asyncio.sleep(0.02)
        held.set()
        await asyncio.wait([task])
        await aio.wait_for("go")
        return seen, task.cancelled()

    run = play(work)
    run.signal("go")
    assert (run.result, receiver.booked, statuses(run)) == ((["booking-1"], True), {"a": 1}, ["done"])


def test_a_retry_after_a_timeout_does_not_pay_twice(play, sandbox, paying, receiver):
    receiver.script.append("drop")
    pay = paying()

    async def work():
        while True:
            try:
                return await asyncio.wait_for(pay("a"), 60)
            except TimeoutError:
                continue

    run = play(work)
    sandbox.advance(HOUR)
    assert (run.status, statuses(run)) == ("blocked", ["unknown"])
    run.resolve(run.effects[0], happened=True, result="booking-1")
    assert (run.result, receiver.booked) == ("booking-1", {"a": 1})


def test_a_slow_step_is_interrupted_and_stays_timed_out(play):
    started = []

    @step
    async def slow():
        started.append(True)
        await asyncio.sleep(HOUR)

    async def work():
        try:
            await asyncio.wait_for(slow(), 0.2)
        except TimeoutError:
            await aio.wait_for("go")
            return "late"

    run = play(work)
    before = list(started)
    run.signal("go")
    assert run.result == "late" and started == before


def test_a_timeout_that_the_code_no_longer_has_blocks(play, sandbox):
    async def with_timeout():
        try:
            await asyncio.wait_for(aio.wait_for("early"), HOUR)
        except TimeoutError:
            await aio.wait_for("go")

    async def without():
        await aio.wait_for("early")

    run = play(with_timeout)
    sandbox.advance(2 * HOUR)
    forget_local_definitions()
    agent(name="work")(without)
    run.signal("go")
    assert run.reason == "code_changed" and "no longer cancels" in run.explanation
    run.resume(accept=True)
    run.signal("early")
    assert run.status == "succeeded"


@pytest.mark.parametrize("way", ["gather", "group", "plain agent"])
def test_a_bug_in_one_task_costs_the_others_nothing(play, sandbox, paying, receiver, way):
    def deploy(prices):
        forget_local_definitions()
        pay = paying(approval=True)

        async def later():
            await asyncio.sleep(HOUR), await pay("b")

        async def priced():
            return prices[await aio.wait_for("go")]

        async def work():
            if way != "group":
                return await asyncio.gather(pay("a"), later(), priced())
            async with asyncio.TaskGroup() as group:
                group.create_task(pay("a")), group.create_task(later()), group.create_task(priced())

        return (lambda: asyncio.run(work())) if way == "plain agent" else work

    run = play(deploy({}))
    run.signal("go", "tea")
    assert run.status == "blocked" and "KeyError: 'tea'" in run.explanation
    agent(name="work")(deploy({"tea": 1}))
    run.resume()
    if way != "gather":  # There asyncio itself has cancelled them.
        run.resume(accept=True)
    run.approve()
    assert (run.reason, receiver.booked) == ("timer", {"a": 1})
    sandbox.advance(HOUR + 1)
    run.approve()
    assert (run.status, receiver.booked) == ("succeeded", {"a": 1, "b": 1})


@pytest.mark.parametrize("in_turns", [False, True])
def test_a_signal_that_a_cancelled_task_has_taken_is_there_for_the_next(play, sandbox, in_turns):
    async def first():
        tasks = [asyncio.create_task(aio.wait_for(name)) for name in "ab"]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        return [task.result() for task in done]

    async def turn(got: list[str]):
        await aio.wait_for("go")
        got = got + await first()
        return Done(got) if len(got) == 2 else got

    async def in_one():
        return await turn(await turn([]))

    run = play((lambda: loop(turn, [])) if in_turns else lambda: asyncio.run(in_one()).value)
    for name in ("a", "b", "go", "go"):
        run.signal(name, name)
    assert sorted(run.result) == ["a", "b"]


def test_a_task_that_is_cancelled_before_it_starts_makes_no_call(play, paying, receiver):
    pay = paying()

    async def work():
        tasks = [asyncio.create_task(pay("a")), asyncio.create_task(pay("b"))]
        tasks[0].cancel()
        await asyncio.sleep(0)
        tasks[1].cancel()
        await asyncio.wait(tasks)
        return [task.cancelled() for task in tasks]

    assert (play(work).result, receiver.requests) == ([True, True], [])


def test_a_timer_that_the_agent_sets_through_a_library_is_durable(play, sandbox, paying, receiver):
    pay, ask_first = paying(), paying("ask_first", approval=True)

    async def work():
        clock = asyncio.get_running_loop().time
        until = clock() + 1.5 * HOUR
        while clock() < until:
            await anyio.sleep(HOUR)
        async for attempt in tenacity.AsyncRetrying(
            wait=tenacity.wait_fixed(HOUR), stop=tenacity.stop_after_attempt(2)
        ):
            with attempt, anyio.fail_after(HOUR):
                await (ask_first("never") if attempt.retry_state.attempt_number == 1 else pay("a"))

    run = play(work)
    sandbox.advance(2.5 * HOUR)
    assert len(run.approvals) == 1
    sandbox.advance(HOUR)
    assert (run.reason, run.approvals, receiver.booked) == ("timer", [], {})
    sandbox.advance(HOUR)
    assert (run.status, receiver.booked) == ("succeeded", {"a": 1})


def test_an_answer_that_came_after_a_librarys_own_timeout_is_late_on_replay_too(play, gate):
    begun, given_up = gate(), gate()

    @step
    def answer():
        begun.open()
        return given_up.wait()

    async def work():
        task, own = asyncio.create_task(coroutines.call(lambda _: answer(), abandon=True)), asyncio.get_running_loop()
        await asyncio.to_thread(begun.wait)
        own.call_soon(own.call_later, 0.05, task.cancel)  # No code of the agent's sets this timer.
        await asyncio.wait([task])
        given_up.open()
        await aio.wait_for("go")
        return task.cancelled()

    run = play(work)
    run.signal("go")
    assert run.result is True
