import math
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group
from pydantic import BaseModel, field_validator

from tests.support.in_process import forget_local_definitions as deploy
from tests.support.in_process import make_user
from waypost import Artifact, Description, Refused, Rejected, TimedOut, agent, ask, tool, wait_for
from waypost.approvals import decisions
from waypost.approvals.models import Request, Rule
from waypost.runs.control import artifacts
from waypost.runs.database import clock
from waypost.runs.models import Event


@dataclass
class Payee:
    name: str
    country: str = "DE"


@pytest.fixture
def paid():
    return []


def define(paid, currency="EUR", **options):
    deploy()

    @tool(**{"approval": True, "describe": lambda amount: Description(f"Pay {amount}", amount, "EUR")} | options)
    def pay(payee: Payee, amount: Decimal, currency: str = currency, card: str = "4111"):
        paid.append((payee, amount, currency))

    @agent
    def work(times: int = 1):
        try:
            for _ in range(times):
                pay(Payee("Fictional Ltd"), Decimal(100))
        except Rejected as error:
            wait_for("go")
            return error.by, error.reason
        except TimedOut:
            return "expired"

    return work


def pending():
    return Request.objects.get(status="pending")


def rule(**fields):
    groups = {
        name: Group.objects.get_or_create(name=fields[name])[0] for name in ("group", "escalate_to") if name in fields
    }
    return Rule.objects.create(**{"name": f"rule-{Rule.objects.count()}", "tool": "pay"} | fields | groups)


def test_an_approval_covers_one_call_with_the_arguments_that_were_shown(sandbox, paid):
    run = sandbox.run(define(paid), {"times": 2})
    assert run.approvals[0]["arguments"]["currency"] == "EUR"
    define(paid, currency="USD")
    run.approve()
    assert paid == [(Payee("Fictional Ltd"), 100, "EUR")]
    assert run.approvals[0]["arguments"]["currency"] == "USD"


def test_a_request_stands_even_if_the_code_stops_asking(sandbox, paid):
    run = sandbox.run(define(paid))
    define(paid, approval=False)
    run.reject(reason="not ours")
    run.signal("go")
    assert (run.result, paid) == (("test-reviewer-1", "not ours"), [])


def test_arguments_altered_in_the_database_are_not_sent(sandbox, paid):
    run = sandbox.run(define(paid))
    Request.objects.update(arguments=bytes(pending().arguments).replace(b"100", b"999"))
    run.approve()
    assert (run.reason, paid) == ("checkpoint_corrupt", [])


def test_silence_expires_and_a_late_decision_is_refused_even_before_the_sweep(sandbox, paid):
    run = sandbox.run(define(paid))
    clock.offset += timedelta(days=7, seconds=1)
    with pytest.raises(Refused, match="expired at"):
        decisions.approve(pending(), make_user("reviewer", "reviewer"))
    sandbox.settle()
    assert (run.result, paid) == ("expired", [])


@pytest.mark.parametrize(
    ("groups", "cause"), [(["viewer"], "reviewer role"), (["operator"], "reviewer role"), (["admin"], "is for finance")]
)
def test_only_the_right_people_decide(sandbox, paid, groups, cause):
    rule(group="finance")
    sandbox.run(define(paid, approval=False))
    with pytest.raises(Refused, match=cause):
        decisions.approve(pending(), make_user("outsider", *groups))


def test_nobody_approves_their_own_run_unless_the_setting_allows_it(sandbox, paid, settings):
    submitter = make_user("submitter", "admin")
    sandbox.run(define(paid), user=submitter)
    for edit in (None, {"amount": 1}):
        with pytest.raises(Refused, match="submitted this run"):
            decisions.approve(pending(), submitter, edit=edit)
    settings.WAYPOST_ALLOW_SELF_APPROVAL = True
    assert decisions.approve(pending(), submitter).status == "approved"


def test_several_approvers_must_be_different_people_and_the_loser_is_told_who_decided(sandbox, paid):
    rule(group="finance", approvers=2)
    first, second, third = (make_user(name, "reviewer", "finance") for name in ("first", "second", "third"))
    sandbox.run(define(paid))
    request = decisions.approve(pending(), first)
    with pytest.raises(Refused, match="already approved this request"):
        decisions.approve(request, first)
    sandbox.settle()
    assert paid == []
    decisions.approve(request, second)
    with pytest.raises(Refused, match="already approved by first and second"):
        decisions.reject(request, third, "too late")
    sandbox.settle()
    assert len(paid) == 1


