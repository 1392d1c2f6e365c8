import re
from dataclasses import replace

import pytest

from tests.support.model_server import Answer, calls
from tests.support.troubles import queries, signed_in, text
from waypost import Message, agent, ask, each, generate, reports, tool
from waypost.approvals.models import Request
from waypost.console import turns
from waypost.console.ops import run_tabs
from waypost.patterns import tool_loop
from waypost.runs.masking import MASK
from waypost.runs.models import Run, Step
from waypost.tools.models import Passage


@pytest.fixture
def model(sandbox, model_server):
    model_server.add_model()
    return model_server


@pytest.fixture
def viewer(db):
    return signed_in("viewer")


def in_order(page, *parts):
    place = 0
    for part in parts:
        assert part in page[place:], (part, page[place:])
        place = page.index(part, place) + len(part)


def turn_behind(viewer, request):
    """What the request's page says, and the turn that its link leads to."""
    page = viewer.get(f"/approvals/{request.id}/")
    address, _, anchor = page.context["origin"].address.partition("#")
    assert address.replace("&", "&amp;") in page.text
    turn = re.search(
        rf'<li id="{anchor}" class="turn sought".*?(?=<li id="turn-|</section>)', viewer.get(address).text, re.DOTALL
    )[0]
    return text(page), " ".join(re.sub("<[^>]*>", " ", turn).split())


@pytest.mark.slow
def test_a_tool_loop_reads_like_a_chat_with_each_message_once(sandbox, model, viewer):
    @tool(read_only=True)
    def look(order: int) -> str:
        return f"Order {order} is <b>late</b>."

    @tool(approval=True, secret=["pin"])
    def refund(order: int, pin: str) -> str:
        return "Refunded."

    @agent
    def helps():
        return tool_loop("Help Ada.", [look, refund], instructions="Be kind.", window=3)

    script = [calls(("look", {"order": n}), text=f"Looking at {n}.") for n in range(4)]
    script += [calls(("refund", {"order": 3, "pin": "hush"}), text="She is owed it."), "All done."]
    model.respond = lambda request: script.pop(0) if request.tools else "Notes so far."
    run = sandbox.run(helps)
    assert "refund not yet made" in text(viewer.get(f"/runs/{run.id}/?tab=conversation"))
    run.approve()

    page = viewer.get(f"/runs/{run.id}/?tab=conversation")
    assert "<b>late" not in page.text
    assert "hush" not in page.text + viewer.get(f"/runs/{run.id}/?tab=checkpoints").text
    assert "hush" not in str([reports.checkpoint_report(step) for step in Step.objects.all()])
    said = text(page)
    in_order(
        said,
        *("Be kind.", "Tools: look", "User # Task Help Ada.", "Looking at 0.", "look finished order 0"),
        *("Result of look Order 0 is", "Looking at 1.", "Looking at 3.", "to summarise", "Summary", "Notes so far."),
        *("Its history was rewritten: 1 new message in the place of 7", "Result of look Order 3 is", "She is owed it."),
        *("refund finished", "approved", "Result of refund Refunded.", "All done."),
    )
    assert [said.count(part) for part in ("She is owed it.", "Result of look", "Tools: ")] == [1, 4, 1]

    step = page.context["shown_turns"][-1].step
    in_order(
        text(viewer.get(f"/runs/{run.id}/steps/{step.id}/")),
        "What the model saw",
        "Be kind.",
        "Tool refund",
        "Notes so far.",
        "Looking at 3.",
        "Refunded.",
        "Its reply",
        "All done.",
    )
    Passage.objects.all().delete()
    for address in (f"/runs/{run.id}/?tab=conversation", f"/runs/{run.id}/steps/{step.id}/"):
        assert "was deleted" in text(viewer.get(address))


