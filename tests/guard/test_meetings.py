"""Where the guard meets the rest: holds, observing, `verify=`, and what libraries and Python do by themselves."""

import gc
import os
import sys
import tempfile
import threading
from contextlib import suppress

import pytest
from django.contrib.auth.models import Group, Permission
from django.db import connection, transaction
from psycopg import sql
from pydantic import BaseModel, field_validator

from tests.guard.clients import in_a_pool, with_aiohttp, with_urllib
from tests.guard.test_agent_code import assert_stopped, run_as_agent
from tests.guard.test_steps import HOUR, start, statuses
from tests.support.in_process import forget_local_definitions as deploy
from waypost import DoNotRetry, agent, current_run, sleep, spawn, step, unchecked
from waypost.runs.control import operating
from waypost.runs.guard.writes import is_watched
from waypost.runs.models import Run, Step
from waypost.tools.effects import holding


def saving(*_):
    with transaction.atomic():
        Group.objects.create(name="made")


def stubborn(url, body):
    with suppress(BaseException):
        with_urllib(url, body)


def written(web):
    return len(web.seen) + Group.objects.filter(name="made").count()


@pytest.mark.parametrize("write", [with_urllib, with_aiohttp, in_a_pool, saving, stubborn])
def test_a_steps_write_waits_for_the_hold_at_no_cost(sandbox, web, write):
    holding.hold(actor="ada", reason="an incident")
    run = start(sandbox, lambda: write(web.url, {}))
    assert (run.reason, written(web), run.effects) == ("paused", 0, []) and "an incident" in run.explanation
    holding.release(actor="ada")
    sandbox.settle()
    assert (run.result, written(web), statuses(run), Step.objects.get().failures) == ("charged", 1, ["done"], 0)


@pytest.mark.parametrize("order", [operating.pause, operating.cancel])
@pytest.mark.parametrize("sent_before", [0, 1])
def test_a_pause_or_cancel_stops_a_step_unless_it_has_begun_to_write(sandbox, web, order, sent_before):
    orders = [order]

    def code():
        for _ in range(sent_before):
            with_urllib(web.url, {})
        if orders:
            with unchecked():
                orders.pop()(Run.objects.get(id=current_run().id))
        with_urllib(web.url, {})

    run = start(sandbox, code)
    assert (len(web.seen), statuses(run), run.status == "cancelled") == (
        2 * sent_before,
        ["done"] * sent_before,
        order is operating.cancel,
    )
    if order is operating.pause and not sent_before:
        run.resume()
        assert (run.result, len(web.seen), Step.objects.get().failures) == ("charged", 1, 0)


def test_a_step_that_gives_up_does_not_deny_its_write(sandbox):
    def code():
        Group.objects.create(name="made")
        raise DoNotRetry("out of stock")

    run = start(sandbox, code)
    assert (run.status, statuses(run)) == ("failed", ["done"])


def test_declaring_a_step_a_read_does_not_explain_away_what_it_saved(sandbox, web):
    def code():
        with_urllib(web.url, {})
        Group.objects.get_or_create(name="made")
        raise OSError

    run = start(sandbox, code)
    deploy()
    start(sandbox, lambda: None, read_only=True)
    run.resume()
    assert run.reason == "effect_unknown" and "writes to the database" in run.explanation


def test_a_renamed_step_does_not_write_again_at_its_second_attempt(sandbox, web):
    def release(name, failures):
        @step(name=name)
        def charge():
            if failures:
                raise failures.pop()
            with_urllib(web.url, {})

        @agent
        def checkout():
            charge()
            sleep(60)

        return checkout

    run = sandbox.run(release("charge", []))
    deploy()
    release("charge_card", [OSError()])
    sandbox.advance(HOUR)
    assert (run.reason, len(web.seen)) == ("code_changed", 1)


def test_a_thread_that_a_step_leaves_behind_does_not_write_in_observe_mode(sandbox, web):
    threads = []

    def code():
        threads.append(threading.Timer(0.2, lambda: with_urllib(web.url, {})))
        threads[0].start()

    run = start(sandbox, code, observe=True)
    threads[0].join()
    assert web.seen == [] and "only observes" in run.explanation


