"""Plain asyncio in an agent. The Sandbox replays each run that succeeds, and fails if that ends differently."""

import asyncio
import random
import threading
from asyncio import as_completed
from collections import Counter

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.db import transaction

from tests.support.in_process import forget_local_definitions
from tests.support.receiver import post
from waypost import Done as Finished
from waypost import Rejected, agent, aio, current_run, each, loop, now, spawn, step, tool, wait_for
from waypost.runs.engine.coroutines import driver
from waypost.runs.engine.coroutines.replay import Replay
from waypost.runs.models import Step

DAY = 86400


def keys(run):
    return set(Step.objects.filter(run=run.id).values_list("key", flat=True))


@step
async def double(n: int) -> int:
    await asyncio.sleep(random.random() / 200)
    return 2 * n


def test_gathered_coroutines_run_side_by_side_and_only_once(play, gate):
    made, arrived = Counter(), [gate() for _ in range(3)]

    @step
    async def meet(n: int, turn: int) -> int:
        made[n, turn] += 1
        arrived[n].open()
        await asyncio.gather(*(one.passed() for one in arrived))
        return n + turn

    async def both(n):
        return [await meet(n, 0), await meet(n, 10)]

    async def work():
        results = await asyncio.gather(*map(both, range(3)))
        return results, await aio.wait_for("go")

    run = play(work)
    run.signal("go", "gone")
    assert run.result == ([[0, 10], [1, 11], [2, 12]], "gone")
    assert set(made.values()) == {1} and "task#0[2]/meet#1" in keys(run)


@pytest.mark.parametrize("transactional", [False, pytest.param(True, marks=pytest.mark.django_db(transaction=True))])
def test_replay_sees_results_in_the_order_in_which_they_first_came(play, transactional):
    seen = []

    async def twice(n, order):
        order.append(await double(n))
        order.append(await double(n + 100))

    async def work():
        order = []
        async with asyncio.TaskGroup() as group:
            for n in range(30):
                group.create_task(twice(n, order))
        seen.append(order)
        await aio.wait_for("go")

    play(work).signal("go")
    assert len(seen) == 3 and seen[0] == seen[1] == seen[2] and len(set(seen[0])) == 60


def test_the_first_winner_wins_again_though_the_loser_has_finished_since(play, gate):
    decided = gate()

    @step
    async def quote(name: str) -> str:
        if name == "slow":
            await decided.passed()
        return name

    async def work():
        tasks = [asyncio.create_task(quote(name)) for name in ("slow", "fast")]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        decided.open()
        await asyncio.gather(*tasks)
        await aio.wait_for("go")
        return [task.result() for task in done]

    run = play(work)
    run.signal("go")
    assert run.result == ["fast"]


def test_a_thread_that_is_slow_on_replay_keeps_its_turn(play, monkeypatch):
    quick, overtaken, visit, passes = step(name="quick")(lambda: None), threading.Event(), Replay.visit, []

    def visit_and_stall(replay, step):
        visit(replay, step)
        if step.name == "quick" and step.finished:
            overtaken.wait(0.2)

    @step
    async def later():
        while not passes[0]:
            await asyncio.sleep(0.002)

    async def work():
        passes.append(order := [])

        async def noting(name, call):
            await call
            order.append(name)
            if name == "later" and len(passes) > 1:
                overtaken.set()

        await asyncio.gather(noting("quick", asyncio.to_thread(quick)), noting("later", later()))
        await aio.wait_for("go")

    monkeypatch.setattr(Replay, "visit", visit_and_stall)
    play(work).signal("go")
    assert passes[0] == passes[1] == ["quick", "later"]


def test_sets_of_tasks_come_in_the_same_order_on_every_pass(play):
    passes, kept = [], []

    async def work():
        order = [await one for one in as_completed(double(n) for n in range(6))]
        done, _ = await asyncio.wait([asyncio.create_task(double(n)) for n in range(6)])
        passes.append(order + [task.result() for task in done])
        kept.append(done)  # So that the next pass has other addresses.
        await aio.wait_for("go")

    run = play(work)
    run.signal("go")
    assert run.status == "succeeded" and passes[0] == passes[1] == passes[2]


