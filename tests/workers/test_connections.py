from tests.agents.crowded import crowded
from waypost import submit
from waypost.runs.models import Run
from waypost.runs.state import blobs


def test_atomic_tools_side_by_side_leave_a_connection_for_the_journal(cluster):
    run = submit(crowded)
    Run.objects.update(isolated=True)  # A process to itself, which has two connections.
    cluster.load("tests.agents.crowded").start_worker()

    assert blobs.readable(cluster.wait(run).result) == ["read", "written", "written"]
