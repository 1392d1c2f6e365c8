"""`submit(signal=)`: a signal for whichever run has a key."""

from datetime import timedelta

import pytest
from django.db import transaction

import waypost
from tests.support.in_process import wait_until_blocked
from tests.workers.test_races import in_thread
from waypost import Artifact, Fail, Refused, Signal, agent, submit, wait_for
from waypost.runs import limits
from waypost.runs.control import addressing, operating
from waypost.runs.database import clock
from waypost.runs.declarations import registry
from waypost.runs.engine import faults
from waypost.runs.models import BudgetPolicy, Run, Tenant
from waypost.runs.state import blobs
from waypost.runs.worker import sweeper
from waypost.testing import SandboxRun


@pytest.fixture(autouse=True)
def listener():
    @agent
    def listener(count: int = 1) -> list:
        heard = [wait_for("message") for _ in range(count)]
        if heard == ["fail"]:
            raise Fail("As asked.")
        return heard


def send(payload, count=1, key=None, name="message"):
    return submit("listener", {"count": count}, "c-1", signal=Signal(name, payload, key))


def results():
    return [blobs.readable(run.result) for run in Run.objects.order_by("created_at")]


def test_a_signal_starts_a_run_reaches_it_and_then_starts_the_next(sandbox):
    one, two = send("a", 2), send("b", 2)
    sandbox.settle()
    three = send("c")
    sandbox.settle()

    assert one.id == two.id != three.id and results() == [["a", "b"], ["c"]]
    assert [run.key for run in Run.objects.all()] == ["c-1", "c-1"]
    assert submit("listener", {"count": 1}, "c-1").id == three.id


def test_a_repeat_is_sent_once_even_after_its_run_has_ended(sandbox):
    ids = []
    for text in "abc":
        ids.append(send(text, key=text).id)
        sandbox.settle()

    assert [send(text, key=text).id for text in "abc"] == ids
    with pytest.raises(Refused, match="another payload"):
        send("other", key="a")
    sandbox.settle()
    assert results() == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize(("first", "result"), [("a", ["a"]), ("fail", None)])
def test_signals_that_come_as_a_run_ends_go_to_the_next_in_order(sandbox, monkeypatch, first, result):
    late = ["b" * 9000, "c"]

    def after_the_last_wait(point, run, key):
        while point == faults.Point.AFTER_CHECKPOINT and late:
            addressing.submit(definition, {"count": 1}, key="c-1", signal=Signal("message", late.pop(0)))

    definition = registry.agent("listener")
    monkeypatch.setattr(faults, "hooks", [after_the_last_wait])
    send(first)
    sandbox.settle()
    assert results() == [result, ["b" * 9000], ["c"]]


def test_a_signal_that_is_never_read_or_was_sent_by_id_starts_no_run(sandbox):
    run = SandboxRun(sandbox, send("stray", name="misspelt").id)
    waypost.signal(run, "message", "a")
    run.signal("message", "b")
    assert results() == [["a"]]


@pytest.mark.parametrize("ending", ["cancel", "undo", "deadline"])
def test_what_a_stopped_run_left_unread_goes_to_the_next_run_first(sandbox, ending):
    run = Run.objects.get(id=send("a", 2).id)
    if ending == "deadline":
        clock.offset += timedelta(days=91)
        sweeper.sweep()
    else:
        operating.cancel(run, undo=ending == "undo")

    send("b", 2)
    sandbox.settle()
    assert results() == [None, ["a", "b"]]


def test_a_full_backlog_that_a_stopped_run_left_does_not_shut_its_key(sandbox, monkeypatch):
    monkeypatch.setattr(limits, "SIGNAL_BACKLOG", 1)
    operating.cancel(Run.objects.get(id=send("a", 2).id))
    send("b", 2)
    sandbox.settle()
    assert results() == [None, ["a", "b"]]


@pytest.mark.parametrize(("cap", "status"), [(None, "waiting"), (timedelta(days=90), "failed")])
def test_the_default_deadline_counts_from_the_latest_signal_and_a_policys_from_the_start(sandbox, cap, status):
    BudgetPolicy.objects.create(name="chosen", max_duration=cap)
    for _ in range(2):
        run = sandbox.run("listener", {"count": 3}, key="c-1", policy="chosen", signal=Signal("message", "a"))
        sandbox.advance(timedelta(days=89))
    assert run.status == status

    sandbox.advance(timedelta(days=2))
    assert run.reason == "deadline"


