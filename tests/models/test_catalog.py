import io
import json
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

from tests.agents.spending import one_question
from tests.support.in_process import make_user
from tests.support.model_server import Answer
from tests.support.troubles import signed_in, text
from waypost import agent, model_info, sleep
from waypost.console.admin.site import address_of
from waypost.runs.models import BudgetPolicy, Charge
from waypost.runs.state import events
from waypost.tools.models import LanguageModel, Provider


def command(*arguments):
    call_command(*map(str, arguments), stdout=(output := io.StringIO()))
    return json.loads(output.getvalue()) if "--json" in arguments else output.getvalue()


@pytest.mark.parametrize(
    ("spec", "cost"), [("openai:gpt-4o-mini", "0.00021"), ("anthropic:claude-sonnet-5-5", "0.003")]
)
def test_the_environment_alone_sets_the_default_at_its_published_price(
    sandbox, model_server, settings, monkeypatch, spec, cost
):
    settings.WAYPOST_MODEL, vendor = spec, spec.partition(":")[0]
    monkeypatch.setenv(f"{vendor.upper()}_BASE_URL", model_server.base_url(vendor))
    monkeypatch.setenv(f"{vendor.upper()}_API_KEY", "key-for-tests")
    model_server.respond = Answer("Hi.", usage=(1000, 100))

    run = sandbox.run(one_question, {"prompt": "word " * 800})

    assert (run.result, run.report["spend"]["cost"], model_server.requests[0].key) == ("Hi.", cost, "key-for-tests")
    assert Charge.objects.get().cost_reserved > Decimal(cost)
    assert f"${cost} spent, 1,100 tokens" in command("show", run.id)
    assert model_info().context_size >= 128_000


def test_a_vendors_key_is_not_sent_to_an_address_that_an_admin_typed(sandbox, model_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-tests")
    model_server.add_model()
    model_server.respond = lambda request: request.key
    assert sandbox.run(one_question).result == "no-key"


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "ollama", "anthropic"])
@pytest.mark.parametrize("named_by", ["an admin", "the vendor's variable"])
def test_a_vendors_headers_go_only_where_its_key_goes(sandbox, model_server, monkeypatch, provider, named_by):
    row = model_server.add_model(provider=provider, api_key_env="TEST_MODEL_KEY")
    monkeypatch.setenv("TEST_MODEL_KEY", "own-key")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: ambient\nauthorization: Bearer ambient")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Gate: ambient\nX-API-KEY: ambient")
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "ambient")
    if named_by != "an admin":
        monkeypatch.setenv(f"{row.vendor.upper()}_BASE_URL", row.base_url)
        LanguageModel.objects.update(base_url="")
    model_server.respond = "Hi."

    assert sandbox.run(one_question).result == "Hi."
    (seen,) = model_server.requests
    if named_by == "an admin" or provider == "ollama":
        assert seen.key == "own-key" and "ambient" not in str(seen.headers)
    else:
        assert seen.headers["x-gate"] == "ambient" and ("openai-project" in seen.headers) == (row.vendor == "openai")


def test_a_key_that_was_stored_in_an_address_is_neither_shown_nor_sent(sandbox, model_server):
    address = f"{model_server.base_url().replace('//', '//:hunter2@')}?key=hunter2"
    row = model_server.add_model(base_url=address)
    events.log(None, "model.changed", actor="admin", name="default", changes={"base_url": address})
    changes = [["Base URL", address, address]]
    events.log(
        None, "setting.changed", f"languagemodel:{row.pk}", actor="admin", what="model", name="", changes=changes
    )
    run, admin = sandbox.run(one_question), signed_in("admin")

    assert "holds a password or key" in run.explanation and not model_server.requests
    shown = [command("models"), str(command("models", "--json")), str(run.report), admin.get("/audit/").text]
    shown += [admin.get(f"/admin/{address_of(LanguageModel)}{row.pk}/change/").text]
    shown += [admin.get(f"/audit/export.{kind}").getvalue().decode() for kind in ("csv", "jsonl")]
    assert all("***@" in one for one in shown[4:]) and not any("hunter2" in one for one in shown)


def test_what_the_command_changed_is_in_the_audit_trail_and_beside_the_form(db):
    command("models", "default", "model=ollama:small", "input_price=7.25", "output_price=0")
    admin, row = signed_in("admin"), LanguageModel.objects.get()

    for page in ("/audit/", f"/admin/{address_of(LanguageModel)}{row.pk}/change/"):
        assert "input price 7.25" in text(admin.get(page))