@pytest.mark.parametrize(
    ("argument", "operator", "value", "asks"),
    [
        ("amount", ">=", "100", True),
        ("amount", ">", "100", False),
        ("amount", "abs>=", "99.5", True),
        ("amount", "==", "100.00", True),
        ("payee.country", "!=", "de", False),
        ("payee.name", "contains", "ltd", True),
        ("payee.name", ">", "5", True),
        ("total", ">", "5000", True),
        ("payee", "==", "x", True),
    ],
)
def test_a_rule_asks_when_its_condition_holds_or_cannot_be_evaluated(sandbox, paid, argument, operator, value, asks):
    rule(argument=argument, operator=operator, value=value)
    assert bool(sandbox.run(define(paid, approval=False)).approvals) is asks


def test_an_approval_function_that_raises_asks(sandbox, paid):
    sandbox.run(define(paid, approval=lambda amount: amount > "5"))
    assert "could not be evaluated (TypeError" in pending().requirements[0]["why"]


def test_an_edit_is_a_new_request_and_a_vote_on_the_old_one_is_refused(sandbox, paid):
    reader, editor = make_user("reader", "reviewer"), make_user("editor", "reviewer")
    run = sandbox.run(define(paid))
    shown = pending()
    edited = decisions.approve(shown, editor, edit={"amount": 40, "payee": {"country": "FR"}})
    with pytest.raises(Refused, match=f"edited by editor, and replaced by request {edited.id}"):
        decisions.approve(shown, reader)
    sandbox.settle()
    assert (run.status, edited.summary, edited.amount) == ("succeeded", "Pay 40", 40)
    assert paid == [(Payee("Fictional Ltd", "FR"), Decimal(40), "EUR")] and type(paid[0][1]) is Decimal


def test_an_edit_is_judged_by_the_version_of_the_tool_that_asked(sandbox, paid):
    run = sandbox.run(define(paid))

    @tool(name="pay", version=2, describe=lambda: "Another call altogether")
    def pay_in_cents(cents: int): ...

    assert decisions.approve(pending(), make_user("editor", "reviewer"), edit={"amount": 40}).summary == "Pay 40"
    sandbox.settle()
    assert (run.status, paid[0][1]) == ("succeeded", 40)


def test_an_edit_keeps_no_votes_but_the_editors_and_meets_the_rules_again(sandbox, paid):
    rule(approvers=2)
    rule(argument="amount", operator=">=", value="1000", group="finance")
    first, editor = make_user("first", "reviewer"), make_user("editor", "reviewer")
    sandbox.run(define(paid))
    edited = decisions.approve(decisions.approve(pending(), first), editor, edit={"amount": 5000})
    assert decisions.missing_votes(edited) == [0, 1, 1]
    assert decisions.approve(edited, first).status == "pending"
    decisions.approve(edited, make_user("controller", "reviewer", "finance"))
    sandbox.settle()
    assert [amount for _, amount, _ in paid] == [5000]


def test_an_edit_never_needs_less_than_the_call_did(sandbox, paid):
    rule(argument="amount", operator=">=", value="10", approvers=2, on_deadline="wait")
    editor = make_user("editor", "reviewer")
    sandbox.run(define(paid))
    edited = decisions.approve(pending(), editor, edit={"amount": 9, "payee": {"name": "Other"}})
    assert (decisions.missing_votes(edited), edited.expires_at) == ([0, 1], None)
    Rule.objects.all().delete()
    edited = decisions.approve(edited, editor, edit={"amount": 8})
    assert (decisions.missing_votes(edited), edited.requirements[1]["why"].count("before the edit")) == ([0, 1], 1)
    decisions.approve(edited, make_user("second", "reviewer"))
    sandbox.settle()
    assert [amount for _, amount, _ in paid] == [8]


