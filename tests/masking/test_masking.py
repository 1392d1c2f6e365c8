"""What is masked, and what masking must leave alone."""

import json
from importlib import import_module
from types import SimpleNamespace
from urllib.parse import quote_plus

import pydantic
import pytest
from django.core.management import call_command
from django.db import connection

from tests.support.model_server import Failure
from tests.support.troubles import queries, signed_in, text
from waypost import Refused, Retry, agent, each, generate, pruning, sleep, step, submit, tool
from waypost.runs import codec
from waypost.runs.database import clock
from waypost.runs.masking import MASK, Mask, diagnostic
from waypost.runs.models import Charge, Checkpoint, Event, RetryPolicy, SecretValue, Step
from waypost.tools.models import Effect, Provider

VALUE = 'it\'s "top"/secret é and goes on for a good while, so that it is cut'
CARD = "4111-1111-1111-1111"


def in_a_validation_error(value):
    with pytest.raises(pydantic.ValidationError) as caught:
        pydantic.TypeAdapter(int).validate_python(value)
    return str(caught.value)


@pytest.mark.parametrize("others", [0, 200])
@pytest.mark.parametrize(
    "spell",
    [
        repr,
        json.dumps,
        quote_plus,
        in_a_validation_error,
        lambda one: repr(json.dumps(one)),
        lambda one: one[:20] + "…",
    ],
)
def test_each_form_of_a_value(spell, others):
    shown = Mask([VALUE, *(f"{number}-another-{number}" for number in range(others))]).text(spell(VALUE))
    assert MASK in shown and "top" not in shown and "is cut" not in shown


def test_what_only_resembles_a_value_is_left():
    mask = Mask(["customer-1234", "1234-and-more", "short", "12345678"])
    given = ["customer", "customer-12", "short", 1234567, True, None, 12345678, "customer-1234-and-more"]
    assert mask.data(given) == [*given[:6], MASK, MASK]
    assert list(Mask(["name-one", "name-two"]).data({"name-one": 1, "name-two": 2}).values()) == [1, 2]


@pytest.mark.parametrize("name", ["SHOP_API_KEY", "shop_token", "PGPASSWORD", "SMTP_PASS", "MYSQL_PWD", "X_APIKEY"])
def test_a_variable_whose_name_marks_it(monkeypatch, name):
    monkeypatch.setenv("MAX_TOKENS", "10000000")
    monkeypatch.setenv(name, "made up/4f9a1c77\n")
    said = "Basic Authentication of 10000000 (at /made+up%2F4f9a1c77?sig=abc)."
    assert diagnostic(said) == f"Basic Authentication of 10000000 (at /{MASK}?sig={MASK})."


@pytest.mark.slow
def test_a_secret_hides_no_other_argument_of_a_request_and_nothing_of_another_run(sandbox):
    paid = []

    @tool(approval=True, secret=["memo"])
    def pay(payee: str, memo: str):
        paid.append((payee, memo))

    @agent
    def paying(memo: str):
        return pay("Mallory Ltd", memo)

    run, other = sandbox.run(paying, {"memo": "Mallory Ltd"}), sandbox.run(paying, {"memo": "x"}, key="Mallory Ltd")
    (request,), reviewer = run.approvals, signed_in("reviewer")
    assert request["arguments"] == {"payee": "Mallory Ltd", "memo": MASK}
    assert "payee Mallory Ltd memo ••••••" in text(reviewer.get(f"/approvals/{request['id']}/"))
    assert text(reviewer.get("/inbox/")).count("payee: Mallory Ltd") == 2
    assert "Mallory Ltd" in reviewer.get("/runs/").text and other.report["key"] == "Mallory Ltd"
    run.approve()
    assert paid == [("Mallory Ltd", "Mallory Ltd")]


def test_replay_gets_the_value_and_a_masked_key_names_its_step(sandbox, capsys):
    @step
    def echo(card: str) -> str:
        return card

    @agent(secret="card")
    def work(card: str) -> list[str]:
        echoed = each([card], echo, key=str)
        sleep(60)
        return echoed

    run = sandbox.run(work, {"card": CARD})
    sandbox.advance(61)
    assert (run.result, run.report["result"]) == ([CARD], [MASK])
    call_command("show", run.id, "--step", run.report["steps"][0]["key"], "--json")
    shown = json.loads(capsys.readouterr().out)
    assert [shown[name] for name in ("output", "fingerprint", "digest", "context_hash")] == [MASK] * 4


def test_an_input_is_covered_from_its_submission(db):
    @agent(secret="pin")
    def work(pin: int, order: str): ...

    submit(work, {"pin": 1234, "order": "A"}, key="k")
    with pytest.raises(Refused, match="in a secret") as refusal:
        submit(work, {"pin": 4321, "order": "A"}, key="k")
    assert "1234" not in str(refusal.value).partition(", which")[2]
    with pytest.raises(ValueError, match="names 'pn'"):
        agent(secret="pn", name="mistyped")(lambda pin: None)


