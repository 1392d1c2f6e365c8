import json

import pytest
from django.contrib.auth.models import Group

from tests.agents import awaiting, fragile, long_calls
from waypost import Artifact, Refused, agent, submit
from waypost.approvals.models import Rule
from waypost.runs.database import sql
from waypost.runs.models import BudgetPolicy, RetryPolicy, Run, Tenant
from waypost.testing import CrashtestFailed, crashtest
from waypost.testing.crash import windows

pytestmark = [pytest.mark.django_db, pytest.mark.slow]

HOOKS = {"reset": fragile.reset, "read": fragile.read}


@pytest.fixture
def folder(tmp_path):
    return {"folder": str(tmp_path)}


def verdicts(report):
    return {(row.call, row.fault): row.verdict for row in report.windows}


def failures(*arguments, **options):
    with pytest.raises(CrashtestFailed) as failed:
        crashtest(*arguments, **options)
    print(failed.value)
    return {row.fault: " | ".join(row.differences + row.notes) for row in failed.value.report.failures}


def scratch_databases():
    return sql.rows("SELECT datname FROM pg_database WHERE datname ~ 'scratch'")


def test_a_sound_agent_is_the_same_in_every_window(folder, capsys):
    report = crashtest(fragile.sound, folder, **HOOKS)

    assert set(verdicts(report).values()) == {"same"}
    assert [fault for call, fault in verdicts(report) if call.endswith("book_row#0")] == list(windows.Fault)[:-1]
    assert "refused" in next(row for row in report.windows if row.fault == "corrupt_checkpoint").notes[0]
    assert report.not_compared == []
    assert len(fragile.read(**folder)) == 1
    progress = capsys.readouterr().err
    assert "FOR REAL" in progress and "[1/13]" in progress
    assert (Run.objects.count(), scratch_databases()) == (0, [])


def test_a_tool_with_no_recovery_needs_a_person_which_is_no_difference_and_rules_apply(folder):
    treasury, acme = Group.objects.create(name="treasury"), Tenant.objects.create(name="acme")
    Rule.objects.create(name="two", tool="book_blind", approvers=2, group=treasury, tenant=acme)
    found = verdicts(crashtest(fragile.blind, folder, tenant="acme", **HOOKS))

    assert [fault for (_, fault), verdict in found.items() if verdict == "needs_a_person"] == [
        "kill_during_call",
        "kill_after_effect",
        "timeout_after_write",
    ]
    assert found["book_blind#0", "kill_while_waiting"] == "same"


def test_a_step_that_is_seen_to_write_needs_a_person_and_is_not_repeated(receiver):
    hooks = {"reset": receiver.bookings.clear, "read": lambda: receiver.booked}
    report = crashtest(fragile.posts_in_a_step, {"url": receiver.url}, **hooks)

    assert [(row.fault, row.verdict, row.notes) for row in report.windows if row.verdict != "same"] == [
        (fault, "needs_a_person", ["effect_unknown at post_in_a_step#0"])
        for fault in ("kill_after_effect", "timeout_after_write")
    ]


def test_a_steps_write_that_the_guard_does_not_record_is_caught(folder):
    found = failures(fragile.writes_in_a_step, folder, **HOOKS)
    assert found == {"kill_after_effect": 'world has "rent" twice, not once | this, a step, ran twice'}


def test_a_step_that_appends_to_a_file_is_caught_without_hooks(folder):
    found = failures(fragile.writes_in_a_step, folder, sample=1)
    assert "a step, ran twice and appended to" in found["kill_after_effect"]


def test_an_async_agent_is_the_same_after_each_kind_of_fault(receiver):
    hooks = {"reset": receiver.bookings.clear, "read": lambda: receiver.booked}
    report = crashtest(awaiting.pays_side_by_side, {"url": receiver.url, "what": ["rent", "gas"]}, sample=5, **hooks)

    assert set(verdicts(report).values()) == {"same"}
    assert {"kill_after_effect", "timeout_after_write"} <= {fault for call, fault in verdicts(report) if "pay" in call}


def test_an_async_step_that_appends_to_a_file_is_caught_without_hooks(folder):
    found = failures(awaiting.appends_in_a_step, folder, sample=1)
    assert "a step, ran twice and appended to" in found["kill_after_effect"]


def test_a_tool_wrongly_declared_repeatable_is_caught(receiver):
    hooks = {"reset": receiver.bookings.clear, "read": lambda: receiver.booked}
    found = failures(fragile.wrongly_repeatable, {"url": receiver.url}, **hooks)
    assert set(found) == {"kill_after_effect", "timeout_after_write"}
    assert all("world.rent is 2, not 1" in detail for detail in found.values())


def test_without_hooks_a_repeated_tool_is_judged_by_its_two_answers(receiver):
    found = failures(fragile.wrongly_repeatable, {"url": receiver.url}, sample=3)
    assert set(found) == {"kill_after_effect", "timeout_after_write"}
    assert "declared repeatable, ran twice and answered otherwise" in found["kill_after_effect"]


def test_skipping_the_wait_does_not_hide_a_look_up_that_never_finds_anything(folder):
    found = failures(fragile.looks_in_the_wrong_place, folder, sample=3, **HOOKS)
    assert set(found) == {"kill_after_effect", "timeout_after_write"}


def test_a_difference_is_told_without_the_runs_secrets(folder, capsys):
    found = failures(fragile.notes_a_card, folder | {"card": "4111-1111-1111-1111"}, sample=1, **HOOKS)
    assert "••••••" in " ".join(found.values())
    assert "4111-1111" not in "".join(capsys.readouterr())


