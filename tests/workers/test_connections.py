from psycopg_pool import ConnectionPool

from tests.agents.crowded import crowded
from waypost import submit
from waypost.runs.models import Run
from waypost.runs.state import blobs
from waypost.runs.worker.executor import reuse_warmest_connection


def test_atomic_tools_side_by_side_leave_a_connection_for_the_journal(cluster):
    run = submit(crowded)
    Run.objects.update(isolated=True)  # A process to itself, which has two connections.
    cluster.load("tests.agents.crowded").start_worker()

    assert blobs.readable(cluster.wait(run).result) == ["read", "written", "written"]


def test_a_lone_run_keeps_to_one_connection_of_the_pool(waypost_env):
    pool = ConnectionPool(waypost_env["DATABASE_URL"], min_size=3, open=False)
    reuse_warmest_connection(pool)
    used = set()
    with pool:
        pool.wait()
        for _ in range(3):
            with pool.connection() as link:
                used.add(link.info.backend_pid)
    assert len(used) == 1