def test_a_group_that_was_called_in_decides_its_own_edit_but_not_for_a_new_rule(sandbox, paid):
    rule(group="finance", approvers=2, deadline=timedelta(hours=1), on_deadline="escalate", escalate_to="board")
    rule(argument="amount", operator=">=", value="1000", group="treasury")
    director = make_user("director", "reviewer", "board")
    sandbox.run(define(paid))
    sandbox.advance(timedelta(hours=2))
    edited = decisions.approve(pending(), director, edit={"amount": 9})
    assert decisions.missing_votes(edited) == [0, 1]
    assert decisions.missing_votes(decisions.approve(edited, director, edit={"amount": 5000})) == [1, 2, 1]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [({"amount": "lots"}, "amount"), ({"amount": "NaN"}, "amount"), ({"colour": 1}, "colour"), ({"payee": 1}, "payee")],
)
@pytest.mark.parametrize("has_code", [True, False])
def test_an_edit_is_checked_against_the_stored_schema(sandbox, paid, edit, cause, has_code):
    sandbox.run(define(paid))
    if not has_code:
        deploy()
    with pytest.raises(Refused, match=cause):
        decisions.approve(pending(), make_user("editor", "reviewer"), edit=edit)
    assert Request.objects.count() == 1


@pytest.mark.parametrize("action", ["escalate", "wait"])
def test_a_deadline_can_escalate_once_or_keep_waiting(sandbox, paid, action):
    rule(group="finance", deadline=timedelta(hours=1), on_deadline=action, escalate_to="board")
    director = make_user("director", "reviewer", "board")
    run = sandbox.run(define(paid))
    assert decisions.obstacle(pending(), director)
    sandbox.advance(timedelta(days=30))
    assert run.reason == "approval"
    assert Event.objects.filter(kind="approval.escalated").count() == (action == "escalate")
    assert bool(decisions.obstacle(pending(), director)) is (action == "wait")


def test_secret_arguments_are_masked_wherever_they_are_shown(sandbox, paid):
    run = sandbox.run(define(paid, secret=["card"]))
    run.approve()
    assert run.effects[0]["arguments"]["card"] == "••••••"
    assert '"4111"' not in str(run.report).replace("'", '"')


class Account(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def even(cls, number):
        assert number % 2 == 0
        return number


def test_a_question_is_asked_until_its_answer_fits(sandbox):
    @agent
    def work() -> Account:
        return ask("Which account?", schema=Account)

    run = sandbox.run(work)
    with pytest.raises(Refused, match="needs an answer"):
        run.approve()
    with pytest.raises(Refused, match="number: 'x' is not of type"):
        run.answer({"number": "x"})
    run.answer({"number": 3})
    assert run.approvals[0]["summary"].startswith("Which account?")
    run.answer({"number": 4})
    assert run.result == Account(number=4)


def test_a_question_can_time_out_and_is_not_asked_in_observe_mode(sandbox):
    @agent
    def work():
        return ask("Which account?", timeout=60)

    observed, run = sandbox.run(work, observe=True), sandbox.run(work)
    sandbox.advance(61)
    assert (observed.status, run.status, Request.objects.count()) == ("succeeded", "failed", 1)


@pytest.mark.parametrize(("amount", "weight", "asks"), [(math.nan, 1.0, True), (1.0, math.nan, False)])
def test_nan_is_not_under_a_threshold(sandbox, amount, weight, asks):
    @tool(approval=lambda amount: amount > 100)
    def pay(amount: float, weight: float): ...

    @agent
    def work():
        pay(amount, weight)

    assert bool(sandbox.run(work).approvals) == asks


def test_a_file_that_describes_an_edit_belongs_to_the_run_and_takes_the_place_of_the_old_one(sandbox):
    def describe(amount):
        return Description("Pay", evidence={"Order": {"Slip": Artifact.create(f"{amount}", name="slip.txt")}})

    @tool(approval=True, describe=describe)
    def pay(amount: int):
        pass

    @agent
    def paying():
        pay(50)

    sandbox.run(paying).approve(edit={"amount": 40})
    edited = Request.objects.exclude(replaces=None).get()
    [(file, use)] = artifacts.with_uses(list(artifacts.in_plain(edited.evidence)))
    assert (file.read(), use.run_id) == (b"40", edited.run_id)
