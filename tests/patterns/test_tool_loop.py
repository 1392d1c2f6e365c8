import itertools
from dataclasses import dataclass
from decimal import Decimal

import pytest

from tests.support.model_server import Answer, calls
from waypost import Artifact, DoNotRetry, Retry, agent, step, tool
from waypost.patterns import tool_loop


def looping(tools, **options):
    @agent
    def work():
        return tool_loop("Do the task.", tools, **options)

    return work


def replies(request):
    return [turn.text for turn in request.messages if turn.role == "tool"]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_of_three_refunds_the_approved_and_the_edited_one_run_once_each(sandbox, model, provider):
    model.add_model(provider=provider)
    paid = []

    @tool(approval=True)
    def refund(order: str, amount: Decimal) -> str:
        """Pay money back."""
        paid.append((order, amount))
        return f"receipt-{order}"

    asked = [("refund", {"order": order, "amount": 100}) for order in "ABC"]
    model.script += [Answer(calls=asked, thinking="All three are due."), calls(asked[2]), "Two refunds were made."]
    run = sandbox.run(looping([refund]))
    first, second, third = run.approvals
    assert paid == []

    run.approve(third, edit={"amount": 40})
    assert paid == [("C", 40)]
    run.approve(first)
    run.reject(second, reason="Refunded last week")

    approved, rejected, edited = replies(model.requests[1])
    assert approved == "receipt-A"
    assert "rejected" in rejected and "Refunded last week" in rejected
    assert "edited" in edited and '"amount": "40"' in edited and "receipt-C" in edited

    [again] = run.approvals
    assert again["id"] != third["id"] and again["arguments"] == {"order": "C", "amount": "100"}
    run.reject()
    assert run.result == "Two refunds were made."
    assert paid == [("C", 40), ("A", 100)]
    assert len(model.requests) == 3


def test_a_call_that_cannot_be_made_is_explained_to_the_model(sandbox, model):
    made = []

    @tool
    def ship(parcel: int) -> None:
        made.append(parcel)
        raise DoNotRetry("The depot is closed.")

    @tool
    def forbidden() -> None:
        made.append("forbidden")

    @agent(tools=[ship])
    def work():
        return tool_loop("Ship it.", [ship, forbidden])

    asked = ("ship", {"parcel": "big"}), ("ship", '{"parcel": '), ("forbidden", {}), ("ship", {"parcel": 7})
    model.script += [calls(*asked), "I could not."]

    assert sandbox.run(work).result == "I could not."
    assert made == [7]
    assert "forbidden" not in model.requests[0].tools
    expected = ["parcel: Input should be a valid integer", "not a JSON object", "no such tool", "The depot is closed."]
    for reply, part in zip(replies(model.requests[1]), expected, strict=True):
        assert part in reply


def test_an_unknown_outcome_blocks_the_run_and_never_reaches_the_model(sandbox, model):
    @tool
    def pay() -> str:
        raise ConnectionResetError

    model.script += [calls(("pay", {})), "Paid."]
    run = sandbox.run(looping([pay]))
    sandbox.advance(600)
    assert (run.reason, len(model.requests)) == ("effect_unknown", 1)

    run.resolve(run.effects[0], happened=True, result="receipt-1")
    assert (run.result, replies(model.requests[1])) == ("Paid.", ["receipt-1"])


@dataclass
class Total:
    amount: Decimal


def test_a_typed_answer_must_fit_and_come_alone(sandbox, model):
    @tool(read_only=True)
    def look() -> int:
        return 1

    @agent
    def work() -> Total:
        return tool_loop("Add up.", [look], output=Total)

    right = ("final_answer", {"answer": {"amount": "12.10"}})
    model.script += ["It is 12.10.", calls(("final_answer", {"answer": {}})), calls(("look", {}), right), calls(right)]

    assert sandbox.run(work).result == Total(Decimal("12.10"))
    assert "call final_answer" in model.requests[1].last
    assert "answer.amount: Field required" in model.requests[2].last
    assert "Call it alone" in model.requests[3].last


