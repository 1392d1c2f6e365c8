"""The loop's clock counts what earlier passes took, and a timeout ends on replay as it first did."""

import asyncio

import anyio
import pytest

from tests.support.receiver import post
from waypost import Done, aio, each, loop, sleep, step, tool, wait_for
from waypost.runs.control import operating
from waypost.runs.models import Run

HOUR = 3600


async def pay_by(deadline, pay):
    try:
        async with asyncio.timeout_at(deadline):
            await pay("in time")
    except TimeoutError:
        await pay("late")


@pytest.mark.parametrize(("first", "later"), [(-1, HOUR), (HOUR, -1), (-1, -1)])
@pytest.mark.parametrize("way", ["entered", "rescheduled"])
def test_a_timeout_ends_as_it_first_did_whether_or_not_it_starts_overdue(play, paying, receiver, way, first, later):
    pay, seconds = paying(), [first]

    async def work():
        paid, deadline = [], asyncio.get_running_loop().time() + seconds[0]
        try:
            async with asyncio.timeout_at(deadline if way == "entered" else None) as timeout:
                if way == "rescheduled":
                    timeout.reschedule(deadline)
                paid.append(await pay("in time"))
        except TimeoutError:
            paid.append(await pay("late"))
        await aio.wait_for("go")
        return paid

    run = play(work)
    seconds[0] = later
    run.signal("go")
    assert (run.result, receiver.booked) == (["booking-1"], {"late" if first < 0 else "in time": 1})


@pytest.mark.parametrize("way", ["thread", "second timeout"])
def test_an_overdue_timeout_stops_the_write(play, paying, receiver, way):
    pay, plain = paying(), tool(name="plain")(lambda what: post(receiver.url, what))

    async def work():
        await asyncio.gather(*map(asyncio.to_thread, [int, int]))  # Threads that are ready start sooner.
        try:
            async with asyncio.timeout(-1):
                if way == "second timeout":
                    async with asyncio.timeout(0):
                        pass
                await (asyncio.to_thread(plain, "a") if way == "thread" else pay("a"))
        except TimeoutError:
            return "late"

    assert (play(work).result, receiver.booked) == ("late", {})


@pytest.mark.parametrize("way", ["timeout_at", "wait_for", "anyio"])
@pytest.mark.parametrize("wait", ["awaited", "plain", "thread"])
@pytest.mark.parametrize("minutes", [50, 70])
def test_a_deadline_counts_the_time_that_the_run_has_waited(play, sandbox, paying, receiver, way, wait, minutes):
    pay, ask_first = paying(), paying("ask_first", approval=True)

    async def work():
        clock = asyncio.get_running_loop().time
        deadline = clock() + HOUR
        if wait == "plain":
            wait_for("order")
        else:
            await (aio.wait_for("order") if wait == "awaited" else asyncio.to_thread(wait_for, "order"))
        try:
            if way == "timeout_at":
                async with asyncio.timeout_at(deadline):
                    await ask_first("in time")
            else:
                with anyio.fail_after(deadline - clock() if way == "anyio" else None):
                    await asyncio.wait_for(ask_first("in time"), deadline - clock() if way == "wait_for" else None)
        except TimeoutError:
            await pay("late")
        await aio.wait_for("go")

    run = play(work)
    sandbox.advance(minutes * 60)
    run.signal("order")
    if minutes < 60:
        sandbox.advance(5 * 60)
        assert len(run.approvals) == 1
        sandbox.advance(10 * 60)
    assert (run.approvals, receiver.booked) == ([], {"late": 1})
    run.signal("go")
    assert (run.status, receiver.booked) == ("succeeded", {"late": 1})


def test_a_sleep_that_ended_late_counts_in_full(play, sandbox):
    async def work():
        clock = asyncio.get_running_loop().time
        started = clock()
        await asyncio.sleep(HOUR)
        slept = clock() - started
        await aio.wait_for("go")
        return round(slept / HOUR)

    run = play(work)
    operating.pause(Run.objects.get())
    sandbox.advance(3 * HOUR)
    run.resume()
    run.signal("go")
    assert run.result == 3


def test_polling_with_overdue_timeouts_starves_no_call(play, paying):
    pay = paying()

    async def work():
        task = asyncio.create_task(pay("a"))
        while not task.done():
            await asyncio.wait([task], timeout=0)
        return task.result()

    assert play(work).result == "booking-1"


