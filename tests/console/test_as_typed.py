"""What an admin or operator types is read rightly, or refused beside its field. Nothing half-filled passes unsaid."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command
from django.test import Client, override_settings
from django.utils.text import slugify

from tests.console import desk
from tests.console.test_ops_admin import address, save
from tests.support.console import PASSWORD
from tests.support.in_process import make_user
from tests.support.troubles import signed_in, text
from waypost import agent, tool
from waypost.api import tokens
from waypost.approvals.models import Rule
from waypost.console.admin import site
from waypost.console.numbers import DollarsField, DurationField, WholeNumberField
from waypost.runs.models import Event, RetryPolicy, Route
from waypost.schedules.models import Schedule
from waypost.tools.models import LanguageModel, Provider

MODEL = {"provider": "openai", "model_id": "x"}


@pytest.fixture
def admin(db):
    return signed_in("admin")


@pytest.mark.parametrize(
    ("field", "read", "refused"),
    [
        (
            DollarsField(required=False),
            {" 1.50 ": Decimal("1.50"), "$5": 5, "1,250.50": Decimal("1250.5"), "1,000,000": 10**6, "": None},
            ["ten", "1.50-", "1,50", "1,500", "1.500,00", "$", "5 EUR", "NaN", "1_0"],
        ),
        (WholeNumberField(), {"128000": 128000, "128,000": 128000}, ["128k", "128.000", "1,28", "0,128", "1e3"]),
        (DurationField(), {"24 h": timedelta(days=1), "90s": timedelta(seconds=90)}, ["24", "1:30", "1 h 30", "1,5 h"]),
    ],
)
def test_a_number_is_read_as_meant_or_not_at_all(field, read, refused):
    assert {typed: field.clean(typed) for typed in read} == read
    for typed in refused:
        with pytest.raises(ValidationError, match="Write a"):
            field.clean(typed)


@pytest.mark.slow
def test_no_setting_has_a_box_that_keeps_what_was_typed_from_the_server(admin):
    assert [model for model in site.sections if 'type="number"' in admin.get(address(model)).text] == []


def test_a_cap_that_cannot_be_read_is_refused_beside_its_field(admin, troubles):
    form = {"run": troubles.over_budget().id, "reason": "More"}
    for cap, limit in (("steps", "5.000"), ("cost_per_run", "1,50"), ("duration", "24")):
        assert list(admin.post("/runs/raise/", form | {"cap": cap, "limit": limit}).context["form"].errors) == ["limit"]


@pytest.mark.parametrize(
    ("returns", "expected"), [(Decimal, "Decimal('149.90')"), (float, "149.9"), (str, "'149.90'")], ids=repr
)
def test_a_result_keeps_its_digits(admin, sandbox, returns, expected):
    @tool
    def pay() -> returns:
        raise ConnectionResetError

    @agent
    def paying() -> str:
        return repr(pay())

    run = sandbox.run(paying)
    sandbox.advance(3600)
    key = run.effects[0]["key"]
    said = {f"{key}-attempt": 1, f"{key}-verdict": "happened", f"{key}-result": "149.90"}
    admin.post("/effects/", {"effect": key, "reason": "Seen"} | said)
    sandbox.settle()
    assert run.result == expected


@pytest.mark.slow
def test_a_half_filled_setting_is_refused_at_each_field_that_it_is_about(admin):
    finance = Group.objects.create(name="finance")
    for model, typed, marked in [
        (Rule, {"tool": "pay", "value": "100"}, {"argument", "operator"}),
        (Rule, {"tool": "pay", "argument": "amount"}, {"argument", "operator"}),
        (Rule, {"tool": "pay", "argument": "memo", "operator": "contains"}, {"value"}),
        (Rule, {"tool": "pay", "on_deadline": "escalate"}, {"on_deadline", "escalate_to"}),
        (Rule, {"tool": "pay", "escalate_to": finance.pk}, {"on_deadline", "escalate_to"}),
        (RetryPolicy, {"first_delay": "1 h"}, {"first_delay", "max_delay"}),
        (LanguageModel, MODEL | {"input_price": "2"}, {"input_price", "output_price"}),
        (LanguageModel, MODEL | {"input_price": "2,50", "output_price": "3"}, {"input_price"}),
        (LanguageModel, MODEL | {"context_size": "10", "max_tokens": "10"}, {"context_size", "max_tokens"}),
        (User, {"username": "Admin", "new_password": PASSWORD}, {"username"}),
        (Group, {"name": "Finance"}, {"name"}),
    ]:
        form = save(admin, model, **{"name": "new"} | typed).context["adminform"].form
        assert {field.name for field in form if field.errors} == marked, typed


def test_the_command_adds_no_namesake_either(admin, monkeypatch):
    monkeypatch.setenv("WAYPOST_PASSWORD", PASSWORD)
    Group.objects.create(name="finance")
    for arguments in (["Admin"], ["rita", "--group=Finance"]):
        with pytest.raises(CommandError, match="case alone"):
            call_command("adduser", *arguments, "--role=viewer")


@pytest.mark.slow
def test_a_mistyped_name_is_warned_of_and_a_right_one_is_not(admin):
    rule = {"tool": desk.settle_bill.__name__, "operator": ">", "value": "5"}
    schedule = {"cron": "0 7 * * *", "enabled": ""}
    for model, rest, field, wrong, right, warning in [
        (Rule, rule, "argument", "bill.amuont", "bill.amount", "has no parameter bill.amuont"),
        (Rule, rule, "argument", "bill.amount.net", "bill.due", "has no parameter bill.amount.net"),
        (Rule, rule | {"tool": "*"}, "argument", "bil.amount", "to.0", "No tool has a parameter"),
        (RetryPolicy, {}, "retry_on", "ConectionError", "OSError, TimeoutError", "Did you mean ConnectionError?"),
        (Route, {}, "agent", "bils", "bills", "knows no agent named"),
        (Schedule, schedule, "agent", "bils", "bills", "knows no agent named"),
    ]:
        said = [text(save(admin, model, name=slugify(one), **rest, **{field: one})) for one in (wrong, right)]
        assert [("Saved" in page, warning in page) for page in said] == [(True, True), (True, False)], wrong
    assert "knows no tool or model that calls strpie" in text(save(admin, Provider, name="strpie"))
    with override_settings(WAYPOST_MODEL="anthropic:any"):
        assert "knows no tool or model" not in text(save(admin, Provider, name="anthropic"))


def test_a_model_that_is_anothers_fallback_is_not_deleted(admin):
    spare = LanguageModel.objects.create(name="spare", **MODEL)
    LanguageModel.objects.create(name="main", fallback=spare, **MODEL)
    assert "their fallback (main)" in text(admin.post(address(LanguageModel, spare, "delete"), {"post": "yes"}))
    assert LanguageModel.objects.get(name="main").fallback == spare


@pytest.mark.slow
def test_deactivating_ends_sessions_and_tokens_for_good_and_a_new_password_lifts_the_lock(admin):
    rita, hers, other = make_user("rita", "viewer"), Client(), signed_in("viewer")
    hers.force_login(rita)
    groups = list(rita.groups.values_list("pk", flat=True))
    token, _ = tokens.add(rita, "billing")
    save(admin, rita, is_active="", groups=groups)
    save(admin, rita, is_active="on", groups=groups)
    assert [client.get("/runs/").status_code for client in (hers, other)] == [302, 200]
    assert Event.objects.get(kind="token.revoked", key=f"token:{token.id}").actor == "admin"

    _, secret = tokens.add(rita, "second")
    User.objects.filter(pk=rita.pk).update(is_active=False)
    save(admin, User.objects.get(pk=rita.pk), is_active="on", groups=groups)
    assert hers.get("/api/v1/runs", headers={"Authorization": f"Bearer {secret}"}).status_code == 401

    assert [hers.post("/login/", {"username": "rita", "password": "no"}).status_code for _ in range(5)][-1] == 429
    save(admin, rita, new_password="another-long-one", groups=groups)
    assert hers.post("/login/", {"username": "rita", "password": "another-long-one"}).status_code == 302
