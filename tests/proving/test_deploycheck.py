import io
import json
import threading
import time
from contextlib import suppress
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command
from django.db import connection

from tests.support.in_process import forget_local_definitions
from waypost import agent, sleep, source, step, tool, wait_for
from waypost.approvals.models import Rule
from waypost.runs.database import clock
from waypost.runs.declarations import registry
from waypost.runs.engine import saved_steps
from waypost.runs.models import BudgetPolicy, Event, RetryPolicy, Run
from waypost.testing import Sandbox


@pytest.fixture(autouse=True)
def only_this_tests_code(monkeypatch):
    """Other test modules define agents that name policies of their own."""
    registry.load()
    monkeypatch.setattr(registry, "_definitions", {})


def deploy(calls, *, name="pay", amount=5, version=1, added_step=False, extra=lambda: None):
    forget_local_definitions()

    @source
    def price():
        calls.append("price")

    @step
    def audit():
        calls.append("audit")

    @tool(name=name)
    def pay(amount: int):
        calls.append("pay")

    @agent(version=version)
    def shop():
        extra()
        price()
        if added_step:
            audit()
        pay(amount)
        wait_for("delivered")
        wait_for("signed")

    return shop


def deploycheck(*flags):
    output, code = io.StringIO(), 0
    try:
        call_command("deploycheck", *flags, stdout=output)
    except SystemExit as stop:
        code = stop.code
    return code, json.loads(output.getvalue()) if flags else output.getvalue()


def test_code_that_does_the_same_strands_nothing_and_nothing_is_called_or_written(sandbox):
    sandbox.run(deploy([]))
    events = Event.objects.count()
    deploy(calls := [], extra=lambda: print("another comment, another log line"))

    code, report = deploycheck("--json")
    assert (code, report["ok"], report["checked"], report["partly_checked"]) == (0, True, 1, [])
    assert (calls, Event.objects.count()) == ([], events)


def test_an_added_step_strands_nothing_and_the_run_really_goes_on(sandbox):
    run = sandbox.run(deploy([]))
    deploy(calls := [], added_step=True)

    code, report = deploycheck("--json")
    assert (code, calls) == (0, [])
    assert "new step audit#0" in report["partly_checked"][0]["detail"]
    run.signal("delivered")
    run.signal("signed")
    assert (run.status, calls.count("pay")) == ("succeeded", 0)


@pytest.mark.parametrize(
    ("change", "reason", "named"),
    [
        ({"name": "transfer"}, "code_changed", "pay#0"),
        ({"name": "transfer", "added_step": True}, "code_changed", "pay#0"),
        ({"amount": 6}, "code_changed", "amount: 5 became 6"),
        ({"version": 2}, "version_missing", "only in version 2"),
        ({"extra": lambda: 1 / 0}, "error", "ZeroDivisionError"),
    ],
)
def test_a_run_that_would_block_is_named_with_the_cause(sandbox, change, reason, named):
    run = sandbox.run(deploy([]))
    deploy(calls := [], **change)

    code, text = deploycheck()
    assert code == 1 and run.id in text and reason in text and named in text
    assert (calls, run.status) == ([], "waiting")


def test_a_run_that_is_blocked_already_is_listed_apart_until_the_code_adds_a_problem(sandbox):
    run = sandbox.run(deploy([]))
    deploy([], amount=6)
    run.signal("delivered")
    code, report = deploycheck("--json")
    assert (code, report["would_block"], report["already_blocked"][0]["id"]) == (0, [], run.id)

    deploy([], version=2)
    assert deploycheck("--json")[1]["would_block"][0]["reason"] == "version_missing"


def test_the_database_refuses_a_write_by_the_agents_own_code(sandbox):
    sandbox.run(deploy([]))
    deploy([], extra=lambda: Group.objects.create(name="stray"))

    assert "writes to the database" in deploycheck("--json")[1]["would_block"][0]["detail"]
    assert not Group.objects.filter(name="stray").exists()
    Group.objects.create(name="writes work again afterwards")


def test_a_tool_called_from_an_agents_own_thread_is_not_run(sandbox):
    sandbox.run(deploy([]))

    def in_a_thread():
        def call():
            with suppress(RuntimeError):
                stray()

        (thread := threading.Thread(target=call)).start()
        thread.join()

    deploy(calls := [], extra=in_a_thread)
    stray = tool(name="stray")(lambda: calls.append("stray"))
    assert (deploycheck()[0], calls) == (1, [])


def test_a_sleep_past_the_deadline_and_the_clock_in_an_agent_are_named_and_fail_nothing(sandbox):
    @agent
    def nap():
        time.time()
        sleep(timedelta(days=2))

    run, _ = sandbox.run(nap), sandbox.run(nap)
    Run.objects.filter(id=run.id).update(deadline=clock.now() + timedelta(days=1))
    code, report = deploycheck("--json")
    assert (code, [one["id"] for one in report["oversleeping"]]) == (0, [run.id])
    (warning,) = report["warnings"]
    assert "test_deploycheck.py, line" in warning and "time.time()" in warning and warning in deploycheck()[1]
    call_command("check", stderr=(checked := io.StringIO()))
    assert warning in checked.getvalue()


def test_rules_whose_tool_is_gone_and_missing_policies_are_named(db):
    @tool(retry="patient")
    def pay(): ...

    @agent(policy="finance")
    def shop(): ...

    for name, guarded, enabled in (("a", "pay", True), ("b", "*", True), ("c", "wire", False), ("d", "wire", True)):
        Rule.objects.create(name=name, tool=guarded, enabled=enabled)
    code, report = deploycheck("--json")
    assert (code, [one["rule"] for one in report["rules"]]) == (1, ["d"])
    assert [(one["policy"], one["used_by"]) for one in report["policies"]] == [
        ("finance", "agent shop"),
        ("patient", "tool pay"),
    ]

    Rule.objects.filter(name="d").delete()
    BudgetPolicy.objects.create(name="finance")
    assert deploycheck()[0] == 1
    RetryPolicy.objects.create(name="patient")
    assert deploycheck()[0] == 0


def test_a_run_that_moves_between_the_reading_of_its_row_and_of_its_journal_is_not_called_damaged(
    transactional_db, monkeypatch
):
    with Sandbox() as sandbox:
        run, load = sandbox.run(deploy([])), saved_steps.load

        def move():
            run.signal("delivered")
            connection.close()

        def move_then_load(row):
            monkeypatch.setattr(saved_steps, "load", load)
            (thread := threading.Thread(target=move)).start()
            thread.join()
            return load(row)

        monkeypatch.setattr(saved_steps, "load", move_then_load)
        code, report = deploycheck("--json")
        assert (code, report["checked"]) == (0, 1)
        assert run.report["waits"][0]["step"] == "wait_for:signed#0"
