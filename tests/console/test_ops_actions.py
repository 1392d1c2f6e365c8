import pytest

from tests.support.troubles import signed_in, text
from waypost.runs.database import clock
from waypost.runs.models import Event, Run
from waypost.tools.effects import holding
from waypost.tools.models import Effect, Hold


@pytest.fixture
def operator(db):
    return signed_in("operator")


def act(client, name, *runs, **fields):
    return client.post(
        f"/runs/do/{name}/", {"run": [run.id for run in runs], "reason": "Why not"} | fields, follow=True
    )


def resolve(client, verdicts, url="/effects/", attempt=1):
    form = {"reason": "Asked the bank", "effect": []}
    for run, (verdict, result) in verdicts.items():
        key = run.effects[0]["key"]
        form["effect"].append(key)
        form |= {f"{key}-attempt": attempt, f"{key}-verdict": verdict, f"{key}-result": result}
    return client.post(url, form, follow=True)


@pytest.mark.slow
def test_all_runs_blocked_by_one_cause_are_listed_and_resumed_with_a_reason(troubles, sandbox, operator):
    runs, other = [troubles.exhausted(), troubles.exhausted()], troubles.changed()
    listed = operator.get("/runs/do/resume/?blocked_by=retries_exhausted").text
    assert all(run.id in listed for run in runs) and other.id not in listed

    troubles.world.up = True
    assert "Resumed 2 runs." in text(act(operator, "resume", *runs, reason="Supplier is back"))
    sandbox.settle()

    assert [run.result for run in runs] == ["prices", "prices"]
    recorded = Event.objects.filter(kind="run.resumed").values_list("actor", "data__note")
    assert list(recorded) == [("operator", "Supplier is back")] * 2


def test_without_a_reason_nothing_is_done_and_the_selection_is_kept(troubles, operator):
    run = troubles.exhausted()
    answer = act(operator, "cancel", run, reason="  ")
    assert (answer.status_code, run.status) == (400, "blocked")
    assert "Say why" in text(answer) and run.id in answer.text


def test_a_post_never_acts_on_runs_that_it_does_not_name(troubles, operator):
    run = troubles.exhausted()
    answer = operator.post("/runs/do/cancel/?blocked_by=retries_exhausted", {"reason": "Oops"}, follow=True)
    assert "No run was selected" in text(answer)
    assert run.status == "blocked"


def test_one_refusal_in_a_bulk_action_is_told_and_holds_up_no_other(troubles, operator):
    blocked, resting = troubles.exhausted(), troubles.resting()
    said = text(act(operator, "resume", blocked, resting))
    assert "Resumed 1 run." in said and f"Run {resting.id[:8]} is not blocked" in said
    assert blocked.status == "queued"


@pytest.mark.slow
def test_accepting_goes_on_with_the_recorded_value_but_not_past_a_change_that_was_not_seen(troubles, sandbox, operator):
    too_early = clock.now().isoformat()
    run = troubles.changed()
    assert "Accept and resume…" in text(operator.get(f"/runs/{run.id}/"))
    assert "met another change" in text(act(operator, "accept", run, seen_at=too_early))
    assert run.reason == "source_changed"

    act(operator, "accept", run, seen_at=clock.now().isoformat())
    sandbox.settle()
    assert run.result == 10


@pytest.mark.slow
def test_pause_cancel_and_undo_say_who_and_why(troubles, sandbox, operator):
    paused, cancelled, undone = (troubles.resting(order) for order in "PCU")
    assert "1 action already went out" in text(operator.get(f"/runs/do/undo/?run={undone.id}"))
    assert "Paused by operator: Why not." in text(act(operator, "pause", paused))
    act(operator, "cancel", cancelled)
    act(operator, "undo", undone)
    sandbox.settle()
    assert (paused.reason, cancelled.status, undone.status) == ("paused", "cancelled", "cancelled")
    assert troubles.world.undone == ["ch_U"]


def test_an_unknown_effect_is_shown_with_its_key_and_arguments_but_not_its_secret(troubles, operator):
    run = troubles.unknown("SO-7")
    key = run.effects[0]["key"]
    for url in ("/effects/", f"/effects/{key}/"):
        page = operator.get(url)
        assert key in text(page) and "SO-7" in text(page) and "no answer" in text(page)
        assert "4242" not in text(page).replace(key, "").replace(run.id[:8], "")


@pytest.mark.slow
def test_several_effects_are_resolved_at_once_each_in_its_own_way(troubles, sandbox, operator):
    happened, did_not, unsure = (troubles.unknown(order) for order in "HDU")
    troubles.world.up = True
    answer = resolve(operator, {happened: ("happened", "10452"), did_not: ("did_not_happen", ""), unsure: ("", "")})
    sandbox.settle()
    assert "Resolved 2 effects." in text(answer)
    assert (happened.result, did_not.result, unsure.reason) == ("10452", "ch_D", "effect_unknown")
    assert troubles.world.sent == ["H", "D", "U", "D"]
    assert Event.objects.filter(actor="operator", kind="effect.status", data__why="Asked the bank").count() == 2