def test_a_model_is_refused_until_it_exists_and_has_a_price(sandbox, model_server):
    model_server.respond = "Hi."
    run = sandbox.run(one_question)
    assert run.reason == "error" and "no model named 'default'" in run.explanation

    command("models", "default", "model=ollama:gpt-4o", f"base_url={model_server.base_url()}")
    sandbox.settle()
    assert "no known price" in run.explanation and not model_server.requests

    command("models", "default", "input_price=0", "output_price=0")
    sandbox.settle()
    assert run.result == "Hi."


def test_a_missing_key_blocks_and_names_its_variable(sandbox, model_server):
    model_server.add_model(api_key_env="UNSET_TEST_KEY")
    assert "needs its key in UNSET_TEST_KEY" in sandbox.run(one_question).explanation


def test_a_price_of_zero_does_not_pass_to_the_next_model(db, model_server):
    model_server.add_model()
    (shown,) = command("models", "default", "model=openai:gpt-4o-mini", "--json")
    assert (shown["input_price"], shown["output_price"]) == ("0.15", "0.60")


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        (["model=gpt-5"], "must look like"),
        (["colour=red"], "one of these fields"),
        (["input_price=-1"], "input_price"),
        (["output_price="], "both prices"),
        (["context_size=big", "max_tokens=5"], "context_size"),
        (["base_url=localhost:11434"], "must look like https"),
        (["base_url=https://:hunter2@models.example/v1"], "no user name, password or key"),
        (["base_url=https://me:hunter/2@models.example/v1"], "no user name, password or key"),
        (["base_url=https://models.example/v1?api-version=1&code=hunter2"], "no user name, password or key"),
        (["base_url=https://models.example/sk-made-up-for-this-test-only/v1"], "no user name, password or key"),
        (["api_key_env=sk-abc123"], "not the key"),
        (["api_key_env=SECRET_KEY"], "not one of Waypost's own"),
        (["api_key_env=DATABASE_URL"], "_KEY or _TOKEN"),
        (["fallback=spare"], "lead back"),
        (["fallback=nobody"], "no model named"),
    ],
)
def test_a_bad_change_to_a_model_is_refused(db, model_server, changes, complaint):
    model_server.add_model("spare", fallback=model_server.add_model())
    before = list(LanguageModel.objects.values())
    with pytest.raises(CommandError, match=complaint):
        command("models", "default", *changes)
    assert list(LanguageModel.objects.values()) == before


def test_what_an_agent_learns_of_a_model_is_the_same_on_replay(sandbox, model_server):
    model_server.add_model(context_size=2000)

    @agent
    def curious():
        before = model_info()
        sleep(60)
        return before.context_size, before.max_tokens, model_info().context_size

    run = sandbox.run(curious)
    model_server.add_model(context_size=4000)
    sandbox.advance(60)
    assert run.result == (2000, 500, 4000)


def test_only_an_admin_raises_a_cap_by_command(sandbox, model_server):
    make_user("operator", "operator")
    make_user("admin", "admin")
    BudgetPolicy.objects.create(name="tight", max_cost_per_run=Decimal("0.10"))
    model_server.add_model(output_price=1000)
    model_server.respond = "Hi."
    run = sandbox.run(one_question, policy="tight")

    with pytest.raises(CommandError, match="admin role"):
        command("budget", run.id, "--raise", "cost_per_run=1", "--as", "operator")
    assert "$1.00 (raised)" in command("budget", run.id, "--raise", "cost_per_run=1", "--as", "admin")
    sandbox.settle()
    assert command("budget", run.id, "--json")["caps"][0]["used"] == "0.001"


@pytest.mark.slow
def test_a_limit_that_is_lifted_by_command_frees_those_who_wait(sandbox, model_server):
    service = model_server.add_model().service_name
    model_server.respond = "Hi."
    command("providers", service, "max_per_minute=1")
    runs = [sandbox.run(one_question) for _ in range(3)]
    assert command("providers", "--json")[0]["waiting"] == 2

    with pytest.raises(CommandError, match="nothing to resume"):
        command("providers", service, "--resume")
    command("providers", service, "max_per_minute=")
    sandbox.advance(1)
    assert [run.status for run in runs] == ["succeeded"] * 3 and Provider.objects.get().max_per_minute is None
