import socket
from collections import Counter
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from tests.agents.spending import one_question
from tests.support.model_server import Failure
from waypost import AccountRefused, Retry, StepFailed, agent, generate, submit, tool
from waypost.runs.database import clock, sql
from waypost.runs.models import Charge, Event, Run, Step, Wait
from waypost.runs.state import waits
from waypost.tools.models import Provider
from waypost.tools.providers import health

OVERLOADED = Failure(529, "Overloaded", "overloaded_error")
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
        ("anthropic", Failure(429, "Monthly cap.", "rate_limit_error")),
    ],
)
def test_an_empty_account_or_a_bad_key_parks_all_runs_for_an_operator(
    sandbox, model_server, monkeypatch, provider, failure
):
    monkeypatch.setenv("TEST_MODEL_KEY", "sk-for-tests-only")
    model_server.add_model(provider=provider, api_key_env="TEST_MODEL_KEY", output_price=10)
    model_server.respond = failure
    runs = [sandbox.run(one_question) for _ in range(3)]
    sandbox.advance(86400)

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


@pytest.mark.parametrize("retry_after", ["soon", "-5", "nan", "0"])
def test_throttling_with_no_usable_time_backs_off(sandbox, model_server, retry_after):
    model_server.add_model()
    model_server.respond = Failure(**THROTTLED, headers={"retry-after": retry_after})
    run = sandbox.run(one_question)
    sandbox.advance(100)
    assert (run.reason, len(model_server.requests), attempts_used()) == ("provider", 7, 0)


@pytest.mark.parametrize("failure", [OVERLOADED, Failure(500)], ids=["529", "500"])
def test_many_runs_outlast_an_outage_with_a_handful_of_probes(sandbox, model_server, failure):
    count = 200 if failure is OVERLOADED else 10
    model_server.add_model(provider="anthropic")
    model_server.respond = failure
    for _ in range(count):
        submit(one_question)
    sandbox.advance(600)

    assert statuses() == {("waiting", "provider"): count}
    assert len(model_server.requests) <= 12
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
