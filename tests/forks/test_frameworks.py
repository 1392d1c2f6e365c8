"""Forks and rehearsals of an agent that a framework runs."""

import pytest

from tests.forks.test_ways_in import command
from tests.frameworks.clerks import finished, replies
from tests.frameworks.conftest import model  # noqa: F401
from tests.frameworks.test_alike import clerk, paid, pay, payments  # noqa: F401


@pytest.fixture
def original(sandbox, model, clerk, pay):  # noqa: F811
    model.script += [payments("ann", "bob"), payments("cat"), "Done."]
    finished(sandbox, run := sandbox.run(clerk(pay)))
    return run


@pytest.mark.slow
def test_a_model_that_pays_in_another_order_repeats_nothing(sandbox, model, original, paid):  # noqa: F811
    first, second, _ = (one["key"] for one in original.report["steps"] if one["kind"] == "model")
    model.script += [payments("cat"), "Again."]
    assert finished(sandbox, original.fork(second)) == "Again."
    compared = command("show", original.report["forks"][0], "--compare", "--json")[0]
    assert [(one["old"]["output"], one["new"]["output"]) for one in compared["calls"][:1]] == [("Done.", "Again.")]
    assert replies(model.requests[-1]) == ["Paid ann.", "Paid bob.", "Paid cat."]

    model.script += [payments("cat"), payments("dan", "ann"), "Changed."]
    fork = original.fork(first)
    assert ([one["arguments"]["to"] for one in fork.approvals], len(paid)) == (["dan"], 3)
    fork.approve()
    assert (finished(sandbox, fork), sorted(name for name, _ in paid)) == ("Changed.", ["ann", "bob", "cat", "dan"])
    assert [effect["arguments"]["to"] for effect in fork.report["unreached"]] == ["bob"]

    model.script += [payments("ann", "dan", "cat"), "Changed.", payments("ann", "dan", "eve"), "Changed."]
    verdicts = [command("rehearse", "work", "--json")[0]["runs"][0]["verdict"] for _ in range(2)]
    assert (verdicts, len(paid)) == (["same", "differs"], 4)
