"""A tool with `once=` that is gone from the code, or has another name there."""

import pytest
from django.core.management import CommandError

from tests.deployment.test_restore import command
from tests.proving.test_deploycheck import deploycheck, only_this_tests_code  # noqa: F401
from tests.support.in_process import forget_local_definitions
from waypost import agent, pruning, tool
from waypost.runs.database import clock


@pytest.fixture
def done():
    return []


@pytest.fixture
def run_with(sandbox, done):
    """Deploys tools of these names, and has a run call the last."""

    def start(*names, invoice="a"):
        forget_local_definitions()
        for name in names:

            @tool(name=name, once=lambda invoice: invoice)
            def act(invoice: str) -> int:
                done.append((names[-1], invoice))
                return len(done)

        @agent
        def work(invoice: str):
            return act(invoice)

        return sandbox.run(work, {"invoice": invoice})

    return start


@pytest.mark.parametrize("pruned", [False, True])
def test_a_renamed_tool_does_not_act_again_and_deploycheck_says_so(sandbox, run_with, done, pruned):
    run_with("pay")
    if pruned:
        list(pruning.prune_runs(clock.now()))
    assert run_with("transfer", invoice="b").status == "succeeded"
    code, text = deploycheck()
    assert code == 1 and "retire pay --renamed-to NEW" in text
    blocked, accepted = run_with("transfer"), run_with("transfer")
    assert blocked.reason == "effect_conflict" and "retire pay --renamed-to NEW" in blocked.explanation
    accepted.resume(accept=True)
    assert command("retire", "pay", "--renamed-to", "transfer")["identities"] == 1
    sandbox.settle()
    assert (blocked.result, accepted.result, deploycheck()[0]) == (1, 1, 0)
    assert done == [("pay", "a"), ("transfer", "b")]


def test_identities_follow_a_second_rename_and_one_back(run_with, done):
    run_with("pay")
    for old, new in (("pay", "transfer"), ("transfer", "wire"), ("wire", "pay")):
        run_with(new, invoice=new)
        command("retire", old, "--renamed-to", new)
        assert run_with(new).result == 1
    assert (run_with("pay", invoice="transfer").result, len(done)) == (2, 4)


def test_another_tool_keeps_its_own_identities_while_it_is_there_or_once_it_is_retired(sandbox, run_with, done):
    run_with("pay")
    assert run_with("pay", "mail").result == 2
    run = run_with("mail", "file")
    assert run.reason == "effect_conflict"
    command("retire", "pay")
    sandbox.settle()
    assert (run.result, deploycheck()[0]) == (3, 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["py"], "No tool named 'py'"), (["mail"], "still declared"), (["pay", "--renamed-to=male"], "it has: mail")],
)
def test_a_mistake_is_named(run_with, arguments, cause):
    run_with("pay"), run_with("pay", "mail"), run_with("mail")
    with pytest.raises(CommandError, match=cause):
        command("retire", *arguments)
