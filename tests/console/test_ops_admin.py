from datetime import timedelta

import pytest
from django.contrib.auth import authenticate
from django.contrib.auth.models import Group, User
from django.http import HttpRequest
from django.test import Client
from hypothesis import given
from hypothesis import strategies as st

from tests.support.in_process import make_user
from tests.support.troubles import queries, signed_in, text
from waypost import agent, ask
from waypost.approvals.models import Rule
from waypost.console.admin import retries, site
from waypost.console.admin.site import address_of
from waypost.console.numbers import DurationField, written
from waypost.notes.models import Note
from waypost.runs.database import clock
from waypost.runs.models import BudgetPolicy, Event, Meter, RetryPolicy, Route
from waypost.schedules.models import Schedule
from waypost.tools.models import LanguageModel, Provider


@pytest.fixture
def admin(db):
    for model in (RetryPolicy, BudgetPolicy):
        model.objects.get_or_create(name="default")
    return signed_in("admin")


def address(model, row=None, page="change"):
    base = f"/admin/{address_of(model)}"
    return f"{base}{row.pk}/{page}/" if row else f"{base}add/"


def opened(client, url):
    """The form's values as a browser would send them."""
    form = client.get(url).context["adminform"].form
    values = {field.name: field.value() for field in form}
    return {name: value for name, value in values.items() if value is not None and value is not False} | {
        "seen": form.seen
    }


def save(client, target, **changes):
    url = address(target) if isinstance(target, type) else address(type(target), target)
    return client.post(url, opened(client, url) | changes, follow=True)


def test_the_admin_role_decides_and_the_staff_flag_does_not(db):
    User.objects.filter(pk=make_user("staff", "operator").pk).update(is_staff=True)
    User.objects.filter(pk=make_user("admin", "admin").pk).update(is_staff=False)
    for url in ("/admin/", "/admin/runs/retrypolicy/"):
        assert [signed_in(name).get(url).status_code for name in ("staff", "admin")] == [403, 200]
        assert Client().get(url)["Location"] == f"/login/?next={url}"


def test_only_settings_are_registered_and_so_the_journal_cannot_be_edited(admin):
    journal = {"Run", "Step", "Checkpoint", "Event", "Wait", "Effect", "Request", "Decision", "Charge", "Meter", "Blob"}
    assert journal.isdisjoint(model.__name__ for model in site.sections)
    assert all(pages.purpose and pages.reach for pages in site.sections.values())
    assert admin.get("/admin/runs/event/").status_code == 404


@pytest.mark.parametrize(
    ("fields", "sentence"),
    [
        (
            {"max_attempts": 6, "first_delay": timedelta(minutes=1), "max_delay": timedelta(hours=1)},
            "6 tries over 31 minutes, then a person",
        ),
        ({"max_attempts": 1, "when_exhausted": "raise"}, "1 try, then the agent gets StepFailed"),
        ({"max_attempts": 3, "first_delay": timedelta(0)}, "3 tries with no pause, then a person"),
        ({"max_attempts": 10_000, "multiplier": 100}, "10,000 tries over 69 days, then a person"),
    ],
)
def test_a_retry_policy_reads_as_a_timetable(fields, sentence):
    assert retries.in_a_sentence(RetryPolicy(**fields)) == sentence


def test_a_changed_retry_policy_is_recorded_and_reaches_a_run_in_flight(admin, troubles, sandbox):
    run = sandbox.run("syncing")
    said = text(save(admin, RetryPolicy.objects.get(), max_attempts=2, max_delay="2 h 30 min"))
    assert "reaches runs in flight" in said and "max attempts 5 → 2" in said and "2 tries over 1 second" in said
    event = Event.objects.get(kind="setting.changed")
    assert (event.run, event.actor) == (None, "admin")
    assert event.data["changes"] == [["max attempts", "5", "2"], ["max delay", "10 min", "2 h 30 min"]]
    sandbox.advance(60)
    assert "failed 2 times" in run.explanation


def test_saving_what_was_not_touched_changes_nothing(admin):
    for model in (RetryPolicy, BudgetPolicy):
        assert "Saved" in text(save(admin, model.objects.get()))
        assert model.objects.get().revision == 1
    assert not Event.objects.exists()


