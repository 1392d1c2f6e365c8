"""A plain call cannot wait for its turn, so its task may come to new work while others are still replayed."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.guard.clients import with_httpx
from tests.proving.test_deploycheck import deploycheck, only_this_tests_code  # noqa: F401
from tests.support.in_process import forget_local_definitions
from tests.support.receiver import post
from waypost import Done, agent, aio, each, first, loop, sleep, step, tool, wait_for
from waypost.runs.engine.coroutines.replay import Replay

HOUR = 3600


def plain_tool(receiver, name="plain", **options):
    return tool(name=name, **options)(lambda what: post(receiver.url, what))


def beside_a_write(ahead, plain, is_moved=lambda: False):
    """An agent whose second task pays "b". Moved, that one is the third."""

    async def second():
        plain("b")

    async def work():
        await asyncio.gather(ahead(), *([asyncio.sleep(0)] if is_moved() else []), second())

    return work


@pytest.mark.parametrize("is_stopped_between", [False, True])
def test_a_plain_call_goes_on_ahead_of_a_task_that_began_while_it_waited(play, paying, receiver, is_stopped_between):
    pay, plain = paying(approval=True), plain_tool(receiver)
    bugs = [KeyError()] * is_stopped_between

    async def ahead():
        wait_for("go")
        if bugs:
            raise bugs.pop()
        plain("a")

    async def work():
        await asyncio.gather(ahead(), pay("b"))

    run = play(work)
    run.signal("go")
    if is_stopped_between:
        run.resume()
    assert (run.status, receiver.booked) == ("waiting", {"a": 1})
    run.approve()
    assert (run.status, receiver.booked) == ("succeeded", {"a": 1, "b": 1})


@pytest.mark.parametrize("is_added", [False, True])
@pytest.mark.parametrize("declare", [tool, step])
def test_a_plain_write_ahead_of_replay_is_told_from_its_twin_in_another_task(play, receiver, declare, is_added):
    def deploy(more):
        forget_local_definitions()

        @declare(name="pay")
        def pay(what: str) -> None:
            with_httpx(receiver.url, {"what": what, "key": ""})

        async def paid(after=None):
            if after:
                wait_for(after)
            pay("a")

        async def work():
            await asyncio.gather(paid("again"), *([asyncio.sleep(0)] if more else []), paid())

        return work

    run = play(deploy(False))
    agent(name="work")(deploy(is_added))
    run.signal("again")
    assert (run.reason, receiver.booked) == (("code_changed", {"a": 1}) if is_added else ("", {"a": 2}))


@pytest.mark.parametrize("guard", ["semaphore", "timeout", "none"])
def test_a_write_inside_a_with_waits_for_replay_too(play, receiver, guard):
    plain = plain_tool(receiver)

    async def work():
        limit = asyncio.Semaphore(5)

        async def one(name):
            wait_for(name)
            if guard == "none":
                return plain("refresh")
            async with limit if guard == "semaphore" else asyncio.timeout(60):
                plain("refresh")

        await asyncio.gather(one("a"), one("b"))

    run = play(work)
    run.signal("b")
    run.signal("a")
    assert (run.status, receiver.booked) == ("succeeded", {"refresh": 2})


def test_a_third_task_that_waits_under_a_lock_does_not_cut_the_check_short(play, receiver):
    plain = plain_tool(receiver)

    async def ahead():
        wait_for("a")
        plain("refresh")

    async def holder():
        wait_for("b")
        async with asyncio.Lock():
            wait_for("c")

    async def third():
        await asyncio.sleep(0.01)
        plain("refresh")

    async def work():
        await asyncio.gather(ahead(), holder(), third())

    run = play(work)
    run.signal("b")
    run.signal("a")
    assert run.status == "waiting"
    run.signal("c")
    assert (run.status, receiver.booked) == ("succeeded", {"refresh": 2})


@pytest.mark.parametrize("way", ["loop", "each"])
def test_a_moved_write_in_a_loop_is_not_repeated(play, receiver, way):
    def deploy(more):
        forget_local_definitions()
        plain = plain_tool(receiver)

        async def listen():
            wait_for("go")

        async def paid():
            loop(lambda n: Done(plain("a")), 0) if way == "loop" else each([0], lambda n: plain("a"))

        async def work():
            await asyncio.gather(listen(), *([asyncio.sleep(0)] if more else []), paid())

        return work

    run = play(deploy(False))
    agent(name="work")(deploy(True))
    run.signal("go")
    assert (run.reason, receiver.booked) == ("code_changed", {"a": 1})


def test_an_async_each_goes_on_ahead_too(play, paying, receiver):
    pay = paying()

    async def one(what):
        return await pay(what)

    async def ahead():
        wait_for("go")
        each(["a"], one)

    async def work():
        await asyncio.gather(ahead(), pay("b"))

    run = play(work)
    run.signal("go")
    assert (run.status, receiver.booked) == ("succeeded", {"a": 1, "b": 1})


def test_one_check_serves_all_the_writes_of_a_pass(play, receiver):
    plain, passes = plain_tool(receiver), []

    async def one(name):
        wait_for(name)
        for n in range(20):
            plain(str(n))

    async def work():
        passes.append(1)
        await asyncio.gather(one("a"), one("b"))

    run = play(work)
    run.signal("b")
    passes.clear()
    run.signal("a")
    assert run.status == "succeeded"
    assert len(passes) < 5


def test_a_task_that_is_put_off_does_not_end_the_run_as_it_unwinds(play, receiver):
    plain = plain_tool(receiver)

    async def ahead(left):
        wait_for("go")
        try:
            plain("a")
        finally:
            left.set()

    async def second():
        plain("b")

    async def work():
        left = asyncio.Event()
        tasks = asyncio.gather(ahead(left), second())
        await left.wait()
        tasks.cancel()

    run = play(work)
    run.signal("go")
    assert (run.status, receiver.booked) == ("succeeded", {"a": 1, "b": 1})


def test_a_check_does_not_outlast_a_deploy(play, receiver):
    def deploy(more):
        forget_local_definitions()
        plain, asking = plain_tool(receiver), plain_tool(receiver, "asking", approval=True)

        async def ahead():
            wait_for("go")
            asking("a")

        return beside_a_write(ahead, plain, lambda: more)

    run = play(deploy(False))
    run.signal("go")
    agent(name="work")(deploy(True))
    run.approve()
    assert run.reason == "code_changed" and receiver.booked["b"] == 1


@pytest.mark.parametrize("declare", [tool, step])
def test_a_check_does_not_serve_a_worker_with_other_code(play, receiver, monkeypatch, declare):
    plain, is_deployed, check = plain_tool(receiver), [], Replay.check

    def check_and_deploy(replay, step):
        try:
            check(replay, step)
        finally:
            is_deployed.append(True)
            monkeypatch.setattr("waypost.runs.engine.coroutines.replay.os", SimpleNamespace(getpid=lambda: 0))

    @declare
    def early() -> None:
        with_httpx(receiver.url, {"what": "a", "key": ""})

    async def ahead():
        wait_for("go")
        early()

    monkeypatch.setattr(Replay, "check", check_and_deploy)
    run = play(beside_a_write(ahead, plain, lambda: is_deployed))
    run.signal("go")
    assert (run.reason, receiver.booked) == ("code_changed", {"a": 1, "b": 1})


def test_a_fork_goes_on_ahead_at_a_plain_call_that_it_has_no_copy_of(play, receiver):
    plain = plain_tool(receiver)

    async def ahead():
        wait_for("go")
        plain("a")

    fork = play(beside_a_write(ahead, plain)).fork()
    fork.signal("go")
    assert (fork.status, receiver.booked) == ("succeeded", {"a": 1, "b": 1})


@pytest.mark.parametrize("is_async", [False, True])
def test_a_write_that_is_renamed_in_a_branch_is_not_repeated_after_a_check(play, paying, receiver, is_async):
    def deploy(name):
        forget_local_definitions()
        plain, pay = plain_tool(receiver), paying(name) if is_async else plain_tool(receiver, name)

        def branch(what):
            pay(what)
            wait_for("go")

        async def async_branch(what):
            await pay(what)
            await aio.wait_for("go")

        async def ahead():
            wait_for("start")
            plain("a")

        async def second():
            each(["b"], async_branch if is_async else branch)

        async def third():
            plain("c")

        async def work():
            await asyncio.gather(ahead(), second(), third())

        return work

    run = play(deploy("old"))
    agent(name="work")(deploy("new"))
    run.signal("start")
    assert run.reason == "code_changed" and receiver.booked["b"] == 1


def test_deploycheck_tells_a_moved_write_from_one_that_is_only_early(play, receiver):
    def deploy(more):
        forget_local_definitions()
        plain, bugs = plain_tool(receiver), [KeyError()] * (more is None)

        async def ahead():
            wait_for("go")
            if bugs:
                raise bugs[0]
            plain("a")

        return beside_a_write(ahead, plain, lambda: more)

    run = play(deploy(None))
    run.signal("go")
    agent(name="work")(deploy(False))
    assert deploycheck()[0] == 0
    agent(name="work")(deploy(True))
    code, text = deploycheck()
    assert code == 1 and "no longer makes the recorded task#0[1]/plain#0" in text


@pytest.mark.parametrize("way", ["each", "async each", "loop", "first"])
def test_a_renamed_write_in_a_branch_that_is_itself_put_off_is_not_repeated(play, paying, receiver, way):
    def deploy(name):
        forget_local_definitions()
        plain, pay = plain_tool(receiver), paying(name) if way == "async each" else plain_tool(receiver, name)

        def branch(_=None):
            pay("b")
            wait_for("go")
            return Done(0)

        async def async_branch(_):
            await pay("b")
            await aio.wait_for("go")

        async def one():
            if way == "loop":
                loop(branch, 0)
            elif way == "first":
                loop(lambda _: Done(first({"paid": lambda: branch() and None})[0]), 0)
            else:
                each([0], branch if way == "each" else async_branch)

        async def other():
            plain("c")

        async def work():
            await asyncio.gather(one(), other())

        return work

    run = play(deploy("old"))
    assert receiver.booked == {"b": 1, "c": 1}
    agent(name="work")(deploy("new"))
    run.signal("go")
    assert (run.reason, receiver.booked) == ("code_changed", {"b": 1, "c": 1})


@pytest.mark.parametrize("way", ["cancel", "cancel and await", "event"])
def test_a_task_that_is_put_off_cancels_no_other_as_it_unwinds(play, sandbox, paying, receiver, way):
    plain, pay = plain_tool(receiver), paying()

    async def work():
        stop = asyncio.Event()

        async def remind():
            while not stop.is_set():
                await pay("reminder")
                await asyncio.sleep(HOUR)

        reminder = asyncio.create_task(remind())
        wait_for("go")
        try:
            plain("a")
            await pay("b")
        finally:
            stop.set() if way == "event" else reminder.cancel()
            if way == "cancel and await":
                await asyncio.wait([reminder])

    run = play(work)
    run.signal("go")
    if way == "event":  # That cannot be told from a deploy.
        assert (run.reason, receiver.booked) == ("code_changed", {"reminder": 1})
        run.resume(accept=True)
    assert (run.status, receiver.booked) == ("succeeded", {"reminder": 1, "a": 1, "b": 1})


def test_a_check_in_an_inner_loop_leaves_the_outer_tasks_out(play, sandbox, receiver):
    plain = plain_tool(receiver)

    async def later(what):
        sleep(HOUR)
        plain(what)

    async def now(what):
        plain(what)

    async def pair(_):
        await asyncio.gather(later("b"), now("c"))

    async def batch():
        each([0], pair)

    async def work():
        await asyncio.gather(later("a"), batch(), now("d"))

    run = play(work)
    sandbox.advance(HOUR + 5)
    assert (run.status, receiver.booked) == ("succeeded", dict.fromkeys("abcd", 1))


@pytest.mark.parametrize("way", ["branch", "timeout", "group"])
def test_a_put_off_write_in_an_inner_loop_under_a_with(play, sandbox, receiver, paying, way):
    plain, pay = plain_tool(receiver), paying()

    async def later(what):
        sleep(HOUR)
        async with asyncio.TaskGroup() if way == "group" else asyncio.timeout(60 if way == "timeout" else None) as g:
            if way == "group":
                g.create_task(pay("e"))
                await asyncio.sleep(0)
            plain(what)

    async def now(what):
        plain(what)

    async def pair(_):
        await asyncio.gather(later("b"), now("c"))

    async def batch():
        each([0], pair)

    async def work():
        await asyncio.gather(batch(), now("d"))

    run = play(work)
    sandbox.advance(HOUR + 5)
    assert (run.status, receiver.booked) == ("succeeded", dict.fromkeys("bcd" + "e" * (way == "group"), 1))
