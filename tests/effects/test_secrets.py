"""An argument that is declared secret shows nowhere, whoever quotes it."""

import json

import pytest

from waypost import Description, DoNotRetry, agent, reports, tool, wait_for
from waypost.approvals.models import Request
from waypost.runs.models import Event, RetryPolicy, Run, Step

CARD = "4111-1111-1111-1111"


def all_that_is_shown(run):
    checkpoints = [reports.checkpoint_report(step) for step in Step.objects.all()]
    requests = list(Request.objects.values_list("evidence", "requirements"))
    return json.dumps([run.report, checkpoints, requests, list(Event.objects.values_list("data"))], default=str)


def start(sandbox, body=lambda card: "paid", **options):
    @tool(secret=["card"], **options)
    def pay(card: str, amount: int) -> str:
        return body(card)

    @agent
    def work():
        return pay(CARD, 100), wait_for("go")

    return sandbox.run(work)


def fail(kind, card):
    raise kind(f"no such card: {card}")


@pytest.mark.slow
def test_an_undo_does_not_show_it(sandbox):
    @tool
    def refund(original, result): ...

    undone = []
    for undo in (refund, lambda call, result: undone.append(call.arguments["card"])):
        run = start(sandbox, undo=undo)
        run.cancel(undo=True)
        assert "1 effect was undone" in run.explanation and CARD not in all_that_is_shown(run)
    assert undone == [CARD]


@pytest.mark.parametrize(
    "options",
    [
        {"body": lambda card: fail(DoNotRetry, card)},
        {"body": lambda card: fail(KeyError, card), "read_only": True},
        {"body": lambda card: 1 / 0, "lookup": lambda call: fail(ValueError, call.arguments["card"])},
        {"recheck": lambda call, result: fail(ValueError, call.arguments["card"])},
        {"approval": lambda card: fail(ValueError, card)},
        {"cost": lambda card: fail(ValueError, card)},
        {"once": lambda card: fail(ValueError, card)},
        {
            "approval": True,
            "describe": lambda card: Description(f"no such card: {card}", evidence={"": {"": {1: card}}}),
        },
    ],
    ids=lambda options: list(options)[-1],
)
def test_an_error_or_a_description_that_quotes_it_is_masked(sandbox, options):
    RetryPolicy.objects.update(max_attempts=1)
    run = start(sandbox, **options)
    if not Run.objects.get().is_final:
        run.signal("go")
    sandbox.advance(100)
    shown = all_that_is_shown(run)
    assert f"no such card: {json.dumps('••••••')[1:-1]}" in shown and CARD not in shown


def test_an_edit_that_repeats_the_mask_keeps_it(sandbox):
    charged = []
    run = start(sandbox, lambda card: charged.append(card) or "paid", approval=True)
    run.approve(edit=run.approvals[0]["arguments"] | {"amount": 40})
    assert (charged, run.effects[0]["arguments"]["amount"]) == ([CARD], 40)


def test_a_default_and_a_number_are_masked_too(sandbox):
    def describe(pin, card):
        return Description(f"Pay with {card}", evidence={"Card": {"PIN": pin, "Tries": 3}})

    @tool(secret=["pin", "card"], approval=True, describe=describe)
    def pay(pin: int, card: str = CARD) -> None:
        fail(DoNotRetry, card)

    @agent
    def work():
        pay(9876543219876)

    run = sandbox.run(work)
    run.approve()
    shown = all_that_is_shown(run) + Request.objects.get().summary
    assert '["Tries", 3]' in shown and "no such card" in shown
    assert CARD not in shown and "9876543219876" not in shown
