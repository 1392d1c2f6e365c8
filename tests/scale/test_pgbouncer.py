"""The crash tests again, with every worker and command behind PgBouncer. `--pgbouncer` does that to all tests."""

import psycopg
import pytest

from tests.agents.payments import payments
from tests.workers import test_leases, test_one_payment, test_takeover
from waypost import submit
from waypost.runs.database import sql

pytestmark = pytest.mark.pgbouncer

test_killed_after_the_send = (
    test_takeover.test_a_worker_killed_between_send_and_record_is_replaced_and_nothing_is_paid_twice
)
test_killed_before_the_request_lands = (
    test_one_payment.test_a_request_that_lands_after_its_worker_died_is_found_and_not_sent_again
)
test_killed_in_an_undo = test_one_payment.test_an_undo_that_is_killed_half_way_goes_on_where_it_was
test_frozen_and_thawed = test_leases.test_a_worker_thawed_after_takeover_saves_no_step_and_starts_no_effect


@pytest.fixture
def cluster(cluster):
    return cluster.load("tests.agents.payments")


def test_transactions_of_one_client_land_in_different_sessions_and_runs_do_not_mind(cluster, receiver):
    worker = cluster.start_worker()
    for run in [submit(payments, {"url": receiver.url, "how": "patient", "what": [*"abcde"]}) for _ in range(20)]:
        cluster.wait(run)
    assert receiver.booked == dict.fromkeys("abcde", 20) and "ERROR" not in worker.output

    with psycopg.connect(cluster.env["DATABASE_URL"], autocommit=True, prepare_threshold=None) as link:
        sessions = {link.execute("SELECT pg_backend_pid()").fetchone() for _ in range(10)}
    others = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'"
    )
    assert len(sessions) > 1 and sql.rows(others)[0][0] <= 1 + 6