def test_a_large_result_goes_by_reference_and_nothing_else_can_be_read_that_way(sandbox, model):
    @tool(read_only=True)
    def fetch(what: str) -> str | Artifact:
        return {"log": "a" * 4000 + "the end" + "z" * 50_000, "file": Artifact.create("in the file")}.get(what, what)

    @step
    def hidden() -> Artifact:
        return Artifact.create("private file")

    @agent
    def work():
        fetch("private result")
        model.private = hidden().digest
        return tool_loop("Read.", [fetch])

    def read(request):
        cut, artifact = replies(request)
        assert len(cut) < 4200
        wanted = [cut.split('"')[3], artifact.split('"')[3], "fetch#0", model.private, "loop#0[1]/decide#0", "\0"]
        return calls(*(("read_result", {"reference": one, "offset": 4000 * (one == wanted[0])}) for one in wanted))

    model.script += [calls(("fetch", {"what": "log"}), ("fetch", {"what": "file"})), read, "Done."]

    assert sandbox.run(work).result == "Done."
    more, file, *refused = replies(model.requests[2])[2:]
    assert more.startswith("the end") and file == "in the file"
    assert len(refused) == 4 and all("no result or artifact" in reply for reply in refused)


@pytest.mark.parametrize(
    ("names", "requests", "ending"),
    [
        (["same"], 3, "same turns 3 times"),
        (["same", "other"], 6, "same turns 3 times"),
        (["act"], 3, "last called act"),
        (["next_page"], 8, "max_turns=8"),
    ],
)
def test_a_loop_stops_on_repeating_itself_or_at_its_turn_limit(sandbox, model, names, requests, ending):
    numbers = itertools.count()
    tools = [
        tool(name="same", read_only=True)(lambda: "nothing yet"),
        tool(name="other", read_only=True)(lambda: "nothing yet"),
        tool(name="act")(lambda: next(numbers)),
        tool(name="next_page", read_only=True)(lambda: next(numbers)),
    ]
    model.respond = lambda request: calls((names[request.number % len(names)], {}))

    run = sandbox.run(looping(tools, max_turns=8))
    assert (run.status, len(model.requests)) == ("failed", requests)
    assert ending in run.explanation


@pytest.mark.slow
def test_the_model_hears_of_an_edit_of_the_fallback(sandbox, model):
    sent = []

    @tool(approval=True)
    def by_cheque(amount: int) -> str:
        sent.append(amount)
        return "ok"

    @tool(fallback=by_cheque)
    def pay(amount: int) -> str:
        raise Retry("down")

    @agent
    def work():
        return tool_loop("Pay.", [pay])

    model.script += [calls(("pay", {"amount": 900})), "Done."]
    run = sandbox.run(work)
    sandbox.advance(60)
    run.approve(edit={"amount": 123})
    assert sent == [123]
    assert '{"amount": 123}' in model.requests[-1].text


@pytest.mark.slow
def test_the_model_hears_of_a_rejection_of_the_fallback(sandbox, model):
    @tool(approval=True)
    def by_cheque(amount: int) -> str:
        return "ok"

    @tool(fallback=by_cheque)
    def pay(amount: int) -> str:
        raise Retry("down")

    @agent
    def work():
        return tool_loop("Pay.", [pay])

    model.script += [calls(("pay", {"amount": 900})), "Done."]
    run = sandbox.run(work)
    sandbox.advance(60)
    run.reject(reason="Do not pay.")
    assert run.status == "succeeded" and "Do not pay." in model.requests[-1].text


@pytest.mark.slow
def test_the_model_hears_that_a_reused_result_was_for_other_arguments(sandbox, model):
    @tool(approval=True, once=lambda order: order)
    def refund(order: str, amount: int) -> str:
        return "ok"

    @agent
    def work():
        return tool_loop("Refund.", [refund])

    model.script += [calls(("refund", {"order": "a", "amount": 900})), "Done."] * 2
    sandbox.run(work).approve(edit={"amount": 123})
    (second := sandbox.run(work)).resume(accept=True)
    assert second.status == "succeeded" and '"amount": 123' in model.requests[-1].text
