"""What `tools=` lets an open run call after a deploy."""

import pytest

from tests.proving.test_deploycheck import deploycheck, only_this_tests_code  # noqa: F401
from tests.support.in_process import forget_local_definitions
from waypost import agent, current_run, spawn, tool, wait_for
from waypost.runs.declarations import registry
from waypost.runs.engine.execution import play_dry
from waypost.runs.models import Run
from waypost.testing.sandbox import SandboxRun


def deploy(paid, tools):
    forget_local_definitions()

    @tool
    def refund():
        paid.append(current_run().tools)

    @agent
    def clerk(waits: bool):
        if waits:
            wait_for("go")
        refund()

    @agent(tools=tools)
    def desk(by: str):
        if by != "an open child":
            wait_for("go")
        return refund() if by == "itself" else spawn(clerk, {"waits": by == "an open child"}).result()

    return desk


def caller(sandbox):
    return SandboxRun(sandbox, str(Run.objects.latest("created_at").id))


@pytest.mark.parametrize("wider", [["look", "refund"], None])
@pytest.mark.parametrize("by", ["itself", "a later child"])
def test_widening_takes_an_operator(sandbox, by, wider):
    run = sandbox.run(deploy(paid := [], ["look"]), {"by": by})
    desk = deploy(paid, wider)
    code, report = deploycheck("--json")
    assert (code, [one["id"] for one in report["narrower"]]) == (0, [run.id])
    run.signal("go")
    (blocked := caller(sandbox)).resume()
    assert (blocked.reason, paid) == ("code_changed", []) and "tool refund" in blocked.explanation
    row = Run.objects.get(id=blocked.id)
    assert play_dry(row, registry.agent(row.agent), accept=True).next_calls == ["tool refund#0 (new)"]
    blocked.resume(accept=True)
    assert (run.status, paid) == ("succeeded", [{"look", "refund"}])
    (new := sandbox.run(desk, {"by": by})).signal("go")
    assert new.status == "succeeded"


@pytest.mark.parametrize("by", ["itself", "a later child", "an open child"])
def test_narrowing_applies_at_once_and_cannot_be_accepted_away(sandbox, by):
    sandbox.run(deploy(paid := [], ["refund"]), {"by": by})
    deploy(paid, ["look"])
    caller(sandbox).signal("go")
    (blocked := caller(sandbox)).resume(accept=True)
    assert (blocked.reason, paid) == ("error", []) and "tools= allows only" in blocked.explanation


def test_a_model_is_not_offered_what_came_after_the_submission(sandbox):
    def offers(tools):
        forget_local_definitions()

        @agent(tools=tools)
        def desk():
            wait_for("go")
            return sorted(current_run().tools)

        return desk

    run = sandbox.run(offers(["a", "b"]))
    offers(["b", "c"])
    run.signal("go")
    assert run.result == ["b"]
