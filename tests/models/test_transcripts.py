import io
import json
import os
import re
import time
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, ModelRetry

from tests.support.model_server import Answer, Failure, calls
from waypost import Message, agent, call_tool, generate, pruning, sleep, tool
from waypost.pydantic_ai import WaypostDurability
from waypost.runs.database import clock, prepared, sql
from waypost.runs.masking import MASK
from waypost.runs.models import Charge, Run
from waypost.tools.llm import client, transcribing, transcripts, wire
from waypost.tools.models import Passage, Transcript


class Total(BaseModel):
    total: int


@pytest.fixture
def model(sandbox, model_server):
    model_server.add_model(input_price=2, output_price=10)
    return model_server


def command(*words):
    call_command(*words, stdout=(said := io.StringIO()))
    return said.getvalue()


def transcript(run, key="generate#0"):
    return json.loads(command("show", str(run.id), "--step", key, "--json"))["transcript"]


def said(shown):
    return [(message["role"], message["text"]) for message in shown["messages"]]


def test_show_gives_what_the_model_saw_with_its_repairs_and_what_they_took(sandbox, model):
    model.script += [Failure(500), Answer("twelve", usage=(100, 10)), Answer('{"total": 12}', usage=(200, 20))]

    @agent
    def adds():
        return generate("Add \x00 it \ud800.", instructions="Be exact.", output=Total).total

    run = sandbox.run(adds)
    first = transcript(run)
    assert (first["reply"], first["outcome"], said(first)) == (None, "outage", [("user", "Add \x00 it \ufffd.")])
    sandbox.advance(60)

    shown = transcript(run)
    assert said(shown) == [*said(first), ("assistant", "twelve"), ("user", model.requests[-1].last)]
    assert (shown["instructions"], shown["tools"], shown["output_schema"]["title"]) == ("Be exact.", [], "Total")
    assert shown["reply"] == {"role": "assistant", "text": '{"total": 12}'}
    ((refused, problem),) = [(one["reply"]["text"], one["problem"]) for one in shown["repairs"]]
    assert (refused, "does not fit its schema" in problem) == ("twelve", True)
    assert [shown[name] for name in ("requests", "input_tokens", "output_tokens", "cost")] == [3, 300, 30, "0.0009"]


@pytest.mark.slow
def test_an_adapters_requests_are_kept_too(sandbox, model_server):
    model_server.add_model(provider="anthropic")
    model_server.script += [Answer(calls=[("look", {"n": 0})], thinking="Hm."), calls(("look", {"n": 1})), "Done."]
    own = Agent(name="own", instructions="Look.", capabilities=[WaypostDurability()])

    @own.tool_plain
    def look(n: int) -> dict:
        """Looks."""
        if not n:
            raise ModelRetry("Not zero.")
        return {"found": n}

    @agent
    def runs_it():
        return own.run_sync(["What is this?", BinaryContent(b"picture", media_type="image/png")]).output

    run = sandbox.run(runs_it)
    assert transcript(run, "own.request#0")["thinking"] == "Hm."
    shown = transcript(run, "own.request#2")
    assert [role for role, _ in said(shown)] == ["user", "thinking", "assistant", "tool", "assistant", "tool"]
    asked, _, first, retry, _, result = shown["messages"]
    assert asked["text"].startswith("What is this?\n\n[image/png, 7 bytes, SHA-256 ")
    assert first["calls"] == [{"id": retry["call_id"], "name": "look", "arguments": {"n": 0}}]
    assert ("Not zero." in retry["text"], result["name"], result["text"]) == (True, "look", '{"found":1}')
    assert (shown["instructions"], shown["tools"][0]["description"]) == ("Look.", "Looks.")
    assert Passage.objects.filter(body__contains='"arguments": {"n": 0}').count() == 1


def test_secrets_are_masked_by_value_by_position_and_from_the_environment(sandbox, model, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "hush-environment")
    model.script += [
        calls(("pay", {"card": "hush-card-4242", "pin": "hush"}), ("pay", '{"pin": "hush'), text="ok"),
        "Paid.",
    ]

    @tool(secret=["card", "pin"])
    def pay(card: str, pin: str = "hush-default") -> str:
        return f"paid with {card}"

    @agent
    def pays():
        history = [Message("user", "Pay with hush-card-4242.")]
        options = {"tools": [pay], "instructions": f"The key is\n{os.environ['SHOP_API_KEY']}."}
        first = generate(history=history, **options)
        results = [
            Message("tool", "no" if one.invalid else call_tool(pay, one.arguments), call_id=one.id)
            for one in first.calls
        ]
        return generate(history=[*history, first, *results], **options).text

    run = sandbox.run(pays)
    shown = transcript(run, "generate#1")
    assert "hush" not in json.dumps(shown)
    assert "hush" not in command("show", run.id, "--step", "generate#0")
    assert (shown["instructions"], said(shown)[0][1]) == (f"The key is\n{MASK}.", f"Pay with {MASK}.")
    assert shown["messages"][1]["calls"][0]["arguments"] == {"card": MASK, "pin": MASK}
    assert "hush-environment" in model.requests[-1].text
    assert not re.search("[0-9a-f]{32}", command("show", run.id, "--step", "generate#1"))


def test_a_repair_quotes_no_secret_argument(sandbox, model):
    model.script += [calls(("pay", {"pin": "hush"})), "No."]

    @tool(secret=["pin"])
    def pay(pin: str) -> None: ...

    @agent
    def pays():
        return generate("Pay.", tools=[pay], verify=lambda answer: not answer.calls).text

    shown = transcript(sandbox.run(pays))
    assert ("hush" in model.requests[-1].text, "hush" in json.dumps(shown), len(shown["repairs"])) == (True, False, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("off", "kept"), [("default", []), ("spare", ["default", "default", "default"])])
