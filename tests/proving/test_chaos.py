import json
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks.chaos.audit import audit
from tests.support.cluster import ROOT
from tests.support.sandbox import clean_environment
from waypost import agent, tool, wait_for


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_small_chaos_run_duplicates_nothing_loses_nothing_and_leaves_no_run_stuck():
    command = [sys.executable, "-m", "benchmarks.chaos", "--effects=42", "--faults=6"]
    with subprocess.Popen(command, cwd=ROOT, env=clean_environment(), stdout=subprocess.PIPE) as chaos:
        try:
            report = json.loads(chaos.communicate(timeout=280)[0])
        finally:
            chaos.terminate()  # It then stops its servers and workers.

    assert report["problems"] == {"duplicated": [], "lost": [], "stuck": [], "inconsistent": []}
    assert (chaos.returncode, sum(report["effects"].values()), sum(report["faults"].values())) == (0, 42, 6)
    assert len(report["effects"]) == 7 and report["takeovers"] > 0


def test_the_audit_notices_each_kind_of_failure(sandbox):
    @tool
    def book(what):
        return what

    @agent
    def unfinished(orders):
        book("a")
        wait_for("never")

    orders = [("keyed", "a"), ("keyed", "b"), ("keyed", "c")]
    run = sandbox.run(unfinished, {"orders": orders})
    problems = audit(orders, Counter(a=2, c=1))

    assert (problems["duplicated"], problems["lost"]) == (["a (keyed), 2 times"], ["b (keyed)"])
    assert run.id in problems["stuck"][0]
    assert problems["inconsistent"] == ["the ledger has c 0 times"]