def test_a_fork_takes_the_keys_signals_and_passes_on_only_what_it_has_not_read(sandbox):
    original = SandboxRun(sandbox, send("a", 2).id)
    sandbox.settle()
    fork = original.fork()
    assert send("b", 2).id == send("c", 2).id == fork.id
    sandbox.settle()
    send("d", 2)
    sandbox.settle()
    assert results() == [None, ["a", "b"], ["c", "d"]]


def test_a_fork_that_is_cancelled_before_it_has_caught_up_passes_on_nothing_that_was_answered(sandbox):
    original = send("a")
    sandbox.settle()
    operating.cancel(Run.objects.get(id=waypost.fork(original, "wait_for:message#0").id))
    send("b")
    sandbox.settle()
    assert results() == [["a"], None, ["b"]]


def test_what_was_sent_in_observe_mode_never_reaches_a_run_that_acts(sandbox):
    observing = submit("listener", {"count": 2}, "c-1", observe=True, signal=Signal("message", "a", "m-1"))
    operating.cancel(Run.objects.get(id=observing.id))
    send("b", key="m-1")
    sandbox.settle()
    assert results() == [None, ["b"]]


def test_each_tenant_has_its_own_keys_and_the_next_run_keeps_tenant_and_labels(sandbox):
    for tenant, texts in {"acme": "ab", "bolt": "c"}.items():
        Tenant.objects.create(name=tenant)
        for number, text in enumerate(texts):
            message = Signal("message", text, f"m-{number}")
            submit("listener", key="c-1", signal=message, tenant=tenant, labels={"customer": "1"})
    sandbox.settle()

    assert results() == [["a"], ["c"], ["b"]]
    whose = Run.objects.order_by("created_at").values_list("tenant", "labels")
    assert list(whose) == [(tenant, {"customer": "1"}) for tenant in ("acme", "bolt", "acme")]


def test_a_refusal_changes_nothing(sandbox):
    missing = Artifact("0" * 64, 1, "a.txt", "text/plain")
    for options, cause in [
        ({"key": None, "signal": Signal("message")}, "needs a key"),
        ({"key": "c-1", "signal": "message"}, "takes a Signal"),
        ({"key": "c-1", "signal": Signal("")}, "A signal's name"),
        ({"key": "c-1", "signal": Signal("message", key="\0")}, "A signal's key"),
        ({"key": "c-1", "signal": Signal("message", missing)}, "not stored"),
    ]:
        with pytest.raises(Refused, match=cause):
            submit("listener", **options)
    assert not Run.objects.exists()

    send("a", 2)
    with pytest.raises(Refused, match="other input"):
        send("b", 3)
    assert Run.objects.get().signals.count() == 1


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("earlier", [[], ["before"]])
def test_two_first_messages_at_once_reach_one_run(sandbox, earlier):
    for text in earlier:
        send(text)
        sandbox.settle()
    rival = in_thread(lambda: send("b", 2))
    with transaction.atomic():
        send("a", 2)
        rival.__enter__()
        wait_until_blocked()
    rival.__exit__(None, None, None)
    sandbox.settle()
    assert results() == [*([text] for text in earlier), ["a", "b"]]


@pytest.mark.django_db(transaction=True)
def test_a_message_that_comes_while_its_run_is_being_forked_reaches_the_fork(sandbox):
    original = send("a", 2)
    sandbox.settle()
    rival = in_thread(lambda: send("b", 2))
    with transaction.atomic():
        waypost.fork(original)
        rival.__enter__()
        wait_until_blocked()
    rival.__exit__(None, None, None)
    sandbox.settle()
    assert results() == [None, ["a", "b"]]


@pytest.mark.django_db(transaction=True)
def test_a_message_that_waits_for_the_commit_that_ends_its_run_starts_the_next(sandbox, monkeypatch):
    rivals, pass_on = [in_thread(lambda: send("b"))], addressing.start_next_if_unread
    [rival] = rivals

    def while_ending(*arguments):
        if rivals:
            rivals.pop().__enter__()
            wait_until_blocked()
        pass_on(*arguments)

    monkeypatch.setattr(addressing, "start_next_if_unread", while_ending)
    send("a")
    sandbox.settle()
    rival.__exit__(None, None, None)
    sandbox.settle()
    assert results() == [["a"], ["b"]]