def test_plain_waits_side_by_side_count_once(play, sandbox, paying, receiver):
    pay = paying()

    async def nap():
        sleep(HOUR)

    async def work():
        deadline = asyncio.get_running_loop().time() + 2 * HOUR
        await asyncio.gather(nap(), nap(), nap())
        await pay_by(deadline, pay)

    run = play(work)
    sandbox.advance(HOUR + 1)
    assert (run.status, receiver.booked) == ("succeeded", {"in time": 1})


@pytest.mark.parametrize("way", ["wait_for", "anyio", "timeout_at"])
def test_a_siblings_plain_wait_does_not_expire_a_deadline_that_was_met(play, sandbox, paying, receiver, way):
    pay = paying()

    async def listen():
        wait_for("go")

    async def book(deadline):
        left = deadline - asyncio.get_running_loop().time()
        try:
            if way == "wait_for":
                return await asyncio.wait_for(pay("in time"), left)
            if way == "timeout_at":
                async with asyncio.timeout_at(deadline):
                    return await pay("in time")
            with anyio.fail_after(left):
                return await pay("in time")
        except TimeoutError:
            return "timed out"

    async def work():
        deadline = asyncio.get_running_loop().time() + HOUR
        return (await asyncio.gather(listen(), book(deadline)))[1]

    run = play(work)
    assert receiver.booked == {"in time": 1}
    sandbox.advance(2 * HOUR)
    run.signal("go")
    assert run.status == "succeeded", run.explanation
    assert run.result == "booking-1"


def test_a_siblings_plain_wait_does_not_stretch_a_later_deadline(play, sandbox, paying, receiver):
    """The sibling's wait and this task's own are the same hour."""
    pay = paying()

    async def listen():
        wait_for("go")

    async def book(deadline):
        await aio.wait_for("order")
        await pay_by(deadline, pay)

    async def work():
        deadline = asyncio.get_running_loop().time() + HOUR
        await asyncio.gather(listen(), book(deadline))

    run = play(work)
    sandbox.advance(40 * 60)
    run.signal("order")
    assert receiver.booked == {"in time": 1}


def test_a_deadline_holds_across_loop(play, sandbox, paying, receiver):
    pay = paying()

    async def turn(n):
        await asyncio.sleep(HOUR)
        return Done(n) if n == 2 else n + 1

    async def work():
        deadline = asyncio.get_running_loop().time() + 2.5 * HOUR
        loop(turn, 0)
        await pay_by(deadline, pay)

    run = play(work)
    for _ in range(3):
        sandbox.advance(HOUR + 1)
    assert (run.status, receiver.booked) == ("succeeded", {"late": 1})


def test_wait_for_after_a_loop_ends_the_same_on_replay(play, sandbox, paying, receiver):
    pay = paying()

    def turn(n):
        wait_for("order")
        return Done(n)

    async def work():
        clock = asyncio.get_running_loop().time
        deadline = clock() + HOUR
        loop(turn, 0)
        try:
            await asyncio.wait_for(pay("in time"), deadline - clock())
        except TimeoutError:
            await pay("late")
        await aio.wait_for("go")

    run = play(work)
    sandbox.advance(2 * HOUR)
    run.signal("order")
    run.signal("go")
    assert (run.status, sum(receiver.booked.values())) == ("succeeded", 1), (run.explanation, receiver.booked)


def test_a_deadline_means_the_same_inside_each(play, sandbox, paying, receiver):
    pay = paying(approval=True)

    async def work():
        await aio.wait_for("order")
        deadline = asyncio.get_running_loop().time() + HOUR

        async def one(what):
            try:
                async with asyncio.timeout_at(deadline):
                    return await pay(what)
            except TimeoutError:
                return "late"

        return each(["a"], one)

    run = play(work)
    sandbox.advance(10 * HOUR)
    run.signal("order")
    sandbox.advance(2 * HOUR)
    assert run.status == "succeeded", run.explanation


def test_a_fork_does_not_count_the_time_before_it_was_made(play, sandbox, paying, receiver):
    pay, look = paying(), step(name="look")(lambda: 1)

    def branch(_):
        look()
        wait_for("go")

    async def work():
        deadline = asyncio.get_running_loop().time() + HOUR
        each([0], branch)
        await pay_by(deadline, pay)

    run = play(work)
    run.cancel()
    sandbox.advance(24 * HOUR)
    fork = run.fork()
    fork.signal("go")
    assert (fork.status, receiver.booked) == ("succeeded", {"in time": 1})
