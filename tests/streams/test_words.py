import itertools
import random
import threading

import pytest

from tests.streams.conftest import said, shown
from tests.support import model_protocols
from tests.support.model_server import Answer, Raw
from waypost import Signal, agent, aio, each, generate, stream, tool, wait_for
from waypost.patterns import conversation, plan_and_execute, specialist, supervise, tool_loop
from waypost.runs.control import operating
from waypost.runs.engine import faults
from waypost.runs.engine.interrupts import JournalError
from waypost.runs.masking import MASK, Mask
from waypost.runs.models import Charge, RetryPolicy, Run
from waypost.runs.worker import recovery
from waypost.tools.llm import transcripts
from waypost.tools.llm.words import Words

TEXT = "The parcel left Lyon on Monday.\n\nIt is due é\x00 tomorrow."
KEY = "sk-live-0123456789"


@pytest.fixture(params=["openai", "openai-responses", "anthropic"])
def model(request, sandbox, model_server):
    model_server.add_model(provider=request.param, input_price=1, output_price=5)
    return model_server


@pytest.fixture
def until_relayed(monkeypatch):
    """Has a server send that many events and wait until some words are in the log, before it goes on with `rest`."""
    relayed, say = threading.Semaphore(0), Words.say
    monkeypatch.setattr(Words, "say", lambda words, text: (say(words, text), text and relayed.release()))

    def pacing(rest):
        def pace(events):
            yield from itertools.islice(events, 3)
            assert relayed.acquire(timeout=60)
            yield from rest(events)

        return pace

    return pacing


@agent
def answering(stream: bool = True):
    return generate("Where is it?", stream=stream, max_tokens=1000)


def charges(run):
    return list(Charge.objects.filter(run=run.id).order_by("id").values_list("outcome", "cost", "output_tokens"))


def kinds(run):
    return [kind for kind, _ in itertools.groupby(kind for kind, *_ in said(run))]


def test_words_come_while_they_are_written_and_all_else_is_as_for_a_plain_call(sandbox, model, until_relayed):
    model.script += [TEXT, Answer(TEXT, pace=until_relayed(iter))]
    plain, streamed = (sandbox.run(answering, {"stream": stream}) for stream in (False, True))

    assert (kinds(plain), kinds(streamed)) == (["end"], ["text", "done", "end"])
    assert len(said(streamed)) > 3 and shown(streamed) == {"generate#0": TEXT}
    assert streamed.result == plain.result and charges(streamed) == charges(plain)
    first, second = (transcripts.report(run.id, "generate#0") for run in (plain, streamed))
    assert first["reply"] and first == second


def each_chunk(answer, change):
    answer.pace = lambda events: (change(one) if isinstance(one, dict) else one for one in events)
    return answer


def with_no_finish_reason(answer):
    return each_chunk(answer, lambda one: one | {"choices": [c | {"finish_reason": None} for c in one["choices"]]})


def with_totals_so_far(answer):
    return each_chunk(answer, lambda one: one | {"usage": one["usage"] or {"prompt_tokens": 9, "completion_tokens": 1}})


def in_one_piece(answer):
    return lambda request: Raw(model_protocols.write(request, answer))


@pytest.mark.parametrize("habit", [with_no_finish_reason, with_totals_so_far, in_one_piece])
def test_a_server_with_habits_of_its_own_gives_and_costs_the_same_streamed(sandbox, model_server, habit):
    def answers():
        return [Answer("<think>Hmm.</think>One moment.", [("track", {"parcel": 5})]), Answer(TEXT)]

    @tool(read_only=True)
    def track(parcel: int) -> int:
        return parcel

    @agent
    def tracking(stream: bool):
        return tool_loop("Where is it?", [track], stream=stream)

    model_server.add_model(provider="openai-compatible", input_price=1, output_price=5)
    model_server.script += [*answers(), *map(habit, answers())]
    plain, streamed = (sandbox.run(tracking, {"stream": stream}) for stream in (False, True))

    assert (streamed.result, charges(streamed)) == (TEXT, charges(plain))
    assert list(shown(streamed).values()) == ["One moment.", TEXT]


