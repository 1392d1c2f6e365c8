import json
import subprocess
import sys

import pytest

from benchmarks import sizes, table
from tests.support.cluster import ROOT


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=280)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_every_workload_runs_on_waypost_and_the_floor():
    result = benchmarks("--smoke", "--no-peers", "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    rows = {row["name"]: row for row in report["rows"]}
    assert list(rows) == [row.figure for row in table.rows(sizes.TINY)]
    assert set(rows["step"]["medians"]) == {"waypost", "floor"}
    assert rows["waiting_runs"]["medians"] == {"waypost": sizes.TINY.waiting}
    assert report["machine"]["postgresql"].items() >= {"fsync": "on", "synchronous_commit": "on"}.items()
    assert table.markdown(report).startswith("| Workload | Waypost | One INSERT | Ratio |")


def test_a_ratio_is_the_median_of_its_rounds_against_the_faster_peer():
    samples = {
        "step": {"waypost": [1, 10, 2], "dbos": [2, 20, 1]},
        "throughput": {"waypost": [120], "dbos": [50], "dbos_polling": [100]},
    }
    judged = [(row["ratio"], row["holds"]) for row in table.summarise(samples, sizes.FULL)]
    assert judged == [(0.5, True), (1.2, False)]


@pytest.mark.slow
def test_an_unknown_workload_is_named():
    result = benchmarks("steps")
    assert result.returncode == 2
    assert "there is no workload 'steps'" in result.stderr
