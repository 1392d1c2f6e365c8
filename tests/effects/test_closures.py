"""A tool that is made inside a function never runs with another's variables."""

from datetime import timedelta

import pytest

from waypost import ABSENT, agent, idempotency_key, tool, wait_for
from waypost.runs.database import clock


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


class Bank:
    """One customer's account, as a client object."""

    def __init__(self):
        self.booked, self.reversed, self.lose_answers, self.lagging = [], [], 0, False

    def charge(self, amount: int) -> str:
        self.booked.append(idempotency_key())
        if self.lose_answers:
            self.lose_answers -= 1
            raise ConnectionResetError
        return "booked"

    def find(self, call):
        return "booked" if call.key in self.booked and not self.lagging else ABSENT

    def reverse(self, call, result):
        self.reversed.append(call.key)


def test_a_bound_method_is_not_settled_with_another_runs_look_up(sandbox):
    banks = {"alice": Bank(), "bob": Bank()}

    @agent
    def work(customer: str):
        bank = banks[customer]
        return tool(bank.charge, lookup=bank.find, timeout=1, settle=1)(5)

    banks["alice"].lose_answers, banks["alice"].lagging = 1, True
    alice = sandbox.run(work, {"customer": "alice"})
    banks["alice"].lagging = False
    sandbox.run(work, {"customer": "bob"})

    clock.offset += timedelta(seconds=5)
    sandbox.advance(600)
    assert len(banks["alice"].booked) == 1, alice.explanation


def test_two_clients_at_the_top_of_a_module_are_not_mixed_up(sandbox):
    eu, us = Bank(), Bank()
    charge_eu, _ = tool(eu.charge, undo=eu.reverse), tool(us.charge, undo=us.reverse)

    @agent
    def work():
        charge_eu(5)
        wait_for("never")

    run = sandbox.run(work)
    assert (run.reason, eu.booked) == ("error", []) and "a name of its own" in run.explanation
