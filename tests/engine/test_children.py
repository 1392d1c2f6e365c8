from dataclasses import dataclass
from datetime import timedelta

import pytest

from waypost import ChildFailed, Fail, Skip, TimedOut, agent, signal, spawn, tool, wait_for
from waypost.runs import limits
from waypost.runs.models import Event, Run
from waypost.runs.state import lifecycle
from waypost.testing import SandboxRun


@dataclass
class Report:
    text: str


def child_of(sandbox, run):
    return SandboxRun(sandbox, run.report["children"][0])


def test_a_parent_waits_for_its_children_and_gets_their_typed_results(sandbox):
    @agent
    def research(topic: str) -> Report:
        if topic == "bad":
            raise Fail("nothing found")
        return Report(topic + wait_for("go"))

    @agent
    def work():
        good, bad = (spawn(research, {"topic": topic}, key=topic) for topic in ("good", "bad"))
        try:
            bad.result()
        except ChildFailed as error:
            return good.result().text, "nothing found" in str(error)

    run = sandbox.run(work)
    assert run.reason == "children"
    child_of(sandbox, run).signal("go", "!")
    assert (run.result, Run.objects.count()) == (("good!", True), 3)


def test_a_skipped_child_gives_none_whatever_it_is_declared_to_return(sandbox):
    @agent
    def research() -> Report:
        raise Skip("nothing to do")

    @agent
    def work():
        return spawn(research).result(), wait_for("go")

    run = sandbox.run(work)
    run.signal("go")
    assert run.result == (None, None)


def test_a_parents_end_cancels_attached_children_and_spares_detached_ones(sandbox):
    @agent
    def idle():
        wait_for("never")

    @agent
    def work():
        attached, _ = spawn(idle), spawn(idle, detach=True)
        with pytest.raises(TimedOut):
            attached.result(timeout=10)

    run = sandbox.run(work)
    sandbox.advance(11)
    assert [Run.objects.get(id=child).status for child in run.report["children"]] == ["cancelled", "waiting"]


def test_a_child_may_call_only_what_its_ancestors_may(sandbox):
    calls = []

    @tool
    def read():
        calls.append("read")

    @tool
    def pay():
        calls.append("pay")

    @agent(tools=[read, pay])
    def specialist():
        read(), pay()

    @agent(tools=["read"])
    def work():
        spawn(specialist).result()

    child = child_of(sandbox, sandbox.run(work))
    assert (child.reason, calls) == ("error", ["read"])
    assert "may not call tool pay: tools= allows only read" in child.explanation


@pytest.mark.parametrize(("limit", "runs"), [("SPAWN_DEPTH", 3), ("CHILDREN_PER_RUN", 3)])
def test_depth_and_fan_out_are_bounded(sandbox, monkeypatch, limit, runs):
    monkeypatch.setattr(limits, limit, 2)

    @agent
    def work():
        if limit == "SPAWN_DEPTH":
            spawn(work).result()
        while True:
            spawn(work)

    run = sandbox.run(work)
    assert (run.status, Run.objects.count()) == ("failed", runs)
    assert "at that limit" in run.explanation


def test_observe_mode_reads_writes_nothing_asks_nobody_and_reaches_children(sandbox):
    calls = []

    @tool(read_only=True)
    def balance() -> int:
        calls.append("read")
        return 500

    @tool(
        approval=lambda amount: amount > 100, once=lambda amount: amount, simulate=lambda amount: f"would pay {amount}"
    )
    def pay(amount: int) -> str:
        calls.append(amount)
        return "paid"

    @tool
    def notify() -> str:
        calls.append("notify")
        return "sent"

    @agent
    def helper():
        return pay(5), notify()

    @agent
    def work():
        return pay(balance()), spawn(helper).result()

    run = sandbox.run(work, observe=True)
    assert (run.result, calls) == (("would pay 500", ("would pay 5", None)), ["read"])
    assert [(one["tool"], one["arguments"], one["needs_approval"]) for one in run.effects] == [
        ("pay", {"amount": 500}, True),
        ("pay", {"amount": 5}, False),
        ("notify", {}, False),
    ]
    sandbox.run(work).approve()
    assert calls == ["read", "read", 500, 5, "notify"]


@pytest.mark.parametrize(("long_from", "passes"), [(1000, 7), (5, 3)])
def test_a_long_parent_is_not_replayed_for_each_child_that_ends(sandbox, monkeypatch, long_from, passes):
    monkeypatch.setattr(lifecycle, "parents_rest", True)
    monkeypatch.setattr(lifecycle, "LONG_PARENT", long_from)
    monkeypatch.setattr(lifecycle, "REST_PER_CHECKPOINT", timedelta(hours=1))

    @agent
    def part(number: int) -> int:
        if number == 5:
            wait_for("go")
        return number

    @agent
    def whole():
        return [child.result() for child in [spawn(part, {"number": number}) for number in range(6)]]

    run = sandbox.run(whole)
    sandbox.advance(timedelta(hours=7))
    assert Run.objects.get(id=run.id).steps_done == 11

    # The last child wakes it at once.
    signal(str(Run.objects.get(agent="part", ended_at=None).id), "go")
    sandbox.settle()
    assert run.result == list(range(6))
    assert Event.objects.filter(run=run.id, data__status="running").count() == passes
