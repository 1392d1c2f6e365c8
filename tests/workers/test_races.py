"""Schedules forced with database locks, between threads of this process."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import pytest
from django.db import OperationalError, connection, transaction

from tests.support.in_process import assert_events_tell_the_truth, wait_until_blocked
from tests.support.launch import eventually
from tests.support.receiver import post, search
from waypost import ABSENT, Pending, Retry, agent, sleep, spawn, step, submit, tool, unchecked
from waypost.runs.control import operating
from waypost.runs.database import clock, sql
from waypost.runs.engine import faults
from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Host
from waypost.runs.models import RetryPolicy, Run, Step, Tenant
from waypost.runs.state import lifecycle
from waypost.runs.worker import recovery, sweeper
from waypost.testing import Sandbox, SandboxRun
from waypost.tools.effects import holding, late, once, resolving
from waypost.tools.effects.step_writes import StepWrites
from waypost.tools.models import Effect


@pytest.fixture
def sandbox(transactional_db):
    with Sandbox() as sandbox:
        yield sandbox
    assert_events_tell_the_truth()


@contextmanager
def in_thread(work):
    def run():
        try:
            return work()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run)
        yield future
    future.result()


def one_pass(name="work"):
    execute(lifecycle.claim("test", [(name, 1)]), Host())


class Gate:
    """Holds the first thread that reaches a point."""

    def __init__(self, monkeypatch, point):
        self.reached, self.open = threading.Event(), threading.Event()
        monkeypatch.setattr(faults, "hooks", [lambda at, run, key: at == point and self.hold()])

    def hold(self):
        if not self.reached.is_set():
            self.reached.set()
            assert self.open.wait(60)


def test_a_write_that_races_a_takeover_is_either_seen_by_the_new_owner_or_refused(sandbox, monkeypatch):
    calls, gate = [], Gate(monkeypatch, "after_call")

    @step
    def think():
        calls.append(1)

    @agent
    def work():
        think()

    run = submit(work)
    with in_thread(one_pass):
        assert gate.reached.wait(30)
        epoch = Run.objects.get().epoch
        # The old owner's statement passes its fence, and is then held before it can commit.
        with transaction.atomic():
            Step.objects.create(run_id=run.id, key="think#0", started_at=clock.now())
            gate.open.set()
            wait_until_blocked()
            takeover = threading.Thread(
                target=lambda: (recovery.revoke(run.id, epoch, recovery.Loss.LEASE_EXPIRED), connection.close())
            )
            takeover.start()
            wait_until_blocked(2)
            transaction.set_rollback(True)
        takeover.join()
    sandbox.settle()
    assert (Run.objects.get().status, calls) == ("succeeded", [1])


@pytest.mark.parametrize("lost", range(1, 5))
def test_a_commit_whose_acknowledgement_is_lost_is_recognised(sandbox, lost):
    calls, writes = [], []

    @step
    def think():
        calls.append("think")

    @tool
    def act():
        calls.append("act")

    @agent
    def work():
        think(), act(), think()

    def lose_the_answer(run, statement, *more):
        result = run(statement, *more)
        if "WITH fence" in statement and not connection.in_atomic_block:
            writes.append(1)
            if len(writes) == lost:
                raise OperationalError("server closed the connection unexpectedly")
        return result

    with connection.execute_wrapper(lose_the_answer):
        run = sandbox.run(work)
    assert (run.status, calls, Run.objects.get().steps_done) == ("succeeded", ["think", "act", "think"], 3)
    assert len(writes) >= 5


def test_a_journal_error_never_reaches_the_agents_except_exception(sandbox):
    went_on = []

    @step
    def think(): ...

    @agent
    def work():
        try:
            think()
        except Exception:
            went_on.append(1)

    sql.rows("ALTER TABLE waypost_step ADD CONSTRAINT broken CHECK (false)")
    try:
        run = sandbox.run(work)
    finally:
        sql.rows("ALTER TABLE waypost_step DROP CONSTRAINT broken")
    assert (run.status, run.reason, went_on) == ("blocked", "error", [])
    run.resume()
    assert (run.status, Step.objects.count()) == ("succeeded", 1)


@pytest.mark.parametrize(("tenant", "outcome"), [(None, "succeeded"), ("acme", "blocked")])
def test_two_runs_that_claim_an_identity_at_the_same_moment_send_once(sandbox, monkeypatch, tenant, outcome):
    paid, look = [], once.holder
    Tenant.objects.create(name="acme")

    def look_and_wait_for_the_rival(action, identity):
        found = look(action, identity)
        if found is None:
            wait_until_blocked()
        return found

    monkeypatch.setattr(once, "holder", look_and_wait_for_the_rival)

    @tool(once=lambda: "invoice-1")
    def pay():
        paid.append(1)
        return "payment"

    @agent
    def work():
        return pay()

    runs = [SandboxRun(sandbox, submit(work, tenant=name).id) for name in (None, tenant)]
    with in_thread(one_pass), in_thread(one_pass):
        pass
    sandbox.settle()
    assert (sorted(run.status for run in runs), paid) == ([outcome, "succeeded"], [1])


@pytest.mark.parametrize("resent", [False, True])
def test_a_thawed_workers_late_result_is_kept_and_a_duplicate_is_reported(
    sandbox, monkeypatch, receiver, caplog, resent
):
    gate = Gate(monkeypatch, "in_call")

    @tool(lookup=search if resent else None)
    def pay(url: str):
        return post(url, "rent")

    @agent
    def work():
        return pay(receiver.url)

    run = SandboxRun(sandbox, submit(work).id)
    with in_thread(one_pass):
        assert gate.reached.wait(30)
        clock.offset += timedelta(minutes=5)
        sandbox.advance(600)
        assert run.status == ("succeeded" if resent else "blocked")
        gate.open.set()
    sandbox.settle()
    assert (run.result, Effect.objects.get().duplicated, receiver.booked["rent"]) == ("booking-1", resent, 1 + resent)
    assert ("DUPLICATE EFFECT" in caplog.text) is resent


@pytest.mark.parametrize("by", ["itself", "its supervisor"])
@pytest.mark.parametrize("resent", [False, True])
def test_a_thawed_call_that_sends_and_gets_no_result_is_reported_or_looked_up_again(
    sandbox, monkeypatch, receiver, resent, by
):
    gate = Gate(monkeypatch, "in_call")

    @tool(lookup=search)
    def pay(url: str):
        booking = post(url, "rent")
        if threading.current_thread() is not threading.main_thread():
            if by == "its supervisor":
                with unchecked():
                    late.doubt_killed(run.id, epoch, "pay#0", time.monotonic() - 870, time.monotonic())
            else:
                monkeypatch.setattr(late, "time", SimpleNamespace(time=lambda: time.time() + 900))
            raise TimeoutError
        return booking

    @agent
    def work():
        return pay(receiver.url)

    run = SandboxRun(sandbox, submit(work).id)
    with in_thread(one_pass):
        assert gate.reached.wait(30)
        epoch = Run.objects.get().epoch
        if not resent:
            holding.hold(actor="admin", reason="So that nothing is resent")
        clock.offset += timedelta(minutes=5)
        sandbox.advance(600)
        assert Effect.objects.get().status == ("done" if resent else "proposed")
        gate.open.set()
    assert Effect.objects.get().status == ("done" if resent else "unknown")
    if not resent:
        holding.release(actor="admin")
    sandbox.advance(7200)
    assert (run.result, Effect.objects.get().duplicated, receiver.booked["rent"]) == ("booking-1", resent, 1 + resent)


def test_a_call_that_was_killed_before_it_was_proved_absent_is_no_duplicate_however_late_that_is_said(
    sandbox, monkeypatch, receiver
):
    gate = Gate(monkeypatch, "in_call")

    @tool(lookup=search)
    def pay(url: str):
        if threading.current_thread() is not threading.main_thread():
            raise Retry("It never sent.")
        return post(url, "rent")

    @agent
    def work():
        return pay(receiver.url)

    run = SandboxRun(sandbox, submit(work).id)
    with in_thread(one_pass):
        assert gate.reached.wait(30)
        epoch = Run.objects.get().epoch
        clock.offset += timedelta(hours=1)
        sandbox.advance(600)
        monkeypatch.setattr(late, "time", SimpleNamespace(time=lambda: time.time() + 4200, monotonic=time.monotonic))
        gate.open.set()
    late.doubt_killed(run.id, epoch, "pay#0", time.monotonic() - 4170, time.monotonic() - 4160)
    assert (run.status, Effect.objects.get().duplicated, receiver.booked["rent"]) == ("succeeded", False, 1)


def test_a_step_that_thaws_and_writes_after_a_person_said_that_it_had_not_is_a_duplicate(
    sandbox, monkeypatch, receiver
):
    gate, record = Gate(monkeypatch, "nowhere"), StepWrites.on_write
    monkeypatch.setattr(StepWrites, "on_write", lambda *given: (record(*given), gate.hold())[0])

    @step
    def send_rent(url: str):
        build_opener(ProxyHandler({})).open(url, b'{"key": "none", "what": "rent"}', timeout=120).close()

    @agent
    def work():
        return send_rent(receiver.url)

    run = SandboxRun(sandbox, submit(work).id)
    with in_thread(one_pass):
        assert gate.reached.wait(30)
        clock.offset += timedelta(minutes=5)
        sandbox.advance(600)
        resolving.did_not_happen(Effect.objects.get(), 1)
        sandbox.settle()
        monkeypatch.setattr(late, "time", SimpleNamespace(time=lambda: time.time() + 900))
        gate.open.set()
    assert (run.status, Effect.objects.get().duplicated, receiver.booked["rent"]) == ("succeeded", True, 2)


def test_a_late_result_after_a_fallback_went_out_is_a_duplicate(sandbox, monkeypatch):
    RetryPolicy.objects.update(max_attempts=1)
    gate, outages = Gate(monkeypatch, "in_call"), [Retry("down")]

    @tool
    def pay_elsewhere():
        return Pending()

    @tool(lookup=lambda call: ABSENT, fallback=pay_elsewhere)
    def pay():
        if outages:
            raise outages.pop()

    @agent
    def work():
        pay()

    run = SandboxRun(sandbox, submit(work).id)
    with in_thread(one_pass):
        assert gate.reached.wait(30)
        clock.offset += timedelta(minutes=5)
        sandbox.advance(600)
        assert run.reason == "tool"
        gate.open.set()
    assert Effect.objects.get(tool="pay").duplicated


def test_the_owner_of_a_claim_that_postgresql_lost_sends_nothing(sandbox):
    paid = []

    @tool
    def pay():
        paid.append(1)
        if len(paid) == 1:
            with in_thread(lambda: execute(forgotten, Host())):
                pass

    @agent
    def work():
        pay()

    run = submit(work)
    with transaction.atomic():
        forgotten = lifecycle.claim("test", [("work", 1)])
        transaction.set_rollback(True)
    one_pass()
    assert (paid, Run.objects.get(id=run.id).status) == ([1], "succeeded")


def test_only_the_claim_and_the_log_of_a_resume_do_not_wait_for_the_disk(sandbox):
    @tool
    def pay(): ...

    @agent
    def work():
        sleep(60), pay()

    sandbox.run(work)
    sql.rows("""
        SET synchronous_commit = on;
        CREATE TEMPORARY TABLE commits (what text, waits text);
        CREATE FUNCTION pg_temp.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO commits SELECT concat_ws(' ', NEW.kind, NEW.data ->> 'status'),
                                       current_setting('synchronous_commit');
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER note AFTER INSERT ON waypost_event INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION pg_temp.note()""")
    try:
        sandbox.advance(60)
        commits = sql.rows("SELECT what, waits FROM commits")
    finally:
        sql.rows("DROP TRIGGER note ON waypost_event")
        connection.close()
    assert {what.partition(".")[0] if "resume" in what else what for what, waits in commits if waits == "off"} == {
        "run.status running",
        "resume",
    }
    assert ("effect.status sending", "on") in commits


def test_a_stall_after_the_intent_moves_the_time_that_settling_counts_from(sandbox, monkeypatch):
    monkeypatch.setattr("waypost.tools.effects.sending.STALL_SECONDS", 0.01)
    gate = Gate(monkeypatch, "after_intent")

    @tool
    def pay(): ...

    @agent
    def work():
        pay()

    submit(work)
    with in_thread(one_pass):
        assert gate.reached.wait(30)
        sql.rows("SELECT pg_sleep(0.02)")
        thawed = clock.now()
        gate.open.set()
    effect = Effect.objects.get()
    assert effect.first_sent_at < thawed < effect.sent_at


def test_a_child_ends_and_wakes_its_parent_in_one_transaction_that_locks_the_parent_first(sandbox):
    @agent
    def child():
        return "found"

    @agent
    def work():
        return spawn(child).result()

    run = submit(work)
    one_pass()
    with transaction.atomic():
        parent = lifecycle.lock(run.id)
        ending = threading.Thread(target=lambda: (one_pass("child"), connection.close()))
        ending.start()
        wait_until_blocked()
        # The child holds nothing while it waits, so a cancel can take its lock and no deadlock arises.
        Run.objects.select_for_update(no_key=True, nowait=True).get(parent=parent, status="running")
        operating.pause(parent)
    ending.join()
    assert Run.objects.get(id=run.id).woken
    SandboxRun(sandbox, run.id).resume()
    assert SandboxRun(sandbox, run.id).result == "found"


def test_two_submissions_with_one_key_make_one_run(sandbox):
    @agent
    def work(): ...

    with ThreadPoolExecutor(1) as pool:
        with transaction.atomic():
            first = submit(work, key="march")
            second = pool.submit(lambda: (submit(work, key="march"), connection.close())[0])
            wait_until_blocked()
        assert second.result().id == first.id


def test_a_sweep_passes_over_a_locked_run_and_takes_it_next_time(sandbox):
    @agent
    def work(): ...

    run = submit(work)
    lifecycle.claim("gone", [("work", 1)])
    clock.offset += timedelta(minutes=5)
    with transaction.atomic():
        lifecycle.lock(run.id)
        with in_thread(sweeper.expire_leases) as swept:
            assert swept.result(30) == 0
    assert sweeper.expire_leases() == 1


def test_a_worker_that_freezes_inside_a_transaction_does_not_keep_its_run_locked(sandbox, settings):
    settings.WAYPOST_LEASE_SECONDS = 0.5
    inside, thaw = threading.Event(), threading.Event()

    @agent
    def work():
        sleep(0)

    def freeze_behind_the_fence(run, statement, *more):
        result = run(statement, *more)
        if connection.in_atomic_block and not inside.is_set():
            inside.set()
            assert thaw.wait(60)
        return result

    def frozen_pass():
        with connection.execute_wrapper(freeze_behind_the_fence):
            one_pass()

    run = SandboxRun(sandbox, submit(work).id)
    with in_thread(frozen_pass):
        try:
            assert inside.wait(30)
            eventually(lambda: sandbox.settle() or run.status == "succeeded", 30)
        finally:
            thaw.set()
    assert Run.objects.get().steps_done == 1