def test_the_clock_read_between_steps_is_caught():
    found = failures(fragile.reads_the_clock)
    assert set(found) == {"kill_after_checkpoint", "corrupt_checkpoint", "replay_a_year_later"}
    assert "code_changed" in found["kill_after_checkpoint"] and "read the clock" in found["kill_after_checkpoint"]


@pytest.mark.parametrize("unsteady", [fragile.reads_the_date, fragile.walks_a_set])
def test_what_changes_only_on_another_day_or_in_another_process_is_caught(unsteady):
    assert "not deterministic" in failures(unsteady, sample=1)["replay_a_year_later"]


def test_ids_that_a_receiver_hands_out_in_another_order_are_no_difference(receiver):
    hooks = {"reset": receiver.bookings.clear, "read": lambda: receiver.bookings}
    report = crashtest(fragile.pays, {"url": receiver.url}, sample=6, **hooks)
    assert ("each#0[a]/pay#0", "kill_during_call") in verdicts(report) or (
        ("each#0[b]/pay#0", "kill_during_call") in verdicts(report)
    )
    assert (len(report.windows), report.possible, report.seed) == (7, 17, 0)


def test_sleeps_signals_questions_pending_tools_loops_and_children_are_all_played():
    report = crashtest(
        fragile.patient,
        signals={"name": "night"},
        answer=lambda request: " shift",
        completions={"order": "delivered"},
        sample=3,
        read=lambda: list(Group.objects.filter(name="night shift").values("id", "name")),
    )

    found = verdicts(report)
    assert set(found.values()) == {"same"}
    assert ("spawn:clerk#0 > enrol#0", "kill_after_effect") in found
    assert report.not_compared == ["result.drawn"]


def test_a_missing_signal_is_asked_for_by_name():
    with pytest.raises(Refused, match="waits for the signal name"):
        crashtest(fragile.patient)
    assert scratch_databases() == []


def test_a_world_that_differs_with_no_fault_is_refused_until_the_field_is_ignored(folder, tmp_path):
    def read():
        return {"stamp": (tmp_path / "stamp").read_text()}

    with pytest.raises(Refused, match="already differ .world.stamp is"):
        crashtest(fragile.stamps, folder, read=read)
    assert crashtest(fragile.stamps, folder, read=read, ignore=["stamp"], sample=1).ok


def test_timeouts_are_enforced_under_the_copied_retry_policy():
    RetryPolicy.objects.create(name="once", max_attempts=1)
    assert crashtest(fragile.hangs_once, sample=1).ok


def test_an_agent_that_no_worker_can_import_is_refused():
    @agent
    def local():
        pass

    with pytest.raises(Refused, match="top level of a module"):
        crashtest(local)


def test_a_sample_follows_its_seed_and_never_leaves_out_a_rare_write():
    points = frozenset(windows.POINTS.values())
    calls = [windows.SeenCall(f"read#{n}", "read", points, False, False) for n in range(200)]
    calls.append(windows.SeenCall("pay#0", "pay", points, True, False))
    first, again, other = (windows.sample(windows.every(calls), calls, 5, seed) for seed in (1, 1, 2))

    assert first == again != other
    assert all(windows.Window(windows.Fault.AFTER_EFFECT, "pay#0") in one for one in (first, other))


@pytest.mark.django_db(transaction=True)
def test_the_command_takes_a_past_runs_input_beside_a_real_worker_and_exits_by_what_it_found(cluster, folder):
    cluster.load("tests.agents.fragile").start_worker()
    past = cluster.wait(submit(fragile.sound, folder | {"what": ["power"]}))
    hooks = ("--reset", "tests.agents.fragile:reset", "--read", "tests.agents.fragile:read")

    passed = cluster.command("crashtest", "sound", "--from", past.short_id, *hooks, "--sample", "2", "--json")
    assert passed.returncode == 0, passed.stderr
    assert "[power]/book_row#0" in json.loads(passed.stdout)["windows"][0]["call"]
    assert "FOR REAL" in passed.stderr

    files = "files=" + json.dumps([__file__, vars(Artifact.create("stored"))])
    failed = cluster.command("crashtest", "writes_in_a_step", f"folder={folder['folder']}", files, *hooks, "--sample=1")
    assert (failed.returncode, "DIFFERS" in failed.stdout) == (1, True), failed.stderr
    assert list(Run.objects.all()) == [past]

    mistaken = cluster.command("crashtest", "sound", "--from", past.short_id, "--read", "nowhere:read")
    assert (mistaken.returncode, len(mistaken.stderr.splitlines())) == (2, 1)


def test_a_later_release_is_compared_with_the_saved_reference(folder, tmp_path_factory):
    file = tmp_path_factory.mktemp("release") / "reference.json"
    crashtest(fragile.sound, folder, **HOOKS, sample=1, save=file)
    saved = json.loads(file.read_text())
    saved["outcome"]["world"].append("a booking that this release no longer makes")
    file.write_text(json.dumps(saved))

    assert failures(fragile.sound, folder, **HOOKS, sample=1, against=file) == {
        "saved_reference": 'world has "a booking that this release no longer makes" 0 times, not once'
    }
    with pytest.raises(Refused, match="is the reference of"):
        crashtest(fragile.blind, folder, against=file)


@pytest.mark.exhaustive
def test_a_branch_that_waits_for_room_under_a_cap_is_waited_for():
    BudgetPolicy.objects.update(max_steps=1)

    with pytest.raises(Refused, match="budget_exceeded"):
        crashtest(fragile.dawdles_in_two_branches)


@pytest.mark.exhaustive
def test_a_chain_is_the_same_in_every_window():
    report = crashtest(long_calls.relay, {"left": 2})

    assert set(verdicts(report).values()) == {"same"}
    assert {"hand_over#0", "successor 2 > doubled#0"} <= {call for call, _ in verdicts(report)}