@pytest.mark.parametrize(("daemon", "status"), [(False, "blocked"), (True, "succeeded")])
def test_a_write_that_would_come_after_the_end_is_not_dropped_silently(
    sandbox, web, caplog, monkeypatch, daemon, status
):
    monkeypatch.setattr("waypost.runs.engine.execution.BACKGROUND_SECONDS", 0)
    ended, threads = threading.Event(), []

    def code():
        if not threads:
            threads.append(threading.Thread(target=lambda: ended.wait(30) and with_urllib(web.url, {}), daemon=daemon))
            threads[0].start()

    run = run_as_agent(sandbox, code)
    ended.set()
    threads[0].join()
    assert web.seen == [] and "sends a POST" in caplog.text
    assert run.status == status and (daemon or f"in a thread at {__file__}" in run.explanation)


def test_an_agents_verify_is_its_own_code(sandbox, web):
    asked = []

    @step
    def judge(result: str) -> bool:
        asked.append(result)
        return True

    @agent
    def child():
        sleep(60)

    @agent(verify=lambda result: judge(result))
    def judged():
        spawn(child)
        return "fine"

    @agent(verify=lambda result: with_urllib(web.url, {}) or True)
    def reported():
        pass

    run = sandbox.run(judged)
    sandbox.advance(HOUR)
    assert (run.result, asked) == ("fine", ["fine"])
    assert "sends a POST" in sandbox.run(reported, observe=True).explanation and web.seen == []


def test_a_validator_of_the_input_does_not_write_at_each_pass(sandbox):
    class Order(BaseModel):
        number: int

        @field_validator("number")
        @classmethod
        def note(cls, number):
            Group.objects.create(name=f"made {Group.objects.count()}")
            return number

    @agent
    def ordering(order: Order):
        sleep(60)

    assert_stopped(sandbox.run(ordering, {"order": {"number": 1}}), "writes to the database", __file__)


def by_copy(cursor):
    with cursor.copy("COPY auth_group (name) FROM STDIN") as copy:
        copy.write_row(["made"])


def by_template(cursor):
    from string.templatelib import Interpolation, Template

    cursor.execute(Template("INSERT INTO auth_group (name) VALUES (", Interpolation("made"), ")"))


@pytest.mark.parametrize(
    "write",
    [
        lambda cursor: cursor.execute(
            sql.SQL("INSERT INTO {} (name) VALUES ('made')").format(sql.Identifier("auth_group"))
        ),
        lambda cursor: cursor.execute(b"INSERT INTO auth_group (name) VALUES ('made')"),
        by_copy,
        pytest.param(by_template, marks=pytest.mark.skipif(sys.version_info < (3, 14), reason="It came with 3.14")),
    ],
)
@pytest.mark.parametrize("debug", [False, True])
def test_sql_is_seen_in_every_form(sandbox, settings, write, debug):
    settings.DEBUG = debug
    assert_stopped(run_as_agent(sandbox, lambda: write(connection.cursor())), "writes to the database", __file__)
    assert not Group.objects.filter(name="made").exists()


def test_temporary_files_and_finalizers_raise_no_alarm(sandbox, tmp_path):
    class Scratch:
        def __init__(self):
            self.cycle, self.folder = self, tempfile.TemporaryDirectory(dir=tmp_path)

        def __del__(self):
            (tmp_path / "closed").touch()

    @step
    def convert():
        Scratch()

    def code():
        convert()
        gc.collect()

    run = run_as_agent(sandbox, code)
    assert run.status == "succeeded", run.explanation
    assert os.listdir(tmp_path) == ["closed"]


def test_metrics_raise_no_alarm(sandbox, web):
    from prometheus_client import CollectorRegistry, push_to_gateway

    run = run_as_agent(sandbox, lambda: push_to_gateway(web.url, "agents", CollectorRegistry()))
    assert run.status == "succeeded", run.explanation


def test_a_forked_process_leaves_the_runs_connection_alone(sandbox):
    def code():
        if (child := os.fork()) == 0:
            os._exit(is_watched())
        assert os.waitpid(child, 0)[1] == 0

    assert start(sandbox, code).status == "succeeded"


@pytest.mark.django_db(transaction=True)
def test_a_commit_that_a_foreign_key_refuses_is_retried(sandbox):
    permissions = [Permission.objects.first().id, -1]

    @transaction.atomic
    def code():
        Group.objects.create(name="made").permissions.add(permissions.pop())

    assert start(sandbox, code).result == "charged"
