"""What becomes of the tasks that are left when an agent ends, and of an agent whose tasks all wait for each other."""

import asyncio
from contextlib import suppress

import pytest

from waypost import Fail, aio, step
from waypost.runs.engine.coroutines import driver, tasks

DAY = 86400


@step
async def look() -> None:
    await asyncio.sleep(0)


def test_forgotten_tasks_finish_their_work_and_losers_and_idlers_are_cancelled(play, paying, receiver):
    pay, ask_first = paying(), paying("ask_first", approval=True)

    async def notify(what):
        await look()
        await asyncio.gather(pay(what), look())

    async def loser():
        inner = asyncio.create_task(ask_first("never"))
        await ask_first("nor this"), await inner

    async def tidy():
        try:
            await asyncio.sleep(DAY)
        finally:
            await pay("release")

    async def idler(wait):
        while True:
            await look(), await wait()

    async def work():
        stopped = asyncio.create_task(tidy())
        await asyncio.wait([asyncio.create_task(loser()), asyncio.create_task(look())], return_when="FIRST_COMPLETED")
        left = [notify("a"), notify("b"), idler(lambda: asyncio.sleep(DAY)), idler(lambda: aio.wait_for("note"))]
        first, *_ = map(asyncio.create_task, left)
        first.add_done_callback(lambda _: None)
        stopped.cancel()

    run = play(work)
    assert (run.status, run.approvals, receiver.booked) == ("succeeded", [], {"a": 1, "b": 1, "release": 1})


@pytest.mark.parametrize("is_plain", [False, True])
def test_an_agent_that_fails_makes_no_more_writes(play, paying, receiver, is_plain):
    pay = paying(approval=True)

    async def work():
        payment = asyncio.create_task(pay("a"))
        await look()
        raise Fail(f"Fraud, so stop {payment.get_name()}.")

    run = play((lambda: asyncio.run(work())) if is_plain else work)
    assert (run.status, run.approvals, receiver.booked) == ("failed", [], {})


def test_errors_that_were_asked_for_and_all_tasks_are_no_trouble(play, paying, receiver):
    pay, ask_first = paying(), paying("ask_first", approval=True)

    async def broken():
        raise KeyError("seen")

    async def work():
        early, _ = asyncio.create_task(broken()), asyncio.create_task(pay("a"))
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task(), early})
        with suppress(KeyError):
            await early
        with suppress(KeyError):
            await asyncio.gather(ask_first("never"), broken())

    run = play(work)
    assert (run.status, run.approvals, receiver.booked) == ("succeeded", [], {"a": 1})


async def unawaited_gather(pay):
    asyncio.gather(pay("a"), pay("b"))


async def shielded(pay):
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.shield(pay("a")), 0)


async def endless(pay):
    async def poll():
        while True:
            await look()

    return asyncio.create_task(poll()).get_name()


async def unheard(pay):
    async def notify():
        await pay({}["address"])

    return asyncio.create_task(notify()).get_name()


async def dead_worker(pay):
    async def serve():
        await pay({}[await queue.get()])

    (queue := asyncio.Queue()).put_nowait("address")
    worker = asyncio.create_task(serve())
    await queue.join()
    worker.cancel()


async def never_set(pay):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("way", "words"),
    [
        (unawaited_gather, "gather that it never awaited"),
        (shielded, "is shielded"),
        (endless, "has made 3 more calls"),
        (unheard, "KeyError: 'address'"),
        (dead_worker, "KeyError: 'address'"),
        (never_set, "no task or call will bring"),
    ],
)
def test_work_that_would_be_lost_or_never_end_blocks_with_its_line(play, paying, receiver, monkeypatch, way, words):
    monkeypatch.setattr(driver, "LINGER_SECONDS", 0.05)
    monkeypatch.setattr(tasks, "MOST_LATE_CALLS", 3)
    pay = paying()

    async def work():
        await way(pay)

    run = play(work)
    assert (run.status, receiver.booked) == ("blocked", {})
    assert words in run.explanation and "test_ending.py, line" in run.explanation
