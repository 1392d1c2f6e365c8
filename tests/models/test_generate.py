from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic_ai.messages import ModelRequest, UserPromptPart
from pydantic_ai.models import ModelRequestParameters

from tests.support.in_process import forget_local_definitions
from tests.support.model_server import Answer, Failure, calls
from waypost import Artifact, Message, StepFailed, ToolRequest, agent, generate, reports, sleep, step, tool
from waypost.runs import context
from waypost.runs.models import Charge, Event, RetryPolicy, Step
from waypost.tools.llm.calls import request

every_protocol = pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])


@dataclass
class Invoice:
    number: str
    total: Decimal


def asking(*args, **options):
    @agent
    def asks():
        return generate(*args, **options)

    return asks


def outcomes():
    return list(Charge.objects.order_by("id").values_list("outcome", flat=True))


@every_protocol
def test_a_typed_answer_is_paid_for_once_however_often_it_is_replayed(sandbox, model_server, provider):
    model_server.add_model(provider=provider, input_price=2, output_price=10)
    model_server.script.append(Answer('{"number": "A-1", "total": "12.10"}', usage=(100, 20)))

    @agent
    def reads() -> Invoice:
        invoice = generate("Read it.", output=Invoice, instructions="Be exact.", max_tokens=300)
        sleep(60)
        return invoice

    run = sandbox.run(reads)
    sandbox.advance(61)

    assert run.result == Invoice("A-1", Decimal("12.10"))
    (seen,) = model_server.requests
    assert (seen.last, seen.max_tokens) == ("Read it.", 300) and "Be exact." in seen.instructions
    (charge,) = Charge.objects.all()
    assert (charge.status, charge.cost) == ("settled", Decimal("0.0004"))
    assert charge.input_tokens + charge.output_tokens == 120
    checkpoint = reports.checkpoint_report(Step.objects.get(key="generate#0"))
    assert checkpoint["budget_left"] == {"cost": "9.9996", "tokens": None}
    assert checkpoint["versions"]["model"] == f"{provider}:default-model"


@every_protocol
def test_an_invalid_answer_is_sent_back_with_what_is_wrong(sandbox, model_server, provider):
    model_server.add_model(provider=provider)
    model_server.script += [{"response": [1, "two"]}, {"response": [1, 2]}]

    assert sandbox.run(asking("Count.", output=list[int])).result == [1, 2]
    assert "response.1: Input should be a valid integer" in model_server.requests[1].last
    assert outcomes() == ["invalid", "answered"]


def test_repairs_are_bounded_and_resume_grants_another_round(sandbox, model_server):
    model_server.add_model()
    model_server.respond = "No JSON today."

    run = sandbox.run(asking("Read it.", output=Invoice, repairs=1))
    sandbox.advance(3600)
    assert (run.reason, len(model_server.requests)) == ("retries_exhausted", 2)
    assert "Invalid JSON" in run.explanation

    model_server.respond = '```json\n{"number": "A-1", "total": 3}\n```'
    run.resume()
    assert run.result == Invoice(number="A-1", total=3)
    assert len(model_server.requests[-1].messages) == 1


def test_an_answer_that_waits_for_its_repair_is_not_bought_again(sandbox, model_server):
    model_server.add_model()
    model_server.script += ["three", Failure(429, headers={"retry-after": 30}), {"response": 3}]

    run = sandbox.run(asking("Count.", output=int))
    sandbox.advance(31)

    assert run.result == 3
    assert [turn.text for turn in model_server.requests[2].messages[:2]] == ["Count.", "three"]


@pytest.mark.slow
def test_an_answer_that_never_passes_verify_blocks_or_goes_to_the_fallback(sandbox, model_server):
    model_server.add_model()
    model_server.respond = {"response": 41}

    @step
    def by_hand(prompt: str) -> int:
        return len(prompt)

    run = sandbox.run(asking("Add up.", output=int, verify=lambda total: total == 7))
    assert (run.reason, len(model_server.requests)) == ("verification", 3)
    for fallback in (by_hand, lambda prompt: len(prompt)):
        assert (
            sandbox.run(asking("Add up.", output=int, verify=lambda total: total == 7, fallback=fallback)).result == 7
        )


@every_protocol
def test_a_conversation_with_tools_goes_there_and_back(sandbox, model_server, provider):
    model_server.add_model(provider=provider)
    model_server.script += [Answer("Looking.", [("crm_find", {"name": "a"})] * 2, thinking="Hmm."), "Found both."]

    @tool(read_only=True, name="crm.find")
    def find(name: str) -> str:
        """Finds a customer."""
        return name.upper()

    @agent
    def converses():
        history = [Message("user", "Find them.")]
        history.append(asked := generate(history=history, tools=[find]))
        sleep(1)
        history += [Message("tool", find(**call.arguments), call_id=call.id) for call in asked.calls]
        return [call.name for call in asked.calls], generate(history=history, tools=[find]).text

    run = sandbox.run(converses)
    sandbox.advance(2)

    assert run.result == (["crm.find", "crm.find"], "Found both.")
    again = model_server.requests[1]
    assert [turn.role for turn in again.messages] == ["user", "assistant", "tool", "tool"]
    assert again.messages[1].attachments == ["thinking"] * (provider == "anthropic")
    assert b"Find them" not in bytes(Step.objects.get(key="generate#1").inputs)


