import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal

import pytest
from django.db import IntegrityError, transaction
from django.utils import timezone
from pydantic import AliasChoices, AliasPath, BaseModel, Field, RootModel, model_validator
from typing_extensions import TypedDict

from waypost import Done, Refused, agent, each, idempotency_key, loop, sleep, step, submit, tool, wait_for
from waypost.runs import limits
from waypost.runs.errors import UsageError
from waypost.runs.models import Event, Run, Step, Wait


@pytest.fixture
def work():
    @agent
    def work(amount: Decimal, note: object = ""):
        wait_for("go")

    return work


def test_the_same_key_and_input_give_the_same_run(db, work):
    first = submit(work, {"amount": "1.50"}, key="march")
    assert submit("work", {"amount": Decimal("1.5"), "note": ""}, key="march").id == first.id
    with pytest.raises(Refused, match='other input \\(amount: "1.50" became "2"\\)'):
        submit(work, {"amount": 2}, key="march")
    with pytest.raises(Refused, match="not in observe mode"):
        submit(work, {"amount": "1.50"}, key="march", observe=True)


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "amount: this is required"),
        ({"amount": "lots"}, "amount: Input should be a valid decimal"),
        ({"amount": "NaN"}, "amount: Input should be a finite number"),
        ({"amount": 1, "colour": 2}, "colour: there is no such parameter \\(it takes amount, note\\)"),
        ({"amount": 1, "note": "x" * limits.INPUT_BYTES}, "the limit is 8,388,608"),
        ({"amount": 1, "note": nested(200)}, "nested more than 64 levels"),
        ([1], "must map parameter names"),
    ],
    ids=lambda one: str(one)[:20],
)
def test_bad_input_is_refused_by_name(db, work, given, cause):
    with pytest.raises(Refused, match=cause):
        submit(work, given)
    assert not Run.objects.exists()


@dataclass
class Line:
    amount: int = 0


class Terms(TypedDict, total=False):
    days: int


class Lenient(BaseModel, extra="ignore"):
    line: Line | None = None


class Open(BaseModel, extra="allow"): ...


class Renaming(BaseModel):
    new: int = 0

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"new": data["old"]} if "old" in data else data


class Order(BaseModel):
    number: int = Field(0, validation_alias=AliasChoices("no", AliasPath("head", "number")))
    lines: list[Line] = []
    by_year: dict[int, Line] = {}
    terms: Terms = {}
    loose: dict = {}
    wrapped: RootModel[list[Line]] | None = None
    lenient: Lenient | None = None
    open: Open | None = None
    renaming: Renaming | None = None


@pytest.mark.parametrize(
    ("order", "unknown"),
    [
        ({"numbr": 1}, "order.numbr"),
        ({"lines": [{"amount": 1}, {"amuont": 1}]}, "order.lines.1.amuont"),
        ({"by_year": {"2026": {"amuont": 1}}}, "order.by_year.2026.amuont"),
        ({"terms": {"days": 1, "dys": 1}}, "order.terms.dys"),
        ({"wrapped": [{"amuont": 1}]}, "order.wrapped.0.amuont"),
        ({"lenient": {"line": {"amuont": 1}}}, "order.lenient.line.amuont"),
        ({"number": 1, "lines": [Line(1)], "by_year": {"2026": {"amount": 1}}, "loose": {"a": {"b": 1}}}, None),
        ({"no": 1, "lenient": {"other": 1}, "open": {"other": 1}, "renaming": {"old": 1}}, None),
        ({"head": {"number": 1}}, None),
    ],
    ids=lambda one: str(one)[:30],
)
def test_a_field_that_would_be_dropped_is_refused_at_any_depth(db, order, unknown):
    @agent
    def place(order: Order): ...

    if unknown:
        with pytest.raises(Refused, match=f"{unknown}: there is no such field"):
            submit(place, {"order": order})
    else:
        submit(place, {"order": order})
    assert Run.objects.exists() == (unknown is None)


def test_a_submit_takes_part_in_the_callers_transaction(db, work, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks() as messages, pytest.raises(ZeroDivisionError), transaction.atomic():
        submit(work, {"amount": 1})
        raise ZeroDivisionError
    assert (Run.objects.count(), messages) == (0, [])


def test_steps_per_run_and_value_size_are_bounded(sandbox, monkeypatch):
    monkeypatch.setattr(limits, "STEPS_PER_RUN", 5)
    monkeypatch.setattr(limits, "VALUE_BYTES", 1000)

    @step
    def fill(size):
        return "x" * size

    @agent
    def endless(size: int):
        while True:
            fill(size)

    assert "made 5 steps, which is the limit" in sandbox.run(endless, {"size": 1}).explanation
    assert "the limit is 1,000" in sandbox.run(endless, {"size": 2000}).explanation


@pytest.mark.parametrize(
    "breach",
    [
        lambda: Run.objects.update(status="blocked", reason="timer"),
        lambda: Run.objects.update(status="running", reason=""),
        lambda: Run.objects.update(status="cancelled", reason=""),
        lambda: Run.objects.update(result=b"1"),
        lambda: Step.objects.update(status="verified"),
        lambda: Step.objects.create(**Step.objects.values("run_id", "key", "started_at").get()),
        lambda: Wait.objects.create(**Wait.objects.values("run_id", "key", "reason", "opened_at").get()),
        lambda: Wait.objects.update(closed_at=timezone.now()),
        lambda: Event.objects.update(kind="forged"),
        lambda: Event.objects.all().delete(),
    ],
)
def test_the_database_itself_refuses_impossible_states(sandbox, work, breach):
    sandbox.run(work, {"amount": 1})
    with pytest.raises(IntegrityError), transaction.atomic():
        breach()


def test_outside_a_worker_functions_are_ordinary_except_for_approvals_and_waits():
    @step
    def double(number):
        return number * 2

    @tool(approval=lambda amount: amount > 10)
    def pay(amount):
        return len(idempotency_key()), amount

    assert each([1, 2], double) == [2, 4]
    assert loop(lambda count: Done(count) if count > 2 else count + 1, 0) == 3
    assert pay(5) == (36, 5)
    with pytest.raises(UsageError, match="needs approval"):
        pay(50)
    with pytest.raises(UsageError, match="needs a run"):
        sleep(1)


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: step("named"), "by keyword"),
        (lambda: step(timeout=0), "more than zero"),
        (lambda: step(lambda: 1), "pass name="),
        (lambda: tool(name="both", read_only=True, once=str)(nested), "cannot be combined with once="),
        (lambda: tool(name="a", once=str, fallback=tool(name="b")(nested))(nested), "a rerun would act again"),
        (lambda: tool(name="c", undo=tool(name="d", approval=True)(lambda *all: 1))(nested), "an undo asks nobody"),
        (lambda: tool(name="odd", approval="yes")(nested), "True, False or a function"),
        (lambda: [step(name="twin")(one) for one in (lambda: 1, nested)], "two of step twin"),
    ],
)
def test_a_wrong_declaration_is_refused_at_import(declare, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        declare()


def test_agents_can_be_declared_before_django_is_set_up():
    code = "import sys; from waypost import *; tool(name='t')(lambda: 1)(); "
    code += "print({'django.db', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