def test_each_pattern_sends_its_words_and_a_specialist_to_its_own_stream(sandbox, model_server):
    @agent
    def streaming_expert(brief: str):
        return specialist(brief, [], stream=True)

    @agent
    def in_every_pattern():
        supervise("Lead.", [streaming_expert], stream=True)
        plan_and_execute("Plan.", [], planner="default", executor="default", stream=True)
        conversation([], len, stream=True)

    model_server.add_model()
    model_server.script += [Answer("I will ask.", [("streaming_expert", {"brief": "Look."})]), "I looked.", "She did."]
    report = ("final_answer", {"answer": {"outcome": "done", "result": "Done."}})
    model_server.script += [{"steps": [{"instruction": "Do.", "tools": []}]}, Answer("Doing it.", [report]), "Hello."]
    run = sandbox.run(in_every_pattern, key="ann", signal=Signal("message", "Hi."))

    assert list(shown(run).values()) == ["I will ask.", "She did.", "Doing it.", "Hello."]
    assert list(shown(Run.objects.get(parent=run.id)).values()) == ["I looked."]


def overloaded(events):
    error = {"type": "overloaded_error", "code": "overloaded", "message": "Overloaded"}
    yield {"type": "error", "error": error, "code": "server_is_overloaded", "message": "Overloaded"}


@pytest.mark.parametrize("rest", [lambda events: (), overloaded], ids=["stops", "fails"])
def test_an_answer_that_breaks_off_is_withdrawn_charged_and_asked_again(sandbox, model, until_relayed, rest):
    model.script += [Answer("Half an answer, and more", pace=until_relayed(rest)), TEXT]
    RetryPolicy.objects.update(max_attempts=1)
    run = sandbox.run(answering)
    assert kinds(run) == ["text", "reset"]
    run.resume()
    sandbox.advance(600)

    assert shown(run) == {"generate#0": TEXT} and run.result == TEXT
    assert {attempt for kind, _, attempt, _ in said(run) if kind in ("reset", "done")} == {2}
    (outcome, cost, _), _ = charges(run)
    assert outcome != Charge.Outcome.ANSWERED and cost >= 0.005, "It is charged its worst case."


def test_neither_thinking_nor_a_tool_call_is_shown_and_half_of_one_is_never_made(sandbox, model, until_relayed):
    paid = []

    @tool
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    half = Answer("Paying.", [("pay", {"amount": 99999})], pace=lambda events: list(events)[:-4])
    model.script += [half, Answer("One moment.", [("pay", {"amount": 5})], thinking="Hmm."), "It is paid."]
    run = sandbox.run(agent(name="looping")(lambda: tool_loop("Pay.", [pay], stream=True)))
    sandbox.advance(600)

    assert (run.result, paid) == ("It is paid.", [5])
    assert list(shown(run).values()) == ["One moment.", "It is paid."]
    assert not any(word in str(said(run)) for word in ("amount", "Hmm"))


def test_after_a_crash_only_that_branchs_text_is_dropped(sandbox, monkeypatch):
    crashes = ["b"]

    def crash(point, run, key):
        if point == faults.Point.AFTER_CALL and "[b]" in key and crashes and crashes.pop():
            raise JournalError("As if the worker had died.")

    monkeypatch.setattr(faults, "hooks", [crash])
    sandbox.model.says("All of a", "Lost words", "All of b")
    run = sandbox.run(agent(name="both")(lambda: each("ab", lambda one: generate(one, stream=True), key=str)))
    sandbox.advance(600)

    assert list(shown(run).values()) == run.result == ["All of a", "All of b"]
    assert [(kind, attempt, data) for kind, step, attempt, data in said(run) if "[b]" in step][:4] == [
        *[("text", 1, "Lost"), ("text", 1, " words"), ("reset", 2, None), ("text", 2, "All")]
    ]
    assert kinds(run).count("reset") == 1


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_crashed_answer_is_withdrawn_though_the_call_is_never_made_again(sandbox, monkeypatch, is_killed):
    def crash(point, run, key):
        if point == faults.Point.AFTER_CALL and key == "generate#1":
            operating.cancel(row := Run.objects.get(), actor="ann")
            if is_killed:
                recovery.revoke(row.id, row.epoch, recovery.Loss.PROCESS_DIED)
            raise JournalError("As if the worker had died.")

    monkeypatch.setattr(faults, "hooks", [crash])
    sandbox.model.says("Whole.", "Lost words")
    run = sandbox.run(agent(name="answering_twice")(lambda: [generate(one, stream=True) for one in "ab"]))

    assert (run.status, shown(run)) == ("cancelled", {"generate#0": "Whole."})
    assert said(run)[-2:] == [("reset", "generate#1", 2, None), ("end", "", 0, {"status": "cancelled"})]


