"""Replies that look like answers and are not."""

from decimal import Decimal

import pytest

from tests.agents.spending import one_question
from tests.own_agent.clerks import clerk, running
from tests.support.model_server import Answer, Failure, Raw
from waypost import Message, ToolRequest, ToolSpec, agent, generate
from waypost.runs.models import Charge

REFUND = ToolSpec("refund", "", {"type": "object"})
BROKEN_OFF = [
    ("openai", {"finish": "error"}),
    ("openai-compatible", {"finish": "insufficient_system_resource"}),
    ("vllm", {"finish": "abort"}),
    ("openai-responses", {"fields": {"status": "incomplete"}}),
    ("openai-responses", {"fields": {"status": "cancelled"}}),
    ("anthropic", {"fields": {"stop_reason": "pause_turn"}}),
]


def outcomes():
    return list(Charge.objects.order_by("id").values_list("outcome", flat=True))


@pytest.mark.parametrize(("provider", "ending"), BROKEN_OFF)
def test_an_answer_that_broke_off_is_paid_for_and_asked_for_again(
    sandbox, long_backoff, model_server, provider, ending
):
    model_server.add_model(provider=provider, output_price=1000)
    model_server.script += [Answer("Refund 1", [("refund", {"amount": 1})], usage=(5, 2), **ending), "Refund 100."]

    @agent
    def asks():
        return generate("Decide.", tools=[REFUND], max_tokens=9)

    run = sandbox.run(asks)
    assert run.reason == "retry" and "broke off" in run.explanation
    sandbox.advance(100)
    assert (run.result, len(model_server.requests[1].messages)) == (Message("assistant", "Refund 100."), 1)
    assert Charge.objects.get(outcome="cut_off").cost == Decimal("0.002")


@pytest.mark.parametrize("finish", ["error", "length", "content_filter"])
@pytest.mark.parametrize("requested", [[], [("refund", {})]], ids=["text", "call"])
def test_a_pydantic_ai_agent_gets_no_part_of_an_answer(sandbox, model_server, finish, requested):
    refunded = []

    def refund() -> None:
        refunded.append(1)

    model_server.add_model()
    model_server.respond = Answer("Refund 1", requested, finish)
    run = sandbox.run(running(clerk(refund)))
    sandbox.advance(60)
    assert (run.status, refunded) == ("blocked", [])


@pytest.mark.parametrize("finish", [None, "", "eos", "STOP", "end_turn"])
def test_servers_that_end_an_answer_in_their_own_way_work(sandbox, model_server, finish):
    model_server.add_model(provider="openai-compatible")
    model_server.respond = Answer("Hello.", finish=finish)
    assert sandbox.run(one_question).result == "Hello."


@pytest.mark.parametrize(
    ("provider", "body", "outcome", "cost"),
    [
        ("openai", {"error": {"code": 429, "message": "Its words"}}, "throttled", 0),
        ("openai", {"error": "Its words"}, "outage", 0),
        ("openai", {"error": {"code": 403, "message": "Its words"}}, "failed", 0),
        ("openai", {"error": {"code": "context_length_exceeded", "message": "Its words"}}, "overflow", 0),
        ("openai-responses", {"error": {"code": "rate_limit_exceeded", "message": "Its words"}}, "throttled", 0),
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Its words"}}, "outage", 0),
        (
            "openai-compatible",
            {
                "choices": [{"message": {"content": "Refund 1"}, "error": {"code": 502, "message": "Its words"}}],
                "usage": {"prompt_tokens": 5, "completion_tokens": 2},
            },
            "failed",
            Decimal("0.002"),
        ),
    ],
)
def test_an_error_inside_a_200_is_that_error(sandbox, model_server, provider, body, outcome, cost):
    model_server.add_model(provider=provider, output_price=1000)
    model_server.respond = Raw(body)
    run = sandbox.run(one_question)
    first = Charge.objects.earliest("id")
    assert (first.outcome, first.cost) == (outcome, cost) and "Its words" in run.explanation


GEMINI = "The input token count (1200293) exceeds the maximum number of tokens allowed (1048576)."


@pytest.mark.parametrize(
    ("provider", "reply"),
    [
        ("anthropic", Failure(400, "input length and `max_tokens` exceed context limit: 199759 + 8192 > 200000")),
        ("openai-compatible", Failure(400, "prompt is too long: 210000 tokens > 200000 maximum")),
        ("openai-compatible", Raw([{"error": {"code": 400, "message": GEMINI, "status": "INVALID_ARGUMENT"}}], 400)),
        ("openai-compatible", Raw({"error": {"message": "Provider returned error", "metadata": {"raw": GEMINI}}}, 400)),
        ("openai-compatible", Failure(400, "Too much.", "exceed_context_size_error")),
    ],
)
def test_each_providers_wording_of_an_overflow_is_one(sandbox, model_server, provider, reply):
    model_server.add_model(provider=provider)
    model_server.respond = reply
    assert "too long for the model" in sandbox.run(one_question).explanation and outcomes() == ["overflow"]


@pytest.mark.slow
def test_the_answer_to_a_prompt_that_the_server_cut_is_not_used(sandbox, model_server):
    large = model_server.add_model("large", "ollama", context_size=200_000)
    model_server.add_model(provider="ollama", input_price=1, fallback=large)
    model_server.respond = lambda request: Answer(
        request.model, usage=(2050, 5) if "default" in request.model else None
    )

    run = sandbox.run(one_question, {"prompt": "The customer was charged twice for one order. " * 500})
    assert (run.result, run.report["spend"]["cost"], outcomes()) == ("large-model", "0.00205", ["overflow", "answered"])
    assert "cut the prompt to 2,050 tokens" in run.report["charges"][0]["detail"]
    for dense in (" " * 50_000 + "x", "-" * 50_000, "internationalization " * 2000):
        assert sandbox.run(one_question, {"prompt": dense}).result == "default-model"


def same_id(request):
    call = {"id": "call_0", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    message = {"role": "assistant", "content": None, "tool_calls": [call, call]}
    return Answer(fields={"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]})


def test_calls_keep_ids_of_their_own_across_turns(sandbox, model_server):
    model_server.add_model()
    model_server.respond = same_id

    @agent
    def converses():
        earlier = [Message("assistant", calls=[ToolRequest("call_0", "refund")]), Message("tool", call_id="call_0")]
        history, ids = [Message("user", "Go."), *earlier, *earlier], ["call_0"]
        for _ in range(2):
            answer = generate(history=history, tools=[REFUND])
            history += [answer, *(Message("tool", call.id, call_id=call.id) for call in answer.calls)]
            ids += [call.id for call in answer.calls]
        return ids

    assert len(set(sandbox.run(converses).result)) == 5
    assert all(turn.text == turn.call_id for turn in model_server.requests[1].messages[-2:])


def test_a_pydantic_ai_agent_makes_each_of_the_calls_that_share_an_id(sandbox, model_server):
    def refund() -> None: ...

    model_server.add_model()
    model_server.script += [same_id, same_id, "Done."]
    run = sandbox.run(running(clerk(refund)))
    assert (run.result, len(run.effects)) == ("Done.", 4)
