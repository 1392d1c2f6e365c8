import json
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks.chaos.audit import audit
from tests.support.cluster import ROOT
from tests.support.sandbox import clean_environment
from waypost import agent, tool, wait_for
from waypost.tools.models import Effect


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.timeout(900)
def test_a_small_chaos_run_duplicates_nothing_loses_nothing_and_leaves_no_run_stuck():
    command = [sys.executable, "-m", "benchmarks.chaos", "--effects=85", "--faults=17"]
    with subprocess.Popen(command, cwd=ROOT, env=clean_environment(), stdout=subprocess.PIPE) as chaos:
        try:
            report = json.loads(chaos.communicate(timeout=880)[0])
        finally:
            chaos.terminate()  # It then stops its servers and workers.

    assert {kind: found for kind, found in report["problems"].items() if found} == {}
    assert (chaos.returncode, sum(report["effects"].values()), sum(report["faults"].values())) == (0, 85, 17)
    assert len(report["faults"]) + len(report["faults_left_out"]) == 17
    assert (len(report["effects"]), len(report["workloads"])) == (8, 7) and report["takeovers"] > 0
    assert report["frozen_worker_window"]["reported_by_waypost"] > 0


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

    problems = audit(orders, Counter(a=2), in_window={"a"})
    assert (problems["duplicated"], problems["unreported"]) == ([], ["a (keyed), 2 times"])
    Effect.objects.update(duplicated=True)
    assert audit(orders, Counter(a=2), in_window={"a"})["unreported"] == []
    assert audit(orders, Counter(a=2))["duplicated"] == ["a (keyed), 2 times"]