@pytest.mark.parametrize("way", ["async", "plain", "to_thread", "sync_to_async"])
def test_a_task_that_waits_for_approval_holds_up_no_other(play, paying, receiver, way):
    pay = paying(approval=lambda what: what != "c")
    plain = tool(name="plain", approval=lambda what: what != "c")(lambda what: post(receiver.url, what))

    async def one(what):
        try:
            if way == "async":
                await pay(what)
            elif way == "plain":
                plain(what)
            else:
                await (asyncio.to_thread(plain, what) if way == "to_thread" else sync_to_async(plain)(what))
        except Rejected:
            return "rejected"
        except Exception:
            return "swallowed"
        return await pay("c") and what

    async def work():
        return await asyncio.gather(*map(one, "abc"))

    run = play(work)
    asked = {request["arguments"]["what"]: request for request in run.approvals}
    assert (run.status, sorted(asked), receiver.booked) == ("waiting", ["a", "b"], {"c": 2})
    run.approve(asked["b"])
    assert receiver.booked == {"b": 1, "c": 3}
    run.reject(asked["a"])
    assert run.result == ["rejected", "b", "c"] and receiver.booked == {"b": 1, "c": 3}


def test_a_plain_call_that_waits_keeps_what_its_task_holds(play, receiver):
    plain = tool(name="plain", approval=True)(lambda what: post(receiver.url, what))

    async def serve(queue):
        while True:
            what = await queue.get()
            try:
                plain(what)
            finally:
                queue.task_done()

    async def work():
        queue = asyncio.Queue()
        for what in "ab":
            queue.put_nowait(what)
        workers = [asyncio.create_task(serve(queue)) for _ in range(2)]
        await queue.join()
        for worker in workers:
            worker.cancel()

    run = play(work)
    run.approve()
    assert (run.status, receiver.booked) == ("waiting", {"a": 1})
    run.approve()
    assert (run.status, receiver.booked) == ("succeeded", {"a": 1, "b": 1})


def test_a_thread_that_starts_as_the_run_parks_waits_for_the_next_pass(play, receiver):
    plain, tried = tool(name="plain")(lambda what: post(receiver.url, what)), threading.Event()

    def pay():
        try:
            plain("a")
        finally:
            tried.set()

    async def holding():
        async with asyncio.Lock():
            wait_for("go")

    async def paying():
        thread = asyncio.create_task(asyncio.to_thread(pay))
        await asyncio.sleep(0)
        assert tried.wait(30)  # Before the first pass ends.
        await thread

    async def work():
        await asyncio.gather(holding(), paying())

    run = play(work)
    assert (run.status, receiver.booked) == ("waiting", {})
    run.signal("go")
    assert (run.status, receiver.booked) == ("succeeded", {"a": 1})


def test_a_long_sleep_parks_the_run_and_a_short_one_does_not(play, sandbox):
    passes = []

    async def after(seconds, order):
        await asyncio.sleep(seconds)
        order.append(seconds)

    async def work():
        passes.append(order := [])
        await asyncio.sleep(0.01)
        await asyncio.gather(*(after(seconds, order) for seconds in (3 * DAY, DAY, 0.01)))
        return order

    run = play(work)
    assert (run.status, run.reason, passes) == ("waiting", "timer", [[0.01]])
    sandbox.advance(2 * DAY)
    assert (run.status, passes[-1]) == ("waiting", [0.01, DAY])
    sandbox.advance(DAY + 1)
    assert run.result == [0.01, DAY, 3 * DAY]


def test_a_sleep_past_the_deadline_blocks_but_a_timeout_may_reach_past_it(play):
    async def work():
        async with asyncio.timeout(1000 * DAY):
            await aio.wait_for("go")
        await asyncio.sleep(1000 * DAY)

    run = play(work)
    assert run.status == "waiting"
    run.signal("go")
    assert run.status == "blocked" and "fails at its deadline" in run.explanation


def test_questions_children_and_plain_calls(play):
    @agent
    async def helper(n: int) -> int:
        return await double(n)

    async def work():
        started, child = now(), spawn(helper, {"n": 4})
        answers = await asyncio.gather(aio.ask("Which?", int), aio.result(child), aio.wait_for("go", str))
        return answers, started <= now(), current_run().agent, each([1, 2], double)

    run = play(work)
    run.signal("go", "now")
    run.answer(7)
    assert run.result == ([7, 8, "now"], True, "work", [2, 4])