@pytest.mark.slow
def test_a_request_leads_to_the_turn_that_asked_for_it(sandbox, model, viewer, monkeypatch):
    monkeypatch.setattr(turns, "PER_PAGE", 2)
    monkeypatch.setattr(run_tabs, "TABS", [replace(tab, per_page=2) for tab in run_tabs.TABS])

    @tool(approval=True)
    def pay(amount: int) -> None: ...

    def branch(name):
        answer = generate(name, tools=[pay])
        generate(f"An aside of {name}.")
        return each(answer.calls[::-1], lambda call: pay(**call.arguments))

    def converts(_):
        pay(generate("east", tools=[pay]).calls[0].arguments["amount"] * 100)

    def asks(_):
        return ask(generate("west"))

    work = {"north": branch, "south": branch, "east": converts, "west": asks, "none": lambda _: pay(9)}

    @agent
    def pays():
        each(list(work), lambda name: work[name](name), key=str)

    model.respond = lambda request: (
        calls(("pay", {"amount": 5}), ("pay", {"amount": 6}), text=f"For {request.last}.")
        if request.tools
        else f"On {request.last}"
    )
    run = sandbox.run(pays)

    for request in Request.objects.filter(step_key__regex="north|south"):
        page, turn = turn_behind(viewer, request)
        name, amount = re.search("north|south", request.step_key)[0], request.shown_arguments["amount"]
        in_order(page, "A model asked for this", f"For {name}.")
        assert "as the model gave them" not in page
        in_order(turn, f"For {name}.", f"pay not yet made amount {amount} pending")
    page, turn = turn_behind(viewer, Request.objects.get(step_key__contains="east"))
    in_order(page, "amount 500", "For east.", "as the model gave them", "amount 5")
    page, turn = turn_behind(viewer, Request.objects.get(kind="question"))
    in_order(page, "last turn before this", "On west", "own code made this request")
    in_order(turn, "On west", "code asked a person pending")
    unasked = Request.objects.get(step_key__contains="none")
    assert viewer.get(f"/approvals/{unasked.id}/").context["origin"] is None
    assert run.status == "waiting"


@pytest.mark.slow
def test_repairs_and_reworded_replies_are_told_once_in_a_fixed_number_of_queries(sandbox, model, viewer):
    @agent
    def counts(times: int):
        history = []
        for number in range(times):
            found = generate(question := f"Question {number}?", history=history, output=int)
            history += [Message("user", question), Message("assistant", f"I said {found}.")]

    model.script += [Answer("many", finish="length")]
    model.respond = {"response": 7}
    short, long = (f"/runs/{sandbox.run(counts, {'times': times}).id}/?tab=conversation" for times in (3, 9))
    said = text(viewer.get(short))
    in_order(
        said, "Question 0?", "cut off", "many", "That cannot be used", '{"response": 7}', "I said 7.", "Question 2?"
    )
    assert [said.count(f"Question {number}?") for number in range(3)] == [1, 1, 1]
    assert len(queries(viewer, short)) == len(queries(viewer, long))


@pytest.mark.slow
def test_a_rejected_call_says_why_everywhere_and_an_answer_is_shown_masked(sandbox, model, viewer):
    @tool(approval=True, secret=["card"])
    def pay(card: str) -> None: ...

    @agent
    def pays():
        return ask(tool_loop("Pay.", [pay]))

    model.script += [calls(("pay", {"card": "hush-card-4242"})), "What now?"]
    run = sandbox.run(pays)
    run.reject(reason="hush-card-4242 is <b>stolen")
    run.answer("Block hush-card-4242.")

    chat, timeline = (viewer.get(f"/runs/{run.id}/{tab}") for tab in ("?tab=conversation", ""))
    in_order(text(chat), "decide (turn 1)", "pay not made", "rejected", "What now?", "answered", f"Block {MASK}.")
    assert f"rejected pay: {MASK} is &lt;b&gt;stolen" in timeline.text and "hush" not in chat.text + timeline.text
    (error,) = filter(None, (step["error"] for step in reports.run_report(Run.objects.get())["steps"]))
    assert error.endswith(f"rejected pay: {MASK} is <b>stolen")
