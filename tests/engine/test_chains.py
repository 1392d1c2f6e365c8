"""What must not lose sight of a chain, or of its signals, as it hands over."""

import asyncio
from datetime import timedelta

import pytest
from django.db import connection

from tests.api.conftest import Caller
from tests.engine.test_hand_over import command, listener
from waypost import Pending, agent, aio, ask, complete, hand_over, pruning, signal, spawn, tool, wait_for
from waypost.runs.database import clock
from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Host
from waypost.runs.models import Run
from waypost.runs.state import lifecycle
from waypost.schedules import firing
from waypost.schedules.models import Schedule, Tick
from waypost.tools.effects import restoring
from waypost.tools.models import Effect


def test_a_schedule_sees_a_chain_that_hands_over_between_any_two_of_its_queries(sandbox):
    Schedule.objects.create(name="daily", agent="chain.listener", cron="0 0 * * *", overlap="skip")
    sandbox.advance(timedelta(days=1))
    first, due = Run.objects.get(), Schedule.objects.get().next_at

    def hand_over_after(query, statement, *more):
        result = query(statement, *more)
        if statement.lstrip("(").startswith("SELECT") and "waypost_tick" in statement:
            signal(first, "word", "a")
            execute(lifecycle.claim("test", [("chain.listener", 1)]), Host())
        return result

    clock.offset += due - clock.now()
    with connection.execute_wrapper(hand_over_after):
        firing.fire_due()

    assert Tick.objects.get(at=due).outcome == "skipped" and Run.objects.filter(link=2).exists()


def test_the_first_id_finds_the_chains_requests_and_ends_its_doubt_after_a_restore(sandbox):
    @agent
    def asker():
        ask("And you?")

    @agent
    def job(left: int):
        spawn(asker, detach=True)
        wait_for("go")
        return hand_over({"left": left - 1}) if left else ask("Done?")

    run, _ = sandbox.run(job, {"left": 1}), sandbox.run(asker)
    restoring.mark_open_runs(clock.now())
    run.signal("go")
    run.signal("go")

    listed = Caller("program", "admin").get(f"/approvals?run={run.id}").json()["items"]
    assert len(command("approvals", f"--run={run.id}")) == len(listed) == 3
    assert run._row.lost_from and command("restored", f"--caught-up={run.id}") == {"runs": 1}
    assert run._row.lost_from is None


def test_pruning_keeps_the_last_result_for_as_long_as_it_keeps_an_earlier_run(sandbox):
    @agent
    def job(left: int):
        if left == 2:
            spawn(listener, detach=True)
        return hand_over({"left": left - 1}) if left else "result"

    run = sandbox.run(job, {"left": 2})
    list(pruning.prune_runs(clock.now() + timedelta(seconds=1)))
    assert command("show", run.id)["result"] == "result" and Run.objects.filter(agent="job").count() == 2

    signal(Run.objects.get(agent="chain.listener"), "word", "end")
    sandbox.settle()
    list(pruning.prune_runs(clock.now() + timedelta(seconds=1)))
    assert not Run.objects.exists()


@pytest.mark.parametrize("how", ["forgotten", "finally", "own loop"])
def test_it_waits_for_a_pending_call_and_a_signal_that_a_task_takes_meanwhile_goes_to_the_successor(sandbox, how):
    @tool
    async def export():
        return Pending()

    async def work():
        heard = []

        async def listen():
            while True:
                heard.append(await aio.wait_for("word"))

        listening = asyncio.create_task(listen())
        await aio.wait_for("go")
        if how == "finally":
            try:
                hand_over({"heard": heard})
            finally:
                await export()
                listening.cancel()
        asyncio.ensure_future(export())  # noqa: RUF006
        return hand_over({"heard": heard}) if how == "forgotten" else list(heard)

    @agent
    def job(heard: tuple[str, ...] = ()):
        if heard:
            return [*heard, wait_for("word"), wait_for("word")]
        return hand_over({"heard": asyncio.run(work())})

    run = sandbox.run(job)
    for name, payload in (("word", "a"), ("go", None), ("word", "b"), ("word", "c")):
        run.signal(name, payload)
    assert Run.objects.count() == 1
    complete(Effect.objects.get().key)
    sandbox.settle()

    assert run.result == ["a", "b", "c"]


def test_the_fork_of_a_restored_run_does_not_hand_over_to_one_that_could_repeat_lost_writes(sandbox):
    @agent
    def job(again: bool = True):
        return hand_over({"again": not wait_for("go")}) if again else "done"

    run = sandbox.run(job)
    restoring.mark_open_runs(clock.now())
    (forked := run.fork()).signal("go", True)
    assert forked.reason == "effect_conflict" and "restored from a backup" in forked.explanation
    forked.resume(accept=True)

    assert forked.result == "done"