def test_a_model_that_keeps_none_passes_that_on_to_its_fallback(sandbox, model, off, kept):
    model.add_model(fallback=model.add_model("spare"))
    with pytest.raises(CommandError, match="on or off"):
        command("models", off, "transcripts=never")
    assert f"{off} keeps no transcripts" in command("models", off, "transcripts=Off")
    model.script += [*[Failure(503)] * 3, "From the spare."]

    @agent
    def asks():
        return generate("Private.")

    run = sandbox.run(asks)
    sandbox.advance(600)
    assert (run.result, Charge.objects.latest("id").name) == ("From the spare.", "spare")
    assert [one.charge.name for one in Transcript.objects.all()] == kept
    assert Passage.objects.count() == bool(kept)


def chatting(turns, shape=lambda history: history, rest_at=None):
    @agent
    def chats():
        history = []
        for turn in range(turns):
            history.append(Message("user", f"question {turn} " + "q" * 200 if turn % 2 else "Go on."))
            history.append(generate(history=shape(history), output=Message, instructions="Chat. " * 50))
            if turn == rest_at:
                sleep(60)
        return [message.text for message in history]

    return chats


@pytest.mark.slow
def test_deleting_them_changes_no_run_and_a_copy_outlasts_a_pruned_one(sandbox, model):
    model.respond = lambda request: f"answer {request.number}"
    run = sandbox.run(chatting(24, rest_at=20))
    Passage.objects.all().delete()
    assert {text for _, text in said(transcript(run, "generate#20"))} == {transcripts.GONE["text"]}
    Transcript.objects.all().delete()
    assert transcript(run) is None
    sandbox.advance(61)
    assert (run.result[1::2], len(model.requests)) == ([f"answer {n}" for n in range(1, 25)], 24)
    whole = transcript(run, "generate#22")
    assert [text for _, text in said(whole)] == run.result[:45]

    other = sandbox.run(chatting(1, rest_at=0))
    transcripts.copy(run.id, other.id, ["generate#22"])
    assert sum(removed["runs"] for removed in pruning.prune_runs(clock.now())) == 1
    assert {str(row.run_id) for rows in (Passage, Transcript) for row in rows.objects.all()} == {other.id}
    assert transcripts.report(other.id, "generate#22") == whole
    assert not Passage.objects.filter(body__contains="answer 24").exists()


def test_prune_can_remove_the_transcripts_of_ended_runs_sooner(sandbox, model):
    model.respond = "Hello."
    ended = sandbox.run(chatting(1))
    sandbox.advance(2 * 86400)
    recent, waiting = sandbox.run(chatting(1)), sandbox.run(chatting(1, rest_at=0))
    for flags in (["--dry-run"], []):
        assert transcript(ended)["reply"]["text"] == "Hello."
        assert "transcripts of 1 runs" in command("prune", "--transcripts-older-than=1", *flags)
    assert (transcript(ended), ended.result) == (None, ["Go on.", "Hello."])
    assert {str(row.run_id) for row in Passage.objects.all()} == {recent.id, waiting.id}


SHAPES = {
    "growing": lambda history: history,
    "with a changing start": lambda history: [Message("user", f"It is turn {len(history)}."), *history],
    "the later half": lambda history: history[len(history) // 4 * 2 :],
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_turns_take_about_ten_times_the_storage(sandbox, shape):
    """Without the engine and a model, which take far longer. WAYPOST_TEST_TURNS=200 with -s gives the docs' figures."""

    @agent
    def idle(): ...

    given = """WITH fence AS (SELECT %(run)s::uuid AS id),
    charge AS (SELECT id AS run_id, 'generate' AS step_key, %(charge)s::bigint AS id FROM fence)"""

    def measure(turns):
        run = Run.objects.get(id=sandbox.run(idle).id)
        session = SimpleNamespace(run=run, memo={})
        step = SimpleNamespace(session=session, key="generate", journal=SimpleNamespace(read=lambda query: query()))
        keeps, history, seconds = SimpleNamespace(row=SimpleNamespace(transcripts=True)), [], []
        for turn in range(turns):
            history.append(Message("user", f"question {turn} " + "q" * 200 if turn % 2 else "Go on."))
            reply = Message("assistant", f"answer {turn} " + "a" * 400)
            *messages, response = wire.to_wire([*(sent := SHAPES[shape](history)), reply], [])
            started = time.process_time()
            transcriber = transcribing.Transcriber(step, client.Request(messages), keeps)
            whose = {"run": run.id, "charge": turn}
            prepared.rows(f"{given}, {transcribing.ASKED} SELECT", whose | transcriber.asked(keeps))
            transcriber.committed()
            prepared.rows(f"{given}, {transcribing.REPLIED} SELECT", whose | transcriber.replied(response))
            transcriber.committed()
            seconds.append(time.process_time() - started)
            texts, history = [one.text for one in sent], [*history, reply]
        last = transcripts.of(run.id).last()
        bodies = transcripts.bodies(run.id, digests := transcripts.unfolding(run.id, [last])(last))
        assert [bodies[digest]["text"] for digest in digests] == texts
        assert run.passages.filter(body__contains="answer 5 ").count() == 1
        sizes = (
            f"SELECT sum(pg_column_size(one.*)) FROM waypost_{name} one WHERE run_id = %s"
            for name in ("passage", "transcript")
        )
        stored = sum(sql.rows(size, [run.id])[0][0] for size in sizes)
        print(f"\n{shape}, {turns} turns: {stored:,} bytes, and {sum(seconds[-10:]) * 100:.2f} ms of CPU at the end")
        return stored

    turns = int(os.environ.get("WAYPOST_TEST_TURNS", 20))
    assert 9 < measure(10 * turns) / measure(turns) < 15