def test_a_plain_agent_can_run_coroutines(play, paying, receiver):
    pay = paying(approval=True)

    async def both():
        return await asyncio.gather(double(1), pay("a"))

    async def turn(n: int):
        return Finished(n) if n > 5 else await double(n)

    run = play(lambda: (asyncio.run(both())[0], asyncio.get_event_loop().run_until_complete(double(5)), loop(turn, 1)))
    run.approve()
    assert run.result == (2, 10, 8) and receiver.booked == {"a": 1}


def test_a_rejection_in_a_task_group_fails_the_run_and_withdraws_the_rest(play, paying, receiver):
    pay = paying(approval=True)

    async def work():
        async with asyncio.TaskGroup() as group:
            group.create_task(pay("a")), group.create_task(pay("b"))

    run = play(work)
    run.reject(reason="No.")
    assert (run.status, run.approvals, receiver.booked) == ("failed", [], {}) and "No." in run.explanation


def test_the_agents_own_reads_are_waited_for(play, paying, receiver):
    pay, ask_first = paying(), paying("ask_first", approval=True)
    Group.objects.create(name="payee")

    async def reading():
        reader, writer = await asyncio.open_connection("127.0.0.1", receiver.server_port)
        writer.write(b"GET /none HTTP/1.0\r\n\r\n")
        await reader.read()
        writer.close()
        await pay((await Group.objects.aget(name="payee")).name)

    async def work():
        await asyncio.gather(ask_first("a"), reading())

    run = play(work)
    assert receiver.booked == {"payee": 1}
    run.approve()
    assert (run.status, receiver.booked) == ("succeeded", {"payee": 1, "a": 1})


def test_finally_blocks_make_no_calls_while_the_run_parks(play, paying, receiver):
    pay, ask_first = paying(), paying("ask_first", approval=True)

    async def work():
        try:
            await ask_first("a")
        except BaseException:
            return await pay("apology")
        finally:
            await pay("release")

    run = play(work)
    assert (run.status, receiver.booked) == ("waiting", {})
    run.approve()
    assert receiver.booked == {"a": 1, "release": 1}


@pytest.mark.parametrize("is_plain", [False, True])
def test_a_task_that_is_added_before_another_does_not_repeat_its_write(play, paying, receiver, is_plain):
    def deploy(more):
        forget_local_definitions()
        pay = tool(name="pay")(lambda what: post(receiver.url, what)) if is_plain else paying()

        async def paid():
            return pay("a") if is_plain else await pay("a")

        async def work():
            await asyncio.gather(*([aio.wait_for("never")] if more else []), paid())
            await aio.wait_for("go")

        return work

    run = play(deploy(False))
    agent(name="work")(deploy(True))
    run.signal("go")
    assert (run.reason, receiver.booked) == ("code_changed", {"a": 1})


def in_a_thread(pay):
    thread = threading.Thread(target=lambda: asyncio.run(pay("a")))
    thread.start()
    thread.join()


def on_another_loop(pay):
    own = asyncio.SelectorEventLoop()
    try:
        own.run_until_complete(pay("a"))
    finally:
        own.close()


def in_a_transaction(pay):
    with transaction.atomic():
        asyncio.run(pay("a"))


def forgetting(pay):
    pay("a")


@pytest.mark.parametrize(
    ("way", "words"),
    [
        (in_a_thread, "in a thread of its own"),
        (on_another_loop, "on an event loop of its own"),
        (in_a_transaction, "inside a transaction"),
        (forgetting, "never awaited"),
    ],
)
def test_what_cannot_be_made_durable_is_refused_with_its_line(play, paying, receiver, way, words):
    pay = paying()
    run = play(lambda: way(pay))
    assert (run.status, receiver.booked) == ("blocked", {})
    assert words in run.explanation and "test_tasks.py, line" in run.explanation


def test_many_calls_take_turns_on_a_few_threads(play, monkeypatch):
    monkeypatch.setattr(driver, "AT_ONCE", 3)
    counts, plain = [], step(name="plain")(lambda n: counts.append(threading.active_count()) or n)

    async def work():
        first = await asyncio.gather(*map(double, range(20)))
        second = await asyncio.gather(*(asyncio.to_thread(plain, n) for n in range(20)))
        await aio.wait_for("go")
        return sum(first), sum(second)

    before = threading.active_count()
    run = play(work)
    run.signal("go")
    assert run.result == (380, 190) and len(counts) == 20 and max(counts) <= before + 5
