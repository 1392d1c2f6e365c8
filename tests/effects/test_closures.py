"""A tool that is made inside a function never runs with another's variables."""

import pytest

from waypost import ABSENT, agent, idempotency_key, tool


@pytest.mark.parametrize("option", ["undo", "recheck"])
@pytest.mark.parametrize("made", ["in the run", "twice"])
def test_an_option_that_is_found_by_the_tools_name_is_refused_before_anything_is_sent(sandbox, option, made):
    charged = []

    def charger(customer):
        @tool(**{option: lambda call, result: True})
        def charge():
            charged.append(customer)

        return charge

    for_alice, _ = charger("alice"), charger("bob")

    @agent
    def work():
        (for_alice if made == "twice" else charger("alice"))()

    run = sandbox.run(work)
    assert (run.reason, charged) == ("error", [])
    assert f"is declared {option}=, but is made inside a run or more than once" in run.explanation


def test_a_cancelled_run_does_not_settle_with_another_runs_look_up(sandbox):
    books = {"alice": {}, "bob": {}}

    @agent
    def work(customer: str):

        @tool(lookup=lambda call: None if lagging else books[customer].get(call.key, ABSENT))
        def charge(amount: int) -> str:
            books[customer][idempotency_key()] = "booked"
            if customer == "alice":
                raise ConnectionResetError
            return "booked"

        charge(5)

    lagging = True
    alice, _ = sandbox.run(work, {"customer": "alice"}), sandbox.run(work, {"customer": "bob"})
    lagging = False
    alice.cancel()
    sandbox.advance(600)
    assert len(books["alice"]) == 1
    assert (alice.reason, alice.effects[0]["status"]) == ("effect_unknown", "unknown")