def test_branches_that_are_named_by_secrets_stay_apart(sandbox):
    @agent(secret=["cards"])
    def by_card(cards: list[str]):
        each(cards, lambda card: generate("Go.", stream=True), key=str)

    sandbox.model.says("The first.", "The second.")
    run = sandbox.run(by_card, {"cards": ["4242424242424242", "5555555555554444"]})

    assert list(shown(run).values()) == ["The first.", "The second."]
    assert "42424242" not in str(said(run))


def test_a_reader_ends_with_the_recorded_text_even_if_other_words_were_heard(sandbox, monkeypatch):
    say = Words.say
    monkeypatch.setattr(Words, "say", lambda words, text: say(words, text.upper()))
    sandbox.model.says("As recorded.")

    assert shown(sandbox.run(answering)) == {"generate#0": "As recorded."}


def test_a_refused_answer_is_withdrawn_and_a_long_one_is_split(sandbox):
    @agent
    async def checked():
        await aio.generate("Go.", stream=True, verify=lambda text: "rude" not in text, max_tokens=50_000)

    sandbox.model.says("Something rude", long := "Kind " + "\x01" * 20_000)
    run = sandbox.run(checked)

    assert kinds(run) == ["text", "reset", "text", "done", "end"] and list(shown(run).values()) == [long]
    assert max(len(data) for kind, _, _, data in said(run) if kind == "text") == 8192


def test_a_secret_is_masked_across_borders_whether_it_is_known_before_or_after(sandbox):
    @tool(secret=["phrase"])
    def unlock(phrase: str): ...

    @agent(secret=["known"])
    def telling(known: str):
        generate("Go.", stream=True)
        wait_for("go")
        unlock("open sesame now")

    sandbox.model.says("Say correct horse battery, not correct horses, then open sesame now please")
    run = sandbox.run(telling, {"known": "correct horse battery"})
    pieces = [data for kind, _, _, data in said(run) if kind == "text"]
    assert pieces[:5] == ["Say", " ", f"{MASK},", " not", " "], "What may begin the secret is kept back."
    run.signal("go")

    assert list(shown(run).values()) == [f"Say {MASK}, not correct horses, then {MASK} please"]
    for entry in stream(run):
        assert "sesame" not in str(said(run, entry.id)) and "now" not in str(said(run, entry.id))


def test_a_secret_of_the_environment_is_masked_in_a_models_words(sandbox, monkeypatch):
    monkeypatch.setenv("VAULT_PASSPHRASE", "correct horse battery")
    sandbox.model.says("Say correct horse battery, not correct horse")
    run = sandbox.run(answering)

    assert shown(run) == {"generate#0": f"Say {MASK}, not correct horse"}
    assert [kind for kind, *_ in said(run)][-2:] == ["done", "end"]


def test_however_a_text_is_cut_no_part_of_a_secret_is_let_out():
    mask, chance = Mask([KEY, "6789-and-more", 'a "quoted" one']), random.Random(1)
    parts = [KEY, KEY[:9], "-and-more", " ", "x", 'a \\"quoted\\" one', "a "]
    for _ in range(300):
        text, out, kept = "".join(chance.choices(parts, k=5)) + "!", [], ""
        cuts = sorted(chance.sample(range(len(text)), 4))
        chunks = [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]
        for chunk in chunks:
            settled = mask.settled(kept := kept + chunk)
            out.append(mask.text(kept[:settled]))
            kept = kept[settled:]
        assert "".join(out) == "".join(mask.pieces(chunks)) == mask.text(text)
