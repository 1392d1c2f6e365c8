"""Backups made with pg_dump and put back with pg_restore, while the outside world keeps what it was sent."""

import io
import json
import subprocess
import urllib.request
from contextlib import suppress
from datetime import timedelta

import pytest
from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import DatabaseError, connection

from tests.agents.payments import pay_approved, pay_blind, pay_keyed, pay_searchable
from tests.support.in_process import assert_events_tell_the_truth
from tests.support.receiver import post, search
from tests.support.sandbox import shared_servers
from waypost import ABSENT, agent, spawn, step, tool, wait_for
from waypost.local.programs import postgres_folder
from waypost.runs.database import clock
from waypost.runs.models import Event, Run, Worker
from waypost.schedules.models import Schedule
from waypost.testing import Sandbox
from waypost.tools.models import Effect


class Backup:
    def __init__(self, file):
        self.file, self.taken_at = file, clock.now()
        self._run("pg_dump", "--format=custom", f"--file={file}")

    def restore(self):
        with connection.cursor() as cursor:
            cursor.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        connection.close()
        self._run("pg_restore", "--no-owner", "--single-transaction", self.file)

    def restore_and_mark(self):
        self.restore()
        return command("restored", "--taken-at", self.taken_at.isoformat())

    def _run(self, program, *arguments):
        url = shared_servers().home.database_url(connection.settings_dict["NAME"])
        subprocess.run([postgres_folder(settings.WAYPOST_HOME) / program, f"--dbname={url}", *arguments], check=True)


def command(*arguments):
    output = io.StringIO()
    call_command(*arguments, "--json", stdout=output)
    return json.loads(output.getvalue())


@pytest.fixture
def sandbox(transactional_db):
    with Sandbox() as sandbox:
        yield sandbox
    assert_events_tell_the_truth()


@pytest.fixture
def back_up(tmp_path):
    return lambda: Backup(tmp_path / "waypost.dump")


def by_what(receiver):
    return lambda call: next((one["id"] for one in receiver.bookings if one["what"] == call.arguments["what"]), ABSENT)


@pytest.fixture
def start(sandbox, receiver):
    """Starts a run that pays at each of two signals, and names each payment after `how`."""

    @tool(lookup=by_what(receiver), settle=1, timeout=3, once=lambda what: what)
    def pay_once(url: str, what: str) -> str:
        return post(url, what)

    @agent
    def pays_at_once(what: str) -> str:
        return pay_searchable(receiver.url, what)

    def pay_through_child(url, what):
        return spawn(pays_at_once, {"what": what}).result()

    ways = {"blind": pay_blind, "keyed": pay_keyed, "searchable": pay_searchable, "approved": pay_approved}
    ways |= {"once": pay_once, "child": pay_through_child}

    @agent
    def pays_twice(how: str) -> list[str]:
        return [(wait_for("go"), ways[how](receiver.url, f"{how} {number}"))[1] for number in (1, 2)]

    return lambda how: sandbox.run(pays_twice, {"how": how})


@pytest.mark.slow
def test_a_backup_holds_a_whole_installation_but_a_bare_restore_repeats_what_came_after_it(start, back_up, receiver):
    blind, searchable, approved = start("blind"), start("searchable"), start("approved")
    approved.signal("go")
    reports, backup = [run.report for run in (blind, searchable, approved)], back_up()
    blind.signal("go")
    searchable.signal("go")
    backup.restore()

    assert [run.report for run in (blind, searchable, approved)] == reports
    with pytest.raises(DatabaseError, match="append-only"):
        Event.objects.update(kind="forged")
    approved.approve()
    blind.signal("go")
    searchable.signal("go")
    assert (receiver.booked, receiver.searches) == ({"approved 1": 1, "blind 1": 2, "searchable 1": 2}, 0)
    assert len({request["key"] for request in receiver.requests}) == 3


@pytest.mark.slow
def test_after_restored_each_declaration_settles_what_was_lost_and_nothing_goes_out_twice(
    sandbox, start, back_up, receiver
):
    runs = {how: start(how) for how in ("searchable", "once", "child", "approved", "blind")}
    backup = back_up()
    for run in runs.values():
        run.signal("go")
    runs["approved"].approve()
    first = {booking["what"]: booking["id"] for booking in receiver.bookings}

    assert backup.restore_and_mark() == {"runs": 5, "schedules": 0}
    for run in runs.values():
        run.signal("go")
        run.signal("go")
    runs["approved"].approve()
    sandbox.advance(60)
    assert (len(receiver.requests), command("hold", "--status")["held"]) == (5, True)
    command("hold", "--lift")
    sandbox.advance(60)

    assert runs["approved"].reason == "approval", "A doubt must not stand in for an approval."
    runs["approved"].approve()
    blind = runs["blind"]
    assert blind.reason == "effect_unknown" and "restored from a backup" in blind.explanation
    blind.resolve(blind.effects[0], happened=True, result=first["blind 1"])
    blind.resolve(blind.effects[1], happened=False)

    assert {how: run.result[0] for how, run in runs.items()} == {how: first[f"{how} 1"] for how in runs}
    assert receiver.booked == {f"{how} {number}": 1 for how in runs for number in (1, 2)}


