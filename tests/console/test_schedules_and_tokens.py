import pytest

from tests.agents import front_desk  # noqa: F401
from tests.console.test_ops_admin import address, save
from tests.support.in_process import make_user
from tests.support.troubles import signed_in, text
from waypost.api import tokens
from waypost.api.models import Token
from waypost.runs.database import clock
from waypost.runs.models import Event, Run
from waypost.schedules.models import Schedule

NIGHTLY = {"name": "nightly", "agent": "squares", "input": '{"count": 3}', "cron": "30 2 * * *", "zone": "Asia/Tokyo"}


@pytest.fixture
def admin(db):
    return signed_in("admin")


@pytest.mark.slow
def test_a_schedule_shows_its_ticks_and_belongs_to_whoever_chose_what_it_runs(admin, sandbox):
    page = text(save(admin, Schedule, **NIGHTLY))
    assert page.count("02:30 JST") == 5 and "No live worker serves squares" in page
    clock.offset += Schedule.objects.get().next_at - clock.now()
    sandbox.settle()
    run = Run.objects.get()
    assert f"Run {run.short_id}" in text(admin.get(address(Schedule, Schedule.objects.get())))
    assert "At 02:30 every day (Asia/Tokyo)" in text(admin.get("/admin/schedules/schedule/"))

    admin.force_login(make_user("second-admin", "admin"))
    save(admin, Schedule.objects.get(), cron="0 3 * * *")
    assert Schedule.objects.get().owner == run.submitted_by
    save(admin, Schedule.objects.get(), input="")
    assert Schedule.objects.get().owner.username == "second-admin"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input": "{count: 3}"}, "not valid JSON"),
        ({"input": '{"count": 1.00000000000000000001}'}, "cannot be kept exactly"),
        ({"input": '{"count": "\\u0000"}'}, "cannot be kept exactly"),
        ({"input": '{"cont": 3}'}, "no such parameter"),
        ({"cron": ""}, "required"),
        ({"cron": "@daily"}, "five fields"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(admin, fields, cause):
    assert cause in text(save(admin, Schedule, **NIGHTLY | fields))
    assert not Schedule.objects.exists()


def test_an_admin_sees_a_token_without_its_secret_and_revokes_it_for_good(admin):
    token, secret = tokens.add(make_user("billing", "operator"), "billing backend")
    for url in ("/admin/api/token/", address(Token, token)):
        page = admin.get(url).text
        assert token.prefix in page and secret not in page and token.digest not in page
    assert "Revoked API token billing backend" in text(save(admin, token, revoked="on"))
    admin.post(address(Token, token), {})
    assert Token.objects.get().revoked_at and Event.objects.get(kind="token.revoked").actor == "admin"
    assert admin.get(address(Token)).status_code == admin.get(address(Token, token, "delete")).status_code == 403


@pytest.mark.parametrize(
    ("loss", "cause"), [({"is_active": ""}, "was deactivated"), ({"groups": []}, "lost the right")]
)
def test_a_schedule_stops_with_its_owner_until_an_admin_takes_it_over(admin, sandbox, loss, cause):
    owner = make_user("leaver", "admin")
    schedule = Schedule.objects.create(name="nightly", agent="squares", cron="30 2 * * *", owner=owner)

    def tick():
        clock.offset += Schedule.objects.get().next_at - clock.now()
        sandbox.settle()

    assert address(Schedule, schedule) in admin.get(address(type(owner), owner)).text
    assert "start no runs until an admin saves them: nightly" in text(save(admin, owner, **loss))
    assert f"its owner, leaver, {cause}" in text(admin.get("/admin/schedules/schedule/"))
    tick()
    assert not Run.objects.exists() and cause in Event.objects.get(kind="schedule.failed").data["detail"]

    save(admin, schedule)
    assert Event.objects.latest("id").data["changes"] == [["owner", "leaver", "admin"]]
    tick()
    assert Run.objects.get().submitted_by.username == "admin"
