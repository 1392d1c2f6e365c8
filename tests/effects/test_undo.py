"""`cancel --undo` where an answer is still to come, or an undo cannot work."""

import pytest

from tests.support.troubles import signed_in
from waypost import Pending, agent, complete, spawn, tool, wait_for
from waypost.runs.models import RetryPolicy
from waypost.tools.effects import resolving
from waypost.tools.models import Effect


@pytest.mark.parametrize("where", ["own", "child"])
@pytest.mark.parametrize("answer", ["paid", "did not happen", "none"])
def test_an_undo_waits_for_an_answer_that_is_still_to_come(sandbox, where, answer):
    undone = []

    @tool(undo=lambda call, result: undone.append(result))
    def pay() -> str | Pending:
        return Pending(timeout=3600)

    @agent
    def helper():
        return pay()

    @agent
    def work():
        return pay() if where == "own" else spawn(helper).result()

    run = sandbox.run(work)
    run.cancel(undo=True)
    sandbox.advance(1000)
    assert "for the answer to tool pay#0" in run.explanation
    if answer == "paid":
        complete(Effect.objects.get().key, "payment-1")
    elif answer == "did not happen":
        resolving.did_not_happen(Effect.objects.get(), 1)
    sandbox.advance(3600 if answer == "none" else 1)
    assert (run.status, undone) == ("cancelled", ["payment-1"] * (answer == "paid"))
    assert ("1 effect was not undone" in run.explanation) == (answer == "none")


@pytest.mark.slow
def test_an_undo_that_is_out_of_attempts_can_be_passed_over(sandbox):
    undone = []

    def refund(call, result):
        if result == "flight":
            raise ValueError("400: the flight has left")
        undone.append(result)

    @tool(undo=refund)
    def book(what: str) -> str:
        return what

    @agent
    def work():
        book("hotel"), book("flight"), wait_for("never")

    RetryPolicy.objects.update(max_attempts=1)
    run = sandbox.run(work)
    run.cancel(undo=True)
    sandbox.advance(3600)
    run.resume(accept=True)
    assert (run.reason, undone) == ("effect_unknown", [])
    run.resolve(run.effects[-1], happened=False)
    assert run.reason == "retries_exhausted"
    assert "/runs/do/accept/" in signed_in("operator").get(f"/runs/{run.id}/").text
    run.resume(accept=True)
    assert (run.status, undone) == ("cancelled", ["hotel"])
    assert "1 effect was undone. 1 effect was not undone" in run.explanation


@pytest.mark.parametrize("reversed_", [True, False])
def test_a_rerun_waits_for_word_of_an_undo_that_got_no_answer(sandbox, reversed_):
    paid = []

    @tool
    def reverse(call, result) -> str | Pending:
        return Pending(timeout=60)

    @tool(once=lambda invoice: invoice, undo=reverse)
    def pay(invoice: str) -> str:
        paid.append(invoice)
        return f"payment-{len(paid)}"

    @agent
    def work(linger: bool):
        result = pay("a")
        return wait_for("never") if linger else result

    first = sandbox.run(work, {"linger": True})
    first.cancel(undo=True)
    sandbox.advance(600)
    second = sandbox.run(work, {"linger": False})
    assert (first.status, second.reason) == ("cancelled", "effect_conflict")
    undo = Effect.objects.get(tool="reverse")
    complete(undo.key, "reversed") if reversed_ else resolving.did_not_happen(undo, 1)
    sandbox.advance(1)
    assert second.result == ("payment-2" if reversed_ else "payment-1")
