"""Whatever can be billed is reserved and charged, or refused."""

import io
import struct
import zlib
from decimal import Decimal

import pytest
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.messages import ModelRequest, ModelResponse, NativeToolCallPart, NativeToolReturnPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import AdvisorTool, CodeExecutionTool, FileSearchTool, WebSearchTool
from pydantic_ai.usage import RequestUsage
from pypdf import PdfWriter

from tests.own_agent.clerks import clerk, running
from tests.support.model_server import Answer, Failure
from waypost import Artifact, agent, generate
from waypost.runs.models import Charge
from waypost.tools.llm import pricing
from waypost.tools.llm.catalog import Entry
from waypost.tools.llm.client import Request
from waypost.tools.models import LanguageModel

PUBLISHED = {"input_price": None, "output_price": None, "context_size": None}
GPT, OPUS = {"provider": "openai-chat", "model_id": "gpt-5"}, {"provider": "anthropic", "model_id": "claude-opus-5-5"}


def anthropic_usage(**more):
    return {"usage": {"input_tokens": 100, "output_tokens": 1000, **more}}


@pytest.mark.parametrize(
    ("model", "settings", "fields", "factor"),
    [
        (GPT, {"service_tier": "priority"}, {"service_tier": "priority"}, "2"),
        (GPT, {"extra_body": {"service_tier": "priority"}}, {}, "2"),
        (GPT, {}, {"service_tier": "priority"}, "2"),
        (GPT, {"openai_service_tier": "priority"}, {"service_tier": "default"}, "1"),
        (GPT, {"service_tier": "flex"}, {"service_tier": "flex"}, "0.5"),
        (OPUS, {"anthropic_speed": "fast"}, anthropic_usage(speed="fast"), "2"),
        (OPUS, {"anthropic_inference_geo": "us"}, anthropic_usage(inference_geo="us"), "1.1"),
    ],
)
def test_a_dearer_service_is_reserved_and_charged(sandbox, model_server, model, settings, fields, factor):
    row = model_server.add_model(**model, **PUBLISHED)
    model_server.respond = Answer("Hi.", usage=(100, 1000), fields=fields)
    assert sandbox.run(running(clerk(model_settings={"max_tokens": 1000, **settings}))).result == "Hi."
    charge, usual = Charge.objects.get(), Entry.of(row).cost(RequestUsage(input_tokens=100, output_tokens=1000))
    assert charge.cost == usual * Decimal(factor) <= charge.cost_reserved


@pytest.mark.parametrize(
    ("model", "options", "named"),
    [
        (OPUS, {"capabilities": [NativeTool(AdvisorTool(model="claude-opus-5-5"))]}, "AdvisorTool"),
        (OPUS, {"capabilities": [NativeTool(CodeExecutionTool())]}, "CodeExecutionTool"),
        (GPT, {"model_settings": {"openai_service_tier": "scale"}}, "service_tier=scale"),
        (GPT, {"model_settings": {"extra_body": {"n": 8}}}, "n in extra_body"),
        (GPT, {"model_settings": {"extra_body": {"model": "gpt-5-pro"}}}, "model in extra_body"),
        (GPT | {"input_price": 1, "output_price": 1}, {"model_settings": {"service_tier": "priority"}}, "=priority"),
        (OPUS | {"input_price": 1, "output_price": 1}, {"capabilities": [NativeTool(WebSearchTool())]}, "WebSearch"),
    ],
)
def test_what_has_no_known_price_is_not_sent(sandbox, model_server, model, options, named):
    model_server.add_model(**PUBLISHED | model)
    run = sandbox.run(running(clerk(**options)))
    assert (run.reason, model_server.requests) == ("error", []) and named in run.explanation


def test_an_agents_settings_do_not_switch_the_clients_own_retries_on(sandbox, model_server):
    model_server.add_model()
    model_server.respond = Failure(500, headers={"retry-after-ms": 1})
    sandbox.run(running(clerk(model_settings={"max_retries": 3})))
    assert len(model_server.requests) == Charge.objects.count()