@every_protocol
def test_a_cut_off_tool_call_never_reaches_the_agent(sandbox, model_server, provider):
    model_server.add_model(provider=provider)
    model_server.script += [
        Answer(calls=[("refund", {"amount": 1})], finish="length"),
        calls(("refund", {"amount": 100})),
    ]

    @tool
    def refund(amount: int): ...

    answer = sandbox.run(asking("Refund it.", tools=[refund])).result

    assert [call.arguments for call in answer.calls] == [{"amount": 100}]
    assert "cut off" in model_server.requests[1].last
    assert outcomes() == ["cut_off", "answered"]


@pytest.mark.parametrize("written", ['{"amount": ', "[1]", '{"amount": NaN}'])
def test_arguments_that_are_no_json_object_are_kept_as_text_and_can_be_answered(sandbox, model_server, written):
    model_server.add_model()
    model_server.script += [calls(("refund", written)), "Sorry."]

    @tool
    def refund(amount: int): ...

    @agent
    def converses():
        asked = generate("Refund it.", tools=[refund])
        (call,) = asked.calls
        generate(history=[Message("user", "Refund it."), asked, Message("tool", "Bad JSON.", call_id=call.id)])
        return call.invalid, call.arguments

    assert sandbox.run(converses).result == (True, {"INVALID_JSON": written})


@pytest.mark.parametrize(
    ("provider", "kinds"),
    [
        ("openai", ["file", "image_url"]),
        ("openai-responses", ["input_file", "input_image"]),
        ("anthropic", ["document", "image"]),
    ],
)
def test_artifacts_go_as_documents_images_and_text(sandbox, model_server, provider, kinds):
    model_server.add_model(provider=provider)
    model_server.respond = "Read."
    files = {"a.pdf": b"%PDF-1.4 /Type /Page", "b.png": b"\x89PNG", "c.csv": "total,12 €".encode()}
    artifacts = [Artifact.create(data, name=name) for name, data in files.items()]

    assert sandbox.run(asking(["Read \ud800 these.", *artifacts])).result == "Read."
    (turn,) = model_server.requests[0].messages
    assert turn.attachments == kinds and "total,12 €" in turn.text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"prompt": " "}, "needs a prompt"),
        ({"prompt": 5}, "is text, an Artifact"),
        ({"model": "openai:gpt-5"}, "name of its entry"),
        ({"max_tokens": 0}, "max_tokens="),
        ({"repairs": -1}, "repairs="),
        ({"output": object()}, "JSON Schema"),
        ({"tools": [print]}, "declared with @tool"),
        ({"history": [Message("tool", "x", call_id="1")]}, "no open call"),
        ({"history": [Message("assistant", calls=[ToolRequest("1", "f")])]}, "is not followed by"),
    ],
)
def test_a_mistake_in_the_call_blocks_with_its_cause_and_sends_nothing(sandbox, model_server, options, complaint):
    model_server.add_model()
    run = sandbox.run(asking(**{"prompt": "Hello."} | options))
    assert run.reason == "error" and complaint in run.explanation
    assert not Charge.objects.exists()


def test_a_swapped_model_and_new_instructions_are_recorded_and_do_not_block(sandbox, model_server):
    def deploy(instructions):
        forget_local_definitions()

        @agent
        def thrice():
            before = [generate(f"Question {number}", instructions=instructions) for number in range(2)]
            sleep(60)
            sleep(60)
            return [*before, generate("Last", instructions=instructions)]

        return thrice

    model_server.add_model(model_id="old")
    model_server.respond = lambda request: request.model
    run = sandbox.run(deploy("Be brief."))
    model_server.add_model(provider="anthropic", model_id="new")
    deploy("Be thorough.")
    sandbox.advance(121)

    assert run.result == ["old", "old", "new"]
    changes = [event.data for event in Event.objects.filter(kind="version.changed").order_by("id")]
    assert [change["what"] for change in changes] == ["instructions", "model"]
    assert changes[1]["detail"] == "The model default changed from openai:old to anthropic:new."


def test_a_withheld_answer_and_a_spent_policy_that_raises_reach_the_agent(sandbox, model_server):
    RetryPolicy.objects.create(name="raising", when_exhausted="raise")
    model_server.add_model()
    model_server.script += [Answer("I cannot", finish="content_filter"), "", Failure(400, "Unknown parameter.")]

    @agent
    def persists():
        failures = []
        for _ in range(3):
            try:
                generate("Hello.", retry="raising", repairs=0)
            except StepFailed as error:
                failures.append(error.error_type)
        return failures

    assert sandbox.run(persists).result == ["ContentFiltered", "InvalidOutput", "RequestRejected"]


def test_a_request_in_pydantic_ais_terms_is_journaled_and_repaired_if_cut_off(sandbox, model_server):
    model_server.add_model()
    model_server.script += [Answer("Well", [("refund", {})], finish="length"), "No."]

    @agent
    def requests():
        messages = [ModelRequest([UserPromptPart("Hello.")])]
        response = request(context.scope("a test"), messages, ModelRequestParameters(), {"max_tokens": 9})
        sleep(1)
        return response.text, response.finish_reason, response.tool_calls

    run = sandbox.run(requests)
    sandbox.advance(2)
    assert run.result == ("No.", "stop", [])
    assert [seen.max_tokens for seen in model_server.requests] == [9, 9]