@pytest.mark.parametrize(
    ("verdict", "result", "message"),
    [
        ("happened", "", "does not fit what tool charge returns"),
        ("happened", '"unclosed', "starts like JSON"),
        ("did_not_happen", "ch_1", "You gave a result"),
        ("", "", "at least one effect"),
    ],
)
def test_a_doubtful_resolution_changes_nothing(troubles, operator, verdict, result, message):
    run = troubles.unknown()
    answer = resolve(operator, {run: (verdict, result)})
    assert (answer.status_code, run.reason) == (400, "effect_unknown")
    assert message in text(answer) and "Asked the bank" in answer.text


@pytest.mark.slow
def test_a_form_left_open_cannot_speak_for_a_later_attempt(troubles, sandbox, operator):
    run = troubles.unknown()
    resolve(operator, {run: ("did_not_happen", "")})
    sandbox.advance(3600)
    assert "attempt 2 has been sent since" in text(resolve(operator, {run: ("did_not_happen", "")}))
    sandbox.settle()
    assert troubles.world.sent == ["A1", "A1"]


def test_a_viewer_sees_an_effect_but_cannot_resolve_it(troubles):
    run, viewer = troubles.unknown(), signed_in("viewer")
    assert "It happened" not in text(viewer.get("/effects/"))
    assert resolve(viewer, {run: ("happened", "x")}).status_code == 403
    assert Effect.objects.get().status == "unknown"


@pytest.mark.slow
def test_an_admin_raises_a_cap_for_several_runs_and_they_go_on(troubles, sandbox):
    runs, admin = [troubles.over_budget(), troubles.over_budget()], signed_in("admin")
    assert "Steps 2 of 2" in text(admin.get(f"/runs/{runs[0].id}/"))
    assert '<option value="steps" selected>' in admin.get("/runs/raise/?blocked_by=budget_exceeded").text
    form = {"run": [run.id for run in runs], "cap": "steps", "reason": "Month end"}

    assert "would not raise it" in text(admin.post("/runs/raise/", form | {"limit": "1"}, follow=True))
    assert "Raised the cap for 2 runs." in text(admin.post("/runs/raise/", form | {"limit": "50"}, follow=True))
    sandbox.settle()

    assert [run.result for run in runs] == [12, 12]
    assert Event.objects.filter(kind="budget.raised", actor="admin", data__note="Month end").count() == 2


def test_a_longer_duration_is_written_as_people_write_it(troubles):
    run = troubles.resting()
    signed_in("admin").post("/runs/raise/", {"run": run.id, "cap": "duration", "limit": "400 d", "reason": "Slow"})
    row = Run.objects.get(id=run.id)
    assert (row.deadline - row.created_at).days == 400


@pytest.mark.slow
def test_the_hold_stops_writes_and_shows_on_every_page_until_it_is_lifted(troubles, sandbox):
    admin, viewer = signed_in("admin"), signed_in("viewer")
    admin.post("/hold/", {"way": "hold", "reason": "Bank migration"})
    assert "already on hold" in text(admin.post("/hold/", {"way": "hold", "reason": "Me too"}, follow=True))
    troubles.world.up = True
    run = sandbox.run("charging", {"order": "H"})
    assert troubles.world.sent == []
    for client, url in ((viewer, "/runs/"), (viewer, f"/runs/{run.id}/"), (viewer, "/audit/"), (admin, "/admin/")):
        assert "Outside writes are on hold." in text(client.get(url))

    admin.post("/hold/", {"way": "release", "reason": "Done"})
    sandbox.settle()
    assert (run.result, Hold.objects.exists()) == ("ch_H", False)
    assert "Outside writes are on hold." not in text(viewer.get("/runs/"))


def test_a_form_left_open_does_not_lift_a_later_hold(db):
    admin = signed_in("admin")
    holding.hold(actor="admin", reason="Bank migration")
    stale = {"way": "release", "reason": "Done", "seen_at": admin.get("/hold/").context["form"]["seen_at"].value()}
    holding.release(actor="another admin")
    holding.hold(actor="another admin", reason="Suspected fraud")
    said = text(admin.post("/hold/", stale, follow=True))
    assert "Another hold was set" in said and "Hold outside writes…" not in said
    assert Hold.objects.get().reason == "Suspected fraud"


@pytest.mark.slow
def test_a_resolution_that_comes_back_for_its_reason_still_names_the_attempt_that_was_seen(troubles, sandbox, operator):
    run = troubles.unknown()
    resolve(operator, {run: ("did_not_happen", "")})
    sandbox.advance(3600)
    key = run.effects[0]["key"]
    again = operator.post("/effects/", {"effect": key, f"{key}-attempt": 1, f"{key}-verdict": "did_not_happen"})
    assert f'name="{key}-attempt" value="1"' in again.text
    assert f'name="{key}-attempt" value="2"' in resolve(operator, {run: ("did_not_happen", "")}).text


@pytest.mark.parametrize("seen_at", ["soon", "2030-01-01T00:00:00+23:00"])
def test_a_form_with_a_damaged_date_says_so_and_does_nothing(troubles, operator, seen_at):
    run = troubles.changed()
    assert "This form is damaged" in text(act(operator, "accept", run, seen_at=seen_at))
    assert run.reason == "source_changed"
