import socket
from collections import Counter
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import pairwise

import pytest

from tests.agents.spending import one_question
from tests.support.model_server import Failure, Raw
from waypost import AccountRefused, Retry, StepFailed, agent, generate, submit, tool
from waypost.runs.control import operating
from waypost.runs.database import clock, sql
from waypost.runs.models import Charge, Event, Run, Step, Wait
from waypost.runs.state import waits
from waypost.tools.models import Provider
from waypost.tools.providers import health

OVERLOADED = Failure(529, "Overloaded", "overloaded_error")
SPEND_CAP = {"error_code": "enforced_spend_limit_reached"}
THROTTLED = {"status": 429, "message": "Slow down.", "type": "rate_limit_error", "code": "rate_limit_exceeded"}


def statuses():
    return Counter(Run.objects.values_list("status", "reason"))


def attempts_used():
    return sum(Step.objects.values_list("failures", flat=True))


@pytest.mark.parametrize(
    ("provider", "failure"),
    [
        ("openai", Failure(429, "You exceeded your quota.", "insufficient_quota", "insufficient_quota")),
        ("openai", Failure(429, "Limit reached.", code="project_spend_limit_exceeded", headers={"retry-after": 5})),
        ("openai-responses", Failure(401, "Incorrect key: sk-for-tests-only", code="invalid_api_key")),
        ("anthropic", Failure(400, "You have reached your specified API usage limits.", "invalid_request_error")),
        ("anthropic", Failure(402, "Pay up.", "billing_error")),
        ("anthropic", Raw({"error": {"type": "rate_limit_error", "details": SPEND_CAP}}, 429)),
        ("openai-compatible", Raw([{"error": {"code": 400, "message": "API key not valid. Pass one."}}], 400)),
        ("openai-compatible", Raw({"error": {"code": 402, "message": "Insufficient credits."}})),
    ],
)
@pytest.mark.slow
def test_an_empty_account_or_a_bad_key_parks_all_runs_for_an_operator(
    sandbox, model_server, monkeypatch, provider, failure
):
    monkeypatch.setenv("TEST_MODEL_KEY", "sk-for-tests-only")
    model_server.add_model(provider=provider, api_key_env="TEST_MODEL_KEY", output_price=10)
    model_server.respond = failure
    runs = [sandbox.run(one_question) for _ in range(3)]
    sandbox.advance(60)

    assert (statuses(), len(model_server.requests)) == ({("blocked", "error"): 3}, 1)
    assert "--resume" in runs[2].explanation and "sk-for-tests-only" not in str(runs[0].report)
    assert runs[0].report["spend"]["cost"] == "0.00"

    health.resume(Provider.objects.get().name)
    sandbox.advance(60)
    assert (statuses(), len(model_server.requests)) == ({("blocked", "error"): 3}, 2)

    model_server.respond = "Hello."
    runs[1].resume()
    sandbox.advance(1)
    assert (statuses(), attempts_used()) == ({("succeeded", ""): 3}, 0)


