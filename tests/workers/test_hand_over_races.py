"""Each rival has read the run before it hands over, and gets its lock only afterwards."""

from contextlib import ExitStack

import pytest

from tests.engine.test_hand_over import listener
from tests.support.in_process import wait_until_blocked
from tests.workers.test_races import in_thread, sandbox  # noqa: F401
from waypost import Refused, Signal, fork, signal, submit
from waypost.runs.control import operating
from waypost.runs.models import Run
from waypost.runs.state import seam


@pytest.fixture
def race(sandbox, monkeypatch):  # noqa: F811
    def race(run, rival):
        handed_over, outcomes = seam.above.handed_over, []

        def meanwhile(*runs):
            monkeypatch.setattr(seam.above, "handed_over", handed_over)
            outcomes.append(threads.enter_context(in_thread(rival)))
            wait_until_blocked()
            handed_over(*runs)

        with ExitStack() as threads:
            monkeypatch.setattr(seam.above, "handed_over", meanwhile)
            run.signal("word", "own")
        sandbox.settle()
        return outcomes[0].result()

    return race


def test_signals_and_a_cancel_that_race_with_it_reach_the_successor(sandbox, race):  # noqa: F811
    run = sandbox.run(listener, key="k")

    race(run, lambda: signal(run.id, "word", "by id"))
    race(run, lambda: submit(listener, key="k", signal=Signal("word", "by key")))
    assert run.report["input"] == {"heard": ["own", "by id", "own", "by key"]}
    race(run, lambda: operating.cancel(Run.objects.get(id=run.id)))

    assert run.status == "cancelled" and Run.objects.filter(link=0).count() == 1


def test_a_fork_that_races_with_another_forks_hand_over_is_refused(sandbox, race):  # noqa: F811
    original = sandbox.run(listener)

    with pytest.raises(Refused, match="has a successor"):
        race(original.fork(), lambda: fork(original.id))

    assert Run.objects.filter(ended_at=None).count() == 1