@pytest.mark.parametrize("asker", ["a new run", "a restored run"])
@pytest.mark.slow
def test_what_a_lost_run_did_under_an_identity_is_not_done_again(sandbox, back_up, receiver, asker):
    receiver.honours_keys = True
    ways = {"by arguments": {"lookup": by_what(receiver)}, "by key": {"lookup": search}, "blind": {}}
    ways["keyed"] = {"idempotent_for": timedelta(days=1)}

    def pay(url: str, what: str) -> str:
        return post(url, what)

    tools = {how: tool(name=f"pay_{at}", once=lambda what: what, **ways[how])(pay) for at, how in enumerate(ways)}

    @agent
    def nightly(how: str, what: str, waits: bool = False):
        return (waits and wait_for("go"), tools[how](receiver.url, what))[1]

    def run_each(suffix="", **more):
        return {how: sandbox.run(nightly, {"how": how, "what": how + suffix} | more) for how in ways}

    runs = run_each(waits=True) if asker == "a restored run" else None
    backup = back_up()
    lost = {how: run.result for how, run in run_each().items()}
    backup.restore_and_mark()
    command("hold", "--lift")
    runs = runs or run_each(waits=True)
    for run in runs.values():
        run.signal("go")
    fresh = sandbox.run(nightly, {"how": "by arguments", "what": "fresh"})
    sandbox.advance(3600)

    assert (fresh.status, len(receiver.requests)) == ("succeeded", 5)
    for how in ("by key", "blind", "keyed"):
        assert runs[how].reason == "effect_unknown" and "under another key" in runs[how].explanation
        runs[how].resolve(runs[how].effects[0], happened=True, result=lost[how])
    assert {how: run.result for how, run in runs.items()} == lost == {h: r.result for h, r in run_each().items()}
    unseen = sandbox.run(nightly, {"how": "by key", "what": "unseen"})
    unseen.resolve(unseen.effects[0], happened=False)
    command("restored", "--trust-once")
    assert {run.status for run in (unseen, *run_each(" later").values())} == {"succeeded"}
    assert set(receiver.booked.values()) == {1}


def test_a_step_that_writes_is_not_let_out_on_a_guess(sandbox, receiver):
    @step
    def announce(what: str) -> None:
        with suppress(BaseException):
            urllib.request.urlopen(receiver.url, json.dumps({"key": what, "what": what}).encode(), timeout=60)

    @step
    def think(): ...

    @agent
    def work():
        wait_for("go"), think(), announce("lost"), announce("new")

    run = sandbox.run(work)
    command("restored", "--taken-at", clock.now().isoformat())
    command("hold", "--lift")
    run.signal("go")
    sandbox.advance(3600)
    assert (run.reason, receiver.requests) == ("effect_unknown", []) and "restored from a backup" in run.explanation
    run.resolve(run.effects[0], happened=True)
    run.resolve(run.effects[1], happened=False)
    assert (run.status, receiver.booked) == ("succeeded", {"new": 1})


@pytest.mark.slow
def test_a_key_is_sent_again_only_while_the_receiver_can_still_have_it(sandbox, start, back_up, receiver):
    receiver.honours_keys = True
    run = start("keyed")
    backup = back_up()
    run.signal("go")
    backup.restore_and_mark()
    command("hold", "--lift")
    run.signal("go")
    assert (len(receiver.requests), receiver.booked) == (2, {"keyed 1": 1})

    sandbox.advance(timedelta(hours=1))
    run.signal("go")
    assert (run.reason, len(receiver.requests)) == ("effect_unknown", 2)


def test_a_run_that_is_said_to_have_caught_up_writes_as_usual(sandbox, start, receiver):
    run, other = start("blind"), start("blind")
    command("restored", "--taken-at", clock.now().isoformat())
    command("hold", "--lift")
    assert command("restored", "--caught-up", run.id) == {"runs": 1}
    for one in (run, other):
        one.signal("go")
    sandbox.advance(600)
    assert (run.reason, other.reason, len(receiver.requests)) == ("signal", "effect_unknown", 1)
    assert Effect.objects.get(run=other.id).sent_at == Run.objects.get(id=other.id).lost_from


def test_a_tick_from_the_lost_time_is_not_fired_again(sandbox, midday):
    schedule = Schedule.objects.create(name="hourly", agent="reconcile", cron="0 * * * *")
    taken_at = clock.now().isoformat()
    clock.offset += timedelta(hours=2)
    assert command("restored", "--taken-at", taken_at)["schedules"] == 1
    tick = schedule.ticks.get()
    assert tick.outcome == "missed" and "restored" in tick.detail
    assert Schedule.objects.get().next_at > clock.now()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["restored", "--taken-at=yesterday"], "a time with its zone"),
        (["restored", "--taken-at=2020-01-01T00:00"], "a time with its zone"),
        (["restored", "--taken-at=2999-01-01T00:00Z"], "in the future"),
        (["restored", "--taken-at=2020-01-01T00:00Z"], "Stop every worker"),
        (["restored", "--trust-once"], "already trusted"),
        (["hold"], "--reason"),
        (["hold", "--lift"], "not on hold"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(db, arguments, cause):
    times = dict.fromkeys(("started_at", "heartbeat_at", "expires_at"), clock.now() + timedelta(hours=1))
    Worker.objects.create(host="here", pid=1, concurrency=1, serves=[], **times)
    with pytest.raises(CommandError, match=cause):
        command(*arguments)
    assert not Event.objects.exists()


def test_writes_are_held_by_command(db):
    assert command("hold", "--reason", "an audit")["reason"] == "an audit"
    assert command("hold", "--lift")["held"] is False