@pytest.mark.slow
def test_a_suspended_provider_is_probed_less_and_less_often_and_its_runs_go_on_by_themselves(sandbox, model_server):
    model_server.add_model()
    model_server.respond = Failure(429, "No quota.", "insufficient_quota")
    runs = [sandbox.run(one_question) for _ in range(4)]
    # It was their turn to probe.
    runs[0].cancel()
    operating.pause(Run.objects.get(id=runs[1].id))
    sandbox.advance(4 * 3600)
    starts = list(Charge.objects.order_by("at").values_list("at", flat=True))
    assert [(later - earlier).seconds // 60 for earlier, later in pairwise(starts)] == [2, 4, 8, 16, 32, 60, 60]
    assert [run.status for run in runs[2:]] == ["blocked"] * 2

    model_server.respond = "Hello."
    sandbox.advance(3600)
    assert ([run.status for run in runs[2:]], attempts_used()) == (["succeeded"] * 2, 0)


def test_runs_that_were_suspended_with_no_time_for_a_probe_go_on_too(sandbox, model_server):
    model_server.add_model()
    model_server.script += [Failure(401), "Hello."]
    run = sandbox.run(one_question)
    Provider.objects.update(retry_at=None)
    Wait.objects.update(due_at=None)
    sandbox.advance(1)
    assert run.result == "Hello."


def failing_only(failure):
    return lambda request: failure if "hopeless" in request.last else "Hello."


HOPELESS = {
    "too large": Failure(429, "Request too large for m. Its words.", code="rate_limit_exceeded"),
    "guardrail": Failure(403, "Flagged: 'invalid api key, credit balance'. Its words."),
    "402 for now": Failure(402, "Its words.", headers={"retry-after": 20}),
    "bare 429": Failure(429, "Its words.", "rate_limit_error"),
    "429": Failure(429, "Its words.", headers={"retry-after": 60}),
    "502": Failure(502, "Its words."),
}


@pytest.mark.parametrize("kind", HOPELESS)
@pytest.mark.slow
def test_a_request_that_can_never_work_holds_nobody_up_and_ends_by_its_own_policy(sandbox, model_server, kind):
    model_server.add_model(provider="anthropic" if kind == "bare 429" else "openai", output_price=10)
    model_server.respond = failing_only(HOPELESS[kind])
    hopeless = sandbox.run(one_question, {"prompt": "hopeless"})
    sandbox.advance(3600)
    assert hopeless.reason == "retries_exhausted" and "Its words" in hopeless.explanation
    assert (hopeless.report["spend"]["cost"], Provider.objects.get().state) == ("0.00", "ok")
    assert sandbox.run(one_question).result == "Hello."


@pytest.mark.parametrize("failure", [HOPELESS["bare 429"], HOPELESS["502"], OVERLOADED], ids=["429", "502", "529"])
@pytest.mark.slow
def test_requests_that_fail_while_others_are_served_end_soon(sandbox, model_server, failure):
    model_server.add_model()
    model_server.respond = failing_only(failure)
    hopeless = [sandbox.run(one_question, {"prompt": "hopeless"})]
    sandbox.advance(20)
    assert sandbox.run(one_question).result == "Hello."
    hopeless.append(sandbox.run(one_question, {"prompt": "hopeless"}))
    for _ in range(4):
        sandbox.run(one_question)
        sandbox.advance(40)
    assert statuses() == {("succeeded", ""): 5, ("blocked", "retries_exhausted"): 2}


@pytest.mark.parametrize(("failure", "count"), [(OVERLOADED, 1), (HOPELESS["502"], 2), (HOPELESS["bare 429"], 2)])
@pytest.mark.slow
def test_a_few_runs_outlast_a_long_outage_while_the_providers_other_model_works(sandbox, model_server, failure, count):
    model_server.add_model()
    model_server.add_model("other")
    model_server.respond = lambda request: failure if request.model == "default-model" else "Hello."
    for _ in range(count):
        sandbox.run(one_question)
    sandbox.advance(60)
    sandbox.run(agent(name="asks_another")(lambda: generate("Hello.", model="other")))
    sandbox.advance(2700)
    model_server.respond = "Back."
    sandbox.advance(600)
    assert (statuses(), attempts_used()) == ({("succeeded", ""): count + 1}, 0)


def test_one_call_alone_gets_the_fallback_of_an_overloaded_model(sandbox, model_server):
    model_server.add_model(fallback=model_server.add_model("spare"))
    model_server.respond = lambda request: OVERLOADED if request.model == "default-model" else request.model
    run = sandbox.run(one_question)
    sandbox.advance(30)
    assert (run.result, attempts_used()) == ("spare-model", 0)


@pytest.mark.slow
@pytest.mark.parametrize("error", [Retry("Not this one.", after=5), AccountRefused("Not this one.")])
def test_a_tool_call_that_alone_is_turned_away_ends_by_its_own_policy(sandbox, error):
    @tool(provider="bank")
    def pay(payee: str) -> None:
        if payee == "frozen":
            raise error

    @agent
    def pays(payee: str):
        pay(payee)

    frozen = sandbox.run(pays, {"payee": "frozen"})
    sandbox.run(pays, {"payee": "other"})
    sandbox.advance(900)
    assert statuses() == {("succeeded", ""): 1, ("blocked", "retries_exhausted"): 1}
    assert "Not this one" in frozen.explanation and Provider.objects.get().state == "ok"


@pytest.mark.parametrize(
    ("provider", "headers", "seconds"),
    [
        ("anthropic", {"retry-after": 40}, 40),
        ("openai", {"retry-after": "40.5"}, 40),
        ("openai", {"retry-after-ms": 40_000}, 40),
        ("openai", "date", 3600),
    ],
)
def test_throttling_is_waited_out_by_everyone_with_no_attempt_used(sandbox, model_server, provider, headers, seconds):
    if headers == "date":
        headers = {"retry-after": format_datetime(datetime.now(UTC) + timedelta(seconds=seconds), usegmt=True)}
    model_server.add_model(provider=provider)
    model_server.script.append(Failure(**THROTTLED, headers=headers))
    model_server.respond = "Hello."
    for _ in range(2):
        sandbox.run(one_question)
    sandbox.advance(seconds / 2)
    assert (statuses(), len(model_server.requests)) == ({("waiting", "provider"): 2}, 1)

    sandbox.advance(seconds / 2 + 2)
    assert (statuses(), attempts_used()) == ({("succeeded", ""): 2}, 0)


@pytest.mark.slow
@pytest.mark.parametrize("retry_after", ["soon", "-5", "nan", "0"])
def test_throttling_with_no_usable_time_backs_off(sandbox, model_server, retry_after):
    model_server.add_model()
    model_server.respond = Failure(**THROTTLED, headers={"retry-after": retry_after})
    run = sandbox.run(one_question)
    sandbox.advance(100)
    assert (run.reason, len(model_server.requests), attempts_used()) == ("provider", 7, 0)


@pytest.mark.parametrize(
    "failure", [pytest.param(OVERLOADED, marks=pytest.mark.slow), Failure(500)], ids=["529", "500"]
)
def test_many_runs_outlast_an_outage_with_a_handful_of_probes(sandbox, model_server, failure):
    count = 60 if failure is OVERLOADED else 10
    model_server.add_model(provider="anthropic")
    model_server.respond = failure
    for _ in range(count):
        submit(one_question)
    sandbox.advance(600)

    assert statuses() == {("waiting", "provider"): count}
    assert len(model_server.requests) <= 15  # Ten probes, and those that went out before it was known to be down.
    assert attempts_used() == (0 if failure is OVERLOADED else 2)

    model_server.respond = "Back."
    sandbox.advance(600)
    assert statuses() == {("succeeded", ""): count}
    assert [event.data["state"] for event in Event.objects.filter(kind="provider.state").order_by("id")] == [
        "down",
        "ok",
    ]


def test_a_turn_goes_to_one_wait_even_when_postgresql_expects_none_and_rereads_its_subquery(sandbox):
    sql.rows("ANALYZE waypost_wait")
    for other_way in ("hashagg", "hashjoin", "mergejoin", "material", "sort"):
        sql.rows(f"SET LOCAL enable_{other_way} = off")
    run = submit(one_question)
    for number in range(20):
        waits.add(run.id, f"generate#{number}", "provider", "It is down.")
    waits.schedule(Wait.objects.filter(due_at=None), most=1)
    assert list(Wait.objects.exclude(due_at=None).values_list("key", flat=True)) == ["generate#0"]


def test_a_server_that_is_not_there_costs_nothing_and_the_fallback_stands_in(sandbox, model_server):
    model_server.respond = lambda request: request.model
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        model_server.add_model(base_url=address, output_price=10, fallback=model_server.add_model("spare"))
        run = sandbox.run(one_question)
        sandbox.advance(30)

    assert (run.result, run.report["spend"]["cost"], attempts_used()) == ("spare-model", "0.00", 0)
    assert Event.objects.filter(kind="model.fallback").count() == 1


@pytest.mark.slow
def test_a_request_that_alone_breaks_the_server_uses_its_own_attempts_and_stops_nobody(sandbox, model_server):
    model_server.add_model()
    model_server.respond = Failure(500)
    run = sandbox.run(one_question)
    sandbox.advance(600)
    assert (run.reason, len(model_server.requests), Provider.objects.get().state) == ("retries_exhausted", 5, "ok")


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_an_overflow_goes_to_a_larger_fallback_and_then_to_the_agent(sandbox, model_server, provider):
    large = model_server.add_model("large", provider, context_size=5000)
    small = model_server.add_model("small", provider, context_size=500, fallback=large)
    model_server.add_model("default", provider, context_size=1000, fallback=small)
    model_server.context_size = 10

    @agent
    def wordy():
        try:
            generate("word " * 100)
        except StepFailed as error:
            return error.error_type

    assert sandbox.run(wordy).result == "ContextOverflow"
    assert [request.model for request in model_server.requests] == ["default-model", "large-model"]


@pytest.mark.slow
def test_no_minute_holds_more_calls_than_the_rate_limit_and_none_overtakes(sandbox):
    Provider.objects.create(name="maps", max_per_minute=3)
    served = []

    @tool(read_only=True, provider="maps")
    def locate(number: int):
        served.append((number, clock.now()))

    @agent
    def locates(number: int):
        locate(number)

    runs = [(sandbox.run(locates, {"number": number}), sandbox.advance(2))[0] for number in range(8)]
    assert "limit of calls a minute (3)" in runs[3].explanation
    runs[3].cancel()
    sandbox.advance(200)

    assert [number for number, _ in served] == [0, 1, 2, 4, 5, 6, 7]
    starts = list(Charge.objects.order_by("at").values_list("at", flat=True))
    assert all(60 <= (later - earlier).total_seconds() < 90 for earlier, later in zip(starts, starts[3:], strict=False))


@pytest.mark.slow
@pytest.mark.parametrize("declared", [{"read_only": True}, {}])
def test_a_tool_is_throttled_and_suspended_like_a_model(sandbox, declared):
    errors = [Retry("Busy.", after=30)] * 7 + [AccountRefused("No credit.")]

    @tool(provider="bank", cost=1, **declared)
    def pay() -> str:
        if errors:
            raise errors.pop(0)
        return "paid"

    @agent
    def pays():
        return pay()

    run = sandbox.run(pays)
    assert (run.reason, len(errors)) == ("provider", 7)
    sandbox.advance(300)
    assert run.status == "blocked" and "No credit" in run.explanation

    health.resume("bank")
    sandbox.advance(1)
    assert (run.result, run.report["spend"]["cost"], attempts_used()) == ("paid", "1.00", 0)


def test_throttling_does_not_clear_the_doubt_about_an_earlier_attempt(sandbox):
    errors = [ConnectionResetError(), Retry(after=7200)]

    @tool(provider="bank", idempotent_for=3600)
    def pay():
        raise errors.pop(0)

    @agent
    def pays():
        pay()

    run = sandbox.run(pays)
    sandbox.advance(8000)
    assert (run.reason, errors) == ("effect_unknown", [])


@pytest.mark.slow
@pytest.mark.parametrize(("error", "state"), [(ConnectionRefusedError(), "down"), (KeyError("bug"), "ok")])
def test_network_errors_in_tools_open_the_breaker_and_bugs_do_not(sandbox, error, state):
    @tool(read_only=True, provider="maps")
    def locate():
        raise RuntimeError("A library's own error.") from error

    @agent
    def locates():
        locate()

    runs = [sandbox.run(locates) for _ in range(5)]
    sandbox.advance(600)
    assert Provider.objects.get().state == state
    assert {run.reason for run in runs} == {"provider" if state == "down" else "retries_exhausted"}
