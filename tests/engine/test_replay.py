import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.support.in_process import make_user
from waypost import (
    DoNotRetry,
    Fail,
    StepFailed,
    TimedOut,
    agent,
    current_run,
    each,
    now,
    progress,
    sleep,
    step,
    tool,
    wait_for,
)
from waypost.approvals import gate
from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Host
from waypost.runs.models import Run
from waypost.runs.state import lifecycle
from waypost.tools.effects import sending


@dataclass
class Invoice:
    number: str
    amount: Decimal


def test_a_finished_step_never_runs_again_and_comes_back_as_itself(sandbox):
    calls, seen = [], []

    @step
    def extract(number: str) -> Invoice:
        calls.append(number)
        return Invoice(number, Decimal("10.50"))

    @agent
    def work() -> Invoice:
        seen.append((extract("a"), now()))
        sleep(timedelta(days=2))
        return extract("b")

    run = sandbox.run(work)
    assert (run.status, run.reason) == ("waiting", "timer")
    sandbox.advance(timedelta(days=1))
    assert run.status == "waiting"
    sandbox.advance(timedelta(days=1))

    assert run.result == Invoice("b", Decimal("10.50"))
    assert calls == ["a", "b"]
    assert seen == [seen[0]] * 3


def test_code_between_calls_sees_the_same_error_on_first_pass_and_replay(sandbox):
    seen = []

    @step
    def read():
        raise DoNotRetry("no such file")

    @agent
    def work():
        try:
            read()
        except StepFailed as error:
            seen.append((str(error), error.step, error.error_type))
        wait_for("go")

    sandbox.run(work).signal("go")
    assert seen == [("no such file", "read#0", "DoNotRetry")] * 3


def test_a_bug_blocks_the_run_and_a_fix_lets_it_resume(sandbox):
    calls, divisor = [], [0]

    @step
    def count():
        calls.append(1)
        return 6

    @agent
    def work():
        return count() / divisor[0]

    run = sandbox.run(work)
    assert (run.status, run.reason) == ("blocked", "error")
    assert "ZeroDivisionError" in run.explanation and "test_replay.py, line" in run.explanation
    divisor[0] = 2
    run.resume()
    assert (run.result, calls) == (3, [1])


@pytest.mark.parametrize("error", [Fail("no orders"), StepFailed("no orders"), TimedOut("no orders")])
def test_waypost_errors_that_nobody_catches_fail_the_run(sandbox, error):
    @agent
    def work():
        raise error

    run = sandbox.run(work)
    assert (run.status, run.reason) == ("failed", "error")
    assert "no orders" in run.explanation


def test_a_result_that_does_not_pass_the_agents_verify_fails_the_run(sandbox):
    @agent(verify=lambda total: total > 0)
    def work(total: int):
        return total

    assert sandbox.run(work, {"total": 1}).result == 1
    assert (run := sandbox.run(work, {"total": 0})).status == "failed" and run.reason == "verification"


def test_a_finally_block_makes_no_call_while_the_run_is_only_suspended(sandbox):
    released = []

    @tool
    def release():
        released.append(1)

    @agent
    def work():
        try:
            wait_for("go")
        finally:
            release()

    run = sandbox.run(work)
    assert (run.status, released) == ("waiting", [])
    run.signal("go")
    assert (run.status, released) == ("succeeded", [1])


def test_swallowing_the_suspension_still_parks(sandbox):
    @agent
    def work():
        with suppress(BaseException):
            return wait_for("go")
        return "skipped the wait"

    run = sandbox.run(work)
    assert (run.status, run.reason) == ("waiting", "signal")
    run.signal("go", "waited")
    assert run.result == "waited"


def test_a_durable_call_inside_a_step_is_a_clear_error(sandbox):
    @step
    def inner(): ...

    @step
    def outer():
        inner()

    @agent
    def work():
        outer()

    run = sandbox.run(work)
    assert (run.status, run.reason) == ("blocked", "error")
    assert "step inner was called inside step outer#0" in run.explanation


def test_replay_takes_the_same_number_of_queries_however_many_steps_and_waits_there_are(sandbox):
    @step
    def double(number: int) -> str:
        return "x" * 9000 + str(number)

    @agent
    def work(count: int):
        each(range(count), lambda number: (double(number), wait_for("never")))

    def queries_to_replay(count):
        row = Run.objects.get(id=sandbox.run(work, {"count": count}).id)
        lifecycle.refresh(row, woken=True)
        with CaptureQueriesContext(connection) as queries:
            execute(lifecycle.claim("test", [("work", 1)]), Host())
        return len(queries)

    assert queries_to_replay(2) == queries_to_replay(30)


def test_a_step_costs_one_statement_and_a_writing_tool_two(sandbox, monkeypatch):
    monkeypatch.setattr(gate, "RULES_FRESH_SECONDS", 3600)
    monkeypatch.setattr(sending, "STALL_SECONDS", 3600)

    @step
    def think(): ...

    @tool
    def act(): ...

    @agent
    def work():
        think(), act()
        for call in (think, act):
            with CaptureQueriesContext(connection) as queries:
                call()
            counts.append(len(queries))

    counts = []
    assert sandbox.run(work).status == "succeeded" and counts[:2] == [1, 2]


def test_progress_and_the_current_run_are_reported(sandbox):
    make_user("submitter", "viewer")

    @agent
    def work():
        progress(3, 4)
        return current_run().id, current_run().submitter

    run = sandbox.run(work, user="submitter")
    assert run.result == (run.id, "submitter")
    assert run.report["progress"] == {"done": 3, "total": 4}


def test_an_error_inside_a_library_is_placed_at_the_agents_own_line(sandbox):
    @agent
    def work():
        json.loads("oops")

    line = work.__wrapped__.__code__.co_firstlineno + 2
    assert f"raised at {__file__}, line {line}, JSONDecodeError" in sandbox.run(work).explanation
