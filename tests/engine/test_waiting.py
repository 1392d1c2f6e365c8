from datetime import timedelta

import pytest
from pydantic import BaseModel

from waypost import Refused, TimedOut, agent, each, signal, sleep, submit, tool, wait_for
from waypost.runs.control import signals
from waypost.runs.models import BudgetPolicy, Run
from waypost.testing import SandboxRun


class Payment(BaseModel):
    amount: int


def test_signals_queue_in_order_and_one_key_counts_once(sandbox):
    @agent
    def work():
        return [wait_for("paid"), wait_for("paid")]

    run = SandboxRun(sandbox, submit(work).id)
    assert [signal(run.id, "paid", 1, key="a"), signal(run.id, "paid", 1, key="a")] == [True, False]
    with pytest.raises(Refused, match="another payload"):
        signal(run.id, "paid", 9, key="a")
    sandbox.settle()
    assert run.reason == "signal"
    run.signal("paid", 2)
    assert run.result == [1, 2]
    with pytest.raises(Refused, match="has ended"):
        run.signal("paid", 3)


def test_a_payload_must_fit_the_schema_whether_it_comes_early_or_late(sandbox):
    @agent
    def work() -> Payment:
        return wait_for("paid", schema=Payment)

    run = SandboxRun(sandbox, submit(work).id)
    run.signal("paid", {"amount": "lots"})
    assert run.reason == "signal" and Run.objects.get().events.filter(kind="signal.refused").exists()
    with pytest.raises(Refused, match="amount: 'lots' is not of type 'integer'"):
        run.signal("paid", {"amount": "lots"})
    run.signal("paid", {"amount": 5})
    assert run.result == Payment(amount=5)


def test_a_signal_is_left_for_the_branch_whose_schema_it_fits(sandbox):
    @agent
    def work():
        return each([int, Payment], lambda schema: wait_for("news", schema=schema))

    run = sandbox.run(work)
    run.signal("news", {"amount": 5})
    run.signal("news", 7)
    assert run.result == [7, Payment(amount=5)]


def test_a_timeout_counts_from_the_first_pass_and_is_the_same_on_replay(sandbox):
    @agent
    def work():
        try:
            first = wait_for("paid", timeout=100)
        except TimedOut:
            first = "timed out"
        return first, wait_for("paid")

    run = sandbox.run(work)
    sandbox.advance(101)
    run.signal("paid", "late")
    assert run.result == ("timed out", "late")


def test_a_run_fails_at_its_deadline_and_its_approvals_are_withdrawn(sandbox):
    BudgetPolicy.objects.create(name="brief", max_duration=timedelta(hours=1))

    @tool(approval=True)
    def pay(): ...

    @agent(policy="brief")
    def work():
        sleep(-1)
        pay()

    run = sandbox.run(work)
    sandbox.advance(3601)
    assert (run.status, run.reason, run.approvals) == ("failed", "deadline", [])
    assert run.explanation == "It had not finished by its deadline, 1 hour after submission."


def test_the_signal_backlog_is_bounded(sandbox, monkeypatch):
    monkeypatch.setattr(signals.limits, "SIGNAL_BACKLOG", 2)

    @agent
    def work():
        wait_for("go")

    run = sandbox.run(work)
    run.signal("other"), run.signal("other")
    with pytest.raises(Refused, match="2 unread signals"):
        run.signal("other")
    run.signal("go")
    assert run.status == "succeeded"