def test_a_form_opened_before_another_admins_change_does_not_undo_it_unseen(admin):
    url = address(RetryPolicy, policy := RetryPolicy.objects.get())
    stale = opened(admin, url)
    save(admin, policy, max_attempts=9)
    assert "Somebody changed this after you opened it" in text(admin.post(url, stale | {"jitter": 0}))
    assert RetryPolicy.objects.values_list("max_attempts", "jitter").get() == (9, 0.2)


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        (RetryPolicy, {"max_attempts": 0}, "greater than or equal to 1"),
        (RetryPolicy, {"first_delay": "1 h"}, "cannot be shorter than the first"),
        (RetryPolicy, {"first_delay": "soon"}, "Write a duration such as"),
        (RetryPolicy, {"first_delay": "9" * 30 + " d"}, "number of days"),
        (RetryPolicy, {"name": "default"}, "already exists"),
        (BudgetPolicy, {"max_cost_per_day": "-1"}, "greater than or equal to 0"),
        (Rule, {"tool": "pay", "on_deadline": "escalate"}, "Choose the group to escalate to"),
        (Rule, {"tool": "pay", "argument": "amount", "operator": ">=", "value": "lots"}, "needs a plain number"),
        (LanguageModel, {"provider": "openai", "model_id": "x", "api_key_env": "sk-123"}, "not the key"),
        (Provider, {"max_concurrent": 0}, "greater than or equal to 1"),
        (Schedule, {"agent": "nobody", "cron": "0 7 * * *"}, "no agent named"),
        (Route, {"agent": "syncing", "max_running": 0}, "greater than or equal to 1"),
        (User, {"username": "new", "new_password": "short"}, "too short"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(admin, model, fields, message):
    before = model.objects.count()
    assert message in text(save(admin, model, **{"name": "new"} | fields))
    assert (model.objects.count(), Event.objects.count()) == (before, 0)


@pytest.mark.slow
def test_default_policies_and_roles_keep_their_names_and_cannot_be_deleted(admin):
    for row in (RetryPolicy.objects.get(), BudgetPolicy.objects.get(), Group.objects.get(name="waypost:admin")):
        save(admin, row, name="renamed")
        assert admin.post(address(type(row), row, "delete"), {"post": "yes"}).status_code == 403
        assert type(row).objects.get(pk=row.pk).name == row.name


def test_a_policy_that_runs_use_stays_and_an_unused_one_leaves_its_values_behind(admin, troubles):
    troubles.over_budget()
    used, unused = BudgetPolicy.objects.get(name="tight"), BudgetPolicy.objects.create(name="spare", max_steps=7)
    assert "runs still refer to it" in text(admin.post(address(BudgetPolicy, used, "delete"), {"post": "yes"}))
    admin.post(address(BudgetPolicy, unused, "delete"), {"post": "yes"})
    assert set(BudgetPolicy.objects.values_list("name", flat=True)) == {"default", "tight"}
    assert ["steps", "7", ""] in Event.objects.get(kind="setting.deleted").data["changes"]


def test_a_group_that_a_request_waits_for_cannot_be_taken_away(admin, sandbox):
    @agent
    def asking():
        return ask("Which one?", group="finance")

    finance = Group.objects.create(name="finance")
    run = sandbox.run(asking)
    assert admin.post(address(Group, finance, "delete"), {"post": "yes"}).status_code == 403
    run.answer("That one")
    assert admin.post(address(Group, finance, "delete"), {"post": "yes"}).status_code == 302


def test_a_budget_policy_shows_spend_against_its_caps_and_a_higher_cap_frees_its_runs(admin, troubles, sandbox):
    run = troubles.over_budget()
    Meter.objects.create(key=f"day {clock.now():%Y-%m-%d} counting", cost="4.5")
    page = save(admin, BudgetPolicy.objects.get(name="tight"), max_steps=100, max_cost_per_day="5")
    assert "counting, today $4.50 of $5.00" in text(page)
    assert "$4.50 today" in text(admin.get("/admin/runs/budgetpolicy/"))
    sandbox.settle()
    assert run.result == 12


@pytest.mark.slow
def test_a_rule_warns_of_a_misspelt_name_and_of_too_few_reviewers(admin, troubles):
    said = text(save(admin, Rule, name="big", tool="chrage", approvers=2))
    assert "knows no tool named chrage" in said and "needs 2 reviewers, and only 1 can decide" in said
    said = text(save(admin, Rule.objects.get(), tool="charge", approvers=1, argument="amuont", operator=">", value=5))
    assert "charge has no parameter amuont" in said and "can decide today" not in said


@pytest.mark.slow
def test_users_get_roles_and_passwords_and_the_history_holds_no_password(admin):
    reviewer, operator = (
        Group.objects.get_or_create(name=name)[0] for name in ("waypost:reviewer", "waypost:operator")
    )
    save(admin, User, username="newcomer", new_password="first-long-secret", groups=[reviewer.pk])
    user = authenticate(HttpRequest(), username="newcomer", password="first-long-secret")
    said = text(save(admin, user, groups=[reviewer.pk, operator.pk], new_password="second-long-secret"))
    assert (
        "groups waypost:reviewer → waypost:operator, waypost:reviewer" in said and "password (hidden) → (new)" in said
    )
    assert authenticate(HttpRequest(), username="newcomer", password="second-long-secret")
    assert "secret" not in str(list(Event.objects.values_list("data")))
    assert admin.post(address(User, user, "delete"), {"post": "yes"}).status_code == 403


@pytest.mark.parametrize("change", [{"groups": []}, {"is_active": ""}])
def test_an_admin_cannot_lock_themselves_out(admin, change):
    assert "lock yourself out" in text(save(admin, User.objects.get(username="admin"), **change))
    assert admin.get("/admin/").status_code == 200


@pytest.mark.slow
def test_whoever_changes_what_a_schedule_runs_becomes_its_submitter(admin, troubles):
    assert "Next ticks" in text(
        save(admin, Schedule, name="daily", agent="counting", input='{"count": 1}', cron="0 7 * * *")
    )
    other = Client()
    other.force_login(make_user("other-admin", "admin"))
    save(other, Schedule.objects.get(), cron="0 8 * * *")
    assert Schedule.objects.get().owner.username == "admin"
    assert '{"count": 1} → {"count": 2}' in text(save(other, Schedule.objects.get(), input='{"count": 2}'))
    assert Schedule.objects.get().owner.username == "other-admin"


def test_a_note_can_be_corrected_and_deleted_without_its_text_entering_the_audit_trail(admin):
    note = Note.objects.create(agent="helping", key="address", text="1 Private Lane", written_at=clock.now())
    assert "1 Private Lane Agent helping" in text(admin.get("/admin/notes/note/"))
    save(admin, note, text="2 Private Lane")
    admin.post(address(Note, note, "delete"), {"post": "yes"})
    assert list(Event.objects.order_by("id").values_list("kind", flat=True)) == ["setting.changed", "setting.deleted"]
    assert "Private" not in str(list(Event.objects.values_list("data")))


@given(st.timedeltas(timedelta(0), timedelta(days=36500)))
def test_a_duration_comes_back_exactly_as_it_was_shown(length):
    assert DurationField().clean(written(length)) == length


@pytest.mark.parametrize("query", ["password__startswith=nothing", "username=%00", "unknown=1&e=1", "p=99&e=1", "o=9"])
def test_a_list_takes_no_filter_but_its_search(admin, query):
    assert [str(user) for user, _ in admin.get(f"/admin/auth/user/?{query}").context["rows"]] == ["admin"]
    assert admin.get(f"/admin/auth/user/?{query}&q=nobody").context["rows"] == []


@pytest.mark.slow
def test_no_list_takes_more_queries_with_more_rows(tour):
    admin = signed_in("admin")
    lists = {model: address(model).removesuffix("add/") for model in site.sections}
    before = {url: len(queries(admin, url)) for url in lists.values()}
    for model in lists:
        row = model.objects.latest("pk")
        row.pk, row._state.adding = None, True
        for name in {"name", "username", "agent", "key", "prefix", "digest"} & set(vars(row)):
            setattr(row, name, "another")
        model.objects.bulk_create([row])
    assert {url: len(queries(admin, url)) for url in lists.values()} == before