def worst_case(model, *tools, **settings):
    request = Request(
        [ModelRequest.user_text_prompt("Hi.")], ModelRequestParameters(native_tools=list(tools)), settings
    )
    return pricing.worst_case(Entry.of(LanguageModel(name="default", **model)), request, 100)


def test_searches_are_limited_reserved_and_charged():
    few, usual = worst_case(OPUS, WebSearchTool(max_uses=3)), worst_case(OPUS, WebSearchTool())
    assert (usual.request.parameters.native_tools[0].max_uses, usual.cost - few.cost) == (20, Decimal("0.17"))

    case = worst_case(GPT, WebSearchTool(), FileSearchTool(file_store_ids=["store"]))
    assert case.request.extra_body == {"max_tool_calls": 20}
    parts = [NativeToolCallPart("file_search", {}, "1"), NativeToolReturnPart("file_search", "", "1")]
    response = ModelResponse(parts, usage=RequestUsage(input_tokens=800, web_searches=2))
    assert pricing.spent(case, response)["cost"] == Decimal("0.001") + Decimal("0.02") + Decimal("0.0025")


def test_a_full_context_is_not_reserved_at_the_price_of_a_longer_one():
    """Input costs $3.75 a million with a write to the cache and output $15, and more beyond 200,000 tokens."""
    case = worst_case({"provider": "anthropic", "model_id": "claude-sonnet-4-5"}, WebSearchTool(max_uses=1))
    assert (case.tokens, case.cost) == (200_100, Decimal("0.75") + Decimal("0.0015") + Decimal("0.01"))


def test_a_conversation_that_the_provider_keeps_reserves_the_whole_context():
    assert worst_case(GPT, openai_previous_response_id="resp_1").tokens == 400_100
    assert worst_case(GPT, openai_previous_response_id="auto").tokens < 1000


def with_object_stream():
    """One page, with every dictionary inside a compressed stream, as most programs now write them."""
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"<</Type/Pages/Kids[3 0 R]/Count 1>>", b"<</Type/Page/Parent 2 0 R>>"]
    index = b"".join(b"%d %d " % (place + 1, len(b"".join(objects[:place]))) for place in range(3))
    packed, head = zlib.compress(index + b"".join(objects)), b"%PDF-1.5\n"
    stream = b"4 0 obj\n<</Type/ObjStm/N 3/First %d/Filter/FlateDecode/Length %d>>\n" % (len(index), len(packed))
    pdf = head + stream + b"stream\n" + packed + b"\nendstream\nendobj\n"
    rows = [(0, 0, 255), (2, 4, 0), (2, 4, 1), (2, 4, 2), (1, len(head), 0), (1, len(pdf), 0)]
    table = b"".join(struct.pack(">BHB", *row) for row in rows)
    xref = b"5 0 obj\n<</Type/XRef/Size 6/W[1 2 1]/Root 1 0 R/Length %d>>\nstream\n" % len(table)
    return pdf + xref + table + b"\nendstream\nendobj\nstartxref\n%d\n%%%%EOF\n" % len(pdf)


def blank_pages(count):
    writer = PdfWriter()
    for _ in range(count):
        writer.add_blank_page(100, 100)
    writer.write(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("pdf", "tokens"),
    [(with_object_stream(), 15_000), (blank_pages(3), 45_000), (b"%PDF-1.4 /Type /Page", 100_000)],
    ids=["object stream", "plain", "damaged"],
)
def test_a_pdf_reserves_by_its_pages(sandbox, model_server, pdf, tokens):
    model_server.add_model()
    model_server.respond = "Read."
    file = Artifact.create(pdf, name="invoice.pdf")
    sandbox.run(agent(name="reads")(lambda: generate(file, max_tokens=1)))
    assert 0 < Charge.objects.get().tokens_reserved - tokens < 200
