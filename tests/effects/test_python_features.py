"""Decorators, async functions and frozen exceptions: each works, or is refused before anything is sent."""

import functools
from dataclasses import dataclass

import pytest

from tests.support.model_server import calls
from waypost import (
    DoNotRetry,
    Fail,
    Refused,
    Retry,
    StepFailed,
    agent,
    call_tool,
    last_call,
    recorded,
    spawn,
    step,
    tool,
)
from waypost.patterns import tool_loop
from waypost.runs.declarations import registry
from waypost.runs.models import RetryPolicy


def at_most_100(function):
    @functools.wraps(function)
    def checked(amount):
        if amount > 100:
            raise Fail("over the limit")
        return f"checked {function(amount)}"

    return checked


@at_most_100
@agent
def capped(amount: int):
    return amount


def test_a_decorator_above_an_agent_runs_however_the_run_is_started(sandbox):
    registry.register(capped.__waypost__)
    parent = agent(name="parent")(lambda: spawn(capped, {"amount": 5}).result())
    runs = [sandbox.run(capped, {"amount": 5}), sandbox.run("capped", {"amount": 5}), sandbox.run(parent)]
    assert [run.result for run in runs] == ["checked 5"] * 3
    assert sandbox.run("capped", {"amount": 400}).status == "failed"


def test_a_decorator_that_no_worker_would_find_is_refused(sandbox):
    with pytest.raises(Refused, match="would run without it"):
        sandbox.run(at_most_100(agent(name="local")(lambda amount: amount)), {"amount": 400})


@pytest.mark.slow
def test_a_decorator_above_a_tool_runs_in_call_tool_and_in_a_tool_loop(sandbox, model_server):
    paid = []

    @at_most_100
    @tool(approval=True)
    def refund(amount: int) -> int:
        paid.append(amount)
        return amount

    @agent
    def direct(amount: int):
        answer = call_tool(refund, {"amount": amount})
        [record] = recorded([last_call()]).values()
        return [answer, record.json, record.name, record.acted]

    run = sandbox.run(direct, {"amount": 5})
    run.approve()
    assert run.result == ["checked 5", "checked 5", "refund", True]
    assert sandbox.run(direct, {"amount": 400}).status == "failed"

    model_server.add_model()
    model_server.script += [calls(("refund", {"amount": 7})), calls(("refund", {"amount": 400}))]
    run = sandbox.run(agent(name="looping")(lambda: tool_loop("Refund.", [refund])))
    run.approve()
    assert (run.status, paid) == ("failed", [5, 7])
    assert [turn.text for turn in model_server.requests[-1].messages if turn.role == "tool"] == ["checked 7"]


@pytest.mark.parametrize("kind", [step, tool])
def test_a_decorator_above_a_fallback_or_an_undo_runs(sandbox, kind):
    RetryPolicy.objects.update(max_attempts=1)
    seen = []

    def noting(function):
        return functools.wraps(function)(lambda *args, **kwargs: seen.append("above") or function(*args, **kwargs))

    spare = noting(kind(name="spare")(lambda: seen.append("spare")))
    reverse = noting(kind(name="reverse")(lambda call, result: seen.append("reverse")))
    flaky, pay = step(name="flaky", fallback=spare)(lambda: 1 / 0), tool(name="pay", undo=reverse)(lambda: None)
    run = sandbox.run(agent(name="work")(lambda: (flaky(), pay(), 1 / 0)))
    run.cancel(undo=True)
    assert (run.status, seen) == ("cancelled", ["above", "spare", "above", "reverse"])


async def later(*args):
    yield


def yielding(*args):
    yield


class Later:
    def __call__(self, *args):
        yield


OPTIONS = [
    "verify",
    "fallback",
    "lookup",
    "approval",
    "describe",
    "once",
    "undo",
    "reference",
    "recheck",
    "simulate",
    "cost",
]


@pytest.mark.parametrize(
    "function", [later, yielding, functools.partial(later, 1), Later(), functools.partial(Later())]
)
def test_a_generator_as_an_option_is_refused_where_it_is_declared(function):
    for option in OPTIONS:
        with pytest.raises(
            TypeError, match=f"{option}= of tool pay must be a function or an async function, and not a generator"
        ):
            tool(name="pay", **{option: function})(lambda: None)


@pytest.mark.parametrize("lazy", [later, yielding])
@pytest.mark.parametrize("where", ["verify", "lookup", "undo", "once", "body"])
def test_one_that_shows_only_at_the_call_blocks(sandbox, where, lazy):
    RetryPolicy.objects.update(max_attempts=1)
    body = {"lookup": lambda: 1 / 0, "body": functools.wraps(lazy, assigned=())(lambda: lazy())}.get(
        where, lambda: "paid"
    )
    pay = tool(name="pay", **({} if where == "body" else {where: lambda *args: lazy()}))(body)
    run = sandbox.run(agent(name="work")(lambda: (pay(), where == "undo" and 1 / 0)))
    if where == "undo":
        run.cancel(undo=True)
    sandbox.advance(3600)
    assert run.status == "blocked" and "has not run" in run.explanation
    assert [one["status"] for one in run.effects].count("done") == (where in ("verify", "undo"))


@dataclass(frozen=True)
class Declined(DoNotRetry):
    card: str

    def __str__(self):
        return f"{self.card} was declined"


@dataclass(frozen=True)
class Busy(Retry):
    code: int


@pytest.mark.parametrize("options", [None, {}, {"read_only": True}, {"atomic": True}, {"cost": 1}, {"secret": "card"}])
def test_a_frozen_exception_arrives_as_itself(sandbox, options):
    errors = [Declined("4242-4242"), Busy(1)]

    @(step if options is None else tool(**options))
    def charge(card: str):
        raise errors.pop()

    @agent
    def work():
        try:
            charge("4242-4242")
        except StepFailed as failure:
            return [failure.error_type, "4242" in str(failure)]

    run = sandbox.run(work)
    sandbox.advance(3600)
    assert run.result == ["Declined", "secret" not in (options or {})]