def test_a_fallback_tool_has_the_same_secret_under_its_own_name(sandbox):
    RetryPolicy.objects.update(max_attempts=1)

    @tool(approval=True)
    def spare(amount, code): ...

    @tool(secret="pin", fallback=spare)
    def pay(amount, pin):
        raise Retry("down")

    run = sandbox.run(agent(name="paying")(lambda: pay(5, pin="123")))
    assert run.approvals[0]["arguments"] == {"amount": 5, "code": MASK}


@pytest.mark.slow
def test_a_list_takes_no_query_for_each_row(troubles):
    viewer, counts = signed_in("viewer"), []
    for order in "AB":
        troubles.sandbox.run("charging", {"order": order})
        counts.append([len(queries(viewer, address)) for address in ("/runs/", "/effects/", "/audit/?scope=all")])
    assert counts[0] == counts[1]


@pytest.mark.slow
def test_what_an_earlier_release_stored_and_what_pruning_leaves(sandbox):
    @tool(secret="token", read_only=True)
    def look(token: str): ...

    @tool(secret="card", once=lambda: "one", reference=str)
    def pay(card: dict, padding: str):
        return card["number"]

    @agent
    def work(token: str, number: str):
        look(token)
        return pay({"number": number}, "large " * 2000)

    run = sandbox.run(work, {"token": "read-only-token", "number": CARD})
    SecretValue.objects.all().delete()
    assert run.report["result"] == CARD
    import_module("waypost.migrations.0006_secret_values").backfill(None, SimpleNamespace(connection=connection))
    assert (run.report["input"], run.report["result"]) == ({"token": MASK, "number": MASK}, MASK)
    list(pruning.prune_runs(clock.now()))
    assert CARD not in signed_in("viewer").get(f"/effects/{Effect.objects.get().id}/").text
    assert not SecretValue.objects.exists()


@pytest.mark.slow
def test_a_result_that_is_reused_brings_its_secret_along(sandbox):
    @tool(secret="card", once=lambda: "one")
    def pay(card: str):
        return f"charged {card}"

    paying = agent(name="paying")(lambda card: pay(card))
    sandbox.run(paying, {"card": CARD})
    rerun = sandbox.run(paying, {"card": "another card"})
    rerun.resume(accept=True)
    assert (rerun.result, rerun.report["result"]) == (f"charged {CARD}", f"charged {MASK}")


@pytest.mark.slow
def test_a_decision_that_outlasts_its_run_keeps_no_secret(sandbox):
    @tool(secret="card", approval=True)
    def pay(card: str): ...

    run = sandbox.run(agent(name="paying")(lambda card: each([card], pay, key=str)), {"card": CARD})
    run.approve()
    list(pruning.prune_runs(clock.now()))
    assert MASK in Event.objects.get(kind=pruning.ARCHIVED, data__event="approval.decision").key
    assert CARD not in str(list(Event.objects.values()))


@pytest.mark.slow
def test_what_a_provider_quotes_of_one_run_reaches_no_other(sandbox, model_server, monkeypatch):
    monkeypatch.setenv("GATEWAY_TOKEN", "from-the-environment")
    model_server.add_model()
    model_server.respond = Failure(429, f"No quota for {CARD} with from-the-environment.", "insufficient_quota")
    asking = agent(name="asking", secret="card")(lambda card: generate(card))
    sandbox.run(asking, {"card": CARD})
    other = sandbox.run(asking, {"card": "another card"})
    assert f"No quota for {MASK} with {MASK}" in other.explanation
    stored = str([*Provider.objects.values(), *Event.objects.filter(run=None).values(), *Charge.objects.values()])
    assert CARD not in stored and "from-the-environment" not in stored


@pytest.mark.parametrize("address", ["https://:hush-1@models.example/v1/", "https://models.example/v1?key=hush-1"])
def test_a_stored_response_shows_no_key_in_its_address(sandbox, model_server, address):
    model_server.add_model()
    model_server.respond = "Hello."
    run = sandbox.run(agent(name="asking")(lambda: generate("Hi.")))
    response = {"provider_url": address}
    Checkpoint.objects.update(output=codec.encode(response | {"opaque": json.dumps(response)}))
    page = signed_in("viewer").get(f"/runs/{run.id}/steps/{Step.objects.get().id}/").text
    assert page.count("models.example") >= 2 and "hush-1" not in page


def test_no_page_has_a_digest_by_which_to_guess_a_secret(sandbox):
    @tool(secret="pin")
    def unlock(pin: str): ...

    run, viewer = sandbox.run(agent(name="unlocking")(lambda: unlock("1234"))), signed_in("viewer")
    checkpoint = Checkpoint.objects.get()
    for place in ("?tab=checkpoints", f"steps/{checkpoint.step_id}/"):
        page = viewer.get(f"/runs/{run.id}/{place}").text
        assert "unlock" in page and bytes(checkpoint.digest).hex()[:8] not in page
