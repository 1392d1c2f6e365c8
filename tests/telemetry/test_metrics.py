from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.agents.front_desk import refunds, squares
from tests.agents.traced import drafter
from tests.support.in_process import make_user
from tests.support.model_server import Answer
from waypost import agent, submit
from waypost.api import tokens
from waypost.runs.control import operating
from waypost.runs.database import clock
from waypost.runs.models import Run, Worker
from waypost.runs.state import lifecycle
from waypost.runs.worker import recovery


@pytest.fixture
def scrape(client, db):
    _, secret = tokens.add(make_user("viewer", "viewer"), "prometheus")

    def scrape():
        text = client.get("/metrics", headers={"Authorization": f"Bearer {secret}"}).text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        return {" ".join([one.name.removeprefix("waypost_"), *one.labels.values()]): one.value for one in samples}

    return scrape


def test_metrics_need_a_token(client, db):
    client.force_login(make_user("admin", "admin"))
    assert client.get("/metrics").status_code == 401


def test_an_idle_installation_reports_zeros_and_no_made_up_rate(scrape):
    figures = scrape()
    assert set(figures.values()) == {0} and "live_workers" in figures and "recovery_ratio" not in figures


def test_time_in_the_queue_and_waiting_for_approval(sandbox, scrape):
    run = sandbox.run(refunds, {"amounts": [1, 2, 3]})
    for _ in range(2):
        sandbox.advance(timedelta(hours=1))
        run.approve()
    submit(squares)
    clock.offset += timedelta(hours=1)
    figures = scrape()
    hours = {name: round(value / 3600, 1) for name, value in figures.items() if "seconds" in name}
    assert hours == {
        "queue_age_seconds squares": 1,
        "approval_age_seconds": 3,
        "approval_wait_seconds 0.5": 1,
        "approval_wait_seconds 0.9": 2,
        "approval_wait_seconds 1": 2,
    }
    assert figures["pending_approvals"] == figures["open_runs refunds approval waiting"] == 1


def test_the_recovery_rate_counts_the_crashes_that_needed_nobody_and_forgets_them_after_a_day(sandbox, scrape):
    @agent
    def broken():
        raise KeyError

    for victim in (squares, squares, squares, broken):
        run = lifecycle.claim("doomed", [(submit(victim).agent, 1)])
        recovery.revoke(run.id, run.epoch, recovery.Loss.LEASE_EXPIRED)
        sandbox.settle()
    assert (scrape()["recent_crashes lease_expired"], scrape()["recovery_ratio"]) == (4, 0.75)
    operating.cancel(Run.objects.get(agent="broken"))
    sandbox.advance(timedelta(days=1))
    assert scrape()["recent_crashes lease_expired"] == 0


def test_a_silent_worker_shows_its_missed_heartbeats(scrape):
    for host, silent in (("well", 0), ("gone", 3001)):
        beat = clock.now() - timedelta(seconds=silent)
        times = {"started_at": beat, "heartbeat_at": beat, "expires_at": beat + timedelta(seconds=600)}
        Worker.objects.create(host=host, pid=1, concurrency=1, serves=["squares@1"], **times)
    figures = scrape()
    assert (
        figures["missed_heartbeats gone:1"] == pytest.approx(1000, abs=20) and figures["missed_heartbeats well:1"] < 20
    )
    assert (figures["live_workers"], figures["queue_age_seconds squares"]) == (1, 0)


def test_spend_by_agent(sandbox, scrape, model_server):
    model_server.add_model(input_price=1000, output_price=2000)
    model_server.script += [Answer("Dear Acme", usage=(12, 7))]
    sandbox.run(drafter, {"customer": "Acme"})
    figures = scrape()
    assert (figures["spend drafter day"], figures["spend drafter month"]) == (0.026, 0.026)
    assert (figures["tokens drafter day"], figures["spend_reserved drafter day"]) == (19, 0)
