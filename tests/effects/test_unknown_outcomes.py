import math
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.db import transaction

from tests.support.receiver import search
from waypost import ABSENT, Pending, Refused, Retry, TimedOut, agent, complete, idempotency_key, tool, wait_for
from waypost.runs.database import clock
from waypost.runs.engine import faults
from waypost.runs.models import RetryPolicy
from waypost.testing import Sandbox
from waypost.tools.effects import holding


@pytest.mark.parametrize("option", ["read_only", "repeatable"])
def test_a_harmless_tool_is_simply_called_again(sandbox, receiver, pay_with, option):
    receiver.script.append("drop")
    run = pay_with(**{option: True})
    sandbox.advance(2)
    assert (run.result, len(run.effects)) == ("booking-2", option == "repeatable")


def test_a_keyed_tool_is_resent_with_the_same_key(sandbox, receiver, pay_with):
    receiver.honours_keys = True
    receiver.script.extend(["drop", "drop"])
    run = pay_with(idempotent_for=3600)
    sandbox.advance(10)
    assert (run.result, receiver.booked) == ("booking-1", {"rent": 1})
    assert [request["key"] for request in receiver.requests] == [run.effects[0]["key"]] * 3


@pytest.mark.parametrize(("lookup", "ending"), [(None, "blocked"), (search, "succeeded")])
def test_a_resend_that_could_outlast_the_key_is_not_made(sandbox, receiver, pay_with, lookup, ending):
    RetryPolicy.objects.update(first_delay=timedelta(seconds=60), jitter=0)
    receiver.script.append("drop")
    # At the retry the key still has 100 s to live, and a request may take 110.
    run = pay_with(idempotent_for=160, settle=10, lookup=lookup)
    sandbox.advance(1000)
    assert (run.status, len(receiver.requests)) == (ending, 1)


@pytest.mark.slow
def test_a_lagging_search_is_not_believed_until_the_request_can_no_longer_land(sandbox, receiver, pay_with):
    receiver.script.append("drop")
    receiver.search_lags = True
    run = pay_with(lookup=search, settle=50)
    sandbox.advance(130)
    assert (run.reason, len(receiver.requests)) == ("settling", 1) and receiver.searches > 1
    receiver.search_lags = False
    sandbox.advance(30)
    assert (run.result, len(receiver.requests), run.effects[0]["via"]) == ("booking-1", 1, "lookup")


@pytest.mark.slow
def test_a_request_that_was_lost_is_sent_again_after_it_has_settled(sandbox, receiver, pay_with):
    receiver.script.append("lose")
    run = pay_with(lookup=search, settle=50)
    sandbox.advance(155)
    assert (run.result, len(receiver.requests)) == ("booking-1", 2)


def test_an_absent_from_a_look_up_that_began_before_the_deadline_does_not_count(sandbox, receiver, pay_with):
    def slow_search(call):
        answer = search(call)
        if not receiver.bookings:
            receiver.book(receiver.requests[0])
            clock.offset += timedelta(seconds=500)
        return answer

    receiver.script.append("lose")
    run = pay_with(lookup=slow_search, settle=50)
    sandbox.advance(10)
    assert (run.result, len(receiver.requests)) == ("booking-1", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "lookup",
    [lambda call: None, lambda call: 1 / 0, lambda call: False, None],
    ids=["none", "raises", "false", "undeclared"],
)
def test_without_proof_a_person_decides_and_neither_fallback_nor_agent_hears_of_it(sandbox, receiver, pay_with, lookup):
    RetryPolicy.objects.update(when_exhausted="raise")
    receiver.script.append("drop")
    run = pay_with(lookup=lookup)
    sandbox.advance(1000)
    run.resume(accept=True)
    sandbox.advance(1000)
    assert (run.reason, len(receiver.requests)) == ("effect_unknown", 1)
    with pytest.raises(Refused, match="does not fit what tool pay returns"):
        run.resolve(run.effects[0], happened=True, result=[1])
    run.resolve(run.effects[0], happened=True, result="by phone")
    assert (run.result, run.effects[0]["reference"]) == ("by phone", "by phone")


def test_resends_that_never_get_an_answer_block_whatever_the_policy_says(sandbox, receiver, pay_with):
    RetryPolicy.objects.update(when_exhausted="raise", max_attempts=2)
    receiver.script.extend(["lose", "lose"])
    run = pay_with(idempotent_for=86400)
    sandbox.advance(1000)
    assert (run.reason, len(receiver.requests)) == ("retries_exhausted", 2)
    run.resume()
    assert run.result == "booking-1"


@pytest.mark.slow
def test_the_fallback_is_reached_once_every_attempt_is_proven_absent(sandbox, receiver, pay_with):
    RetryPolicy.objects.update(max_attempts=2)
    receiver.script.extend(["lose", "lose"])
    run = pay_with(lookup=search)
    sandbox.advance(1000)
    assert (run.result, len(receiver.requests), run.effects[0]["status"]) == ("fell back", 2, "abandoned")


@pytest.mark.parametrize("status", [429, 400])
def test_a_refusal_clears_only_its_own_attempt(sandbox, receiver, pay_with, status):
    RetryPolicy.objects.update(when_exhausted="raise", max_attempts=2)
    receiver.script.extend(["drop", status])
    run = pay_with(idempotent_for=86400)
    sandbox.advance(1000)
    assert (run.status, run.effects[0]["status"]) == ("blocked", "unknown")


@pytest.mark.parametrize(("status", "result"), [(429, "booking-1"), (400, "StepFailed")])
def test_a_refusal_of_the_only_attempt_needs_no_settling(sandbox, receiver, pay_with, status, result):
    receiver.script.append(status)
    run = pay_with()
    sandbox.advance(1)
    assert run.result == result


def test_did_not_happen_counts_only_after_settling_and_only_for_its_own_attempt(sandbox, receiver, pay_with):
    receiver.script.extend(["lose", "drop"])
    run = pay_with()
    (first,) = run.effects
    assert run.reason == "settling"
    with pytest.raises(Refused, match="may still land"):
        run.resolve(first, happened=False)
    sandbox.advance(101)
    run.resolve(first, happened=False)
    sandbox.advance(101)
    with pytest.raises(Refused, match="names attempt 1, but attempt 2 has been sent"):
        run.resolve(first, happened=False)
    assert (run.reason, receiver.booked) == ("effect_unknown", {"rent": 1})


def test_an_atomic_tool_commits_with_its_checkpoint_or_not_at_all(sandbox, long_backoff, monkeypatch):
    troubles = [ConnectionError()]

    def fail_once(point, run, key):
        if point == "after_call" and troubles:
            raise troubles.pop()

    monkeypatch.setattr(faults, "hooks", [fail_once])

    @tool(atomic=True)
    def add_group() -> str:
        return Group.objects.create(name=f"made-{Group.objects.count()}").name

    @agent
    def work():
        return add_group()

    run = sandbox.run(work)
    assert (run.reason, Group.objects.filter(name__startswith="made").count()) == ("retry", 0)
    sandbox.advance(100)
    assert [group.name for group in Group.objects.filter(name__startswith="made")] == [run.result]


def returning(value, calls, **options):
    @tool(**options)
    def post():
        calls.append(1)
        return value

    @agent
    def work():
        result = post()
        wait_for("go")
        return result

    return work


def test_a_failed_verify_blocks_and_never_causes_a_second_call(sandbox):
    calls = []
    run = sandbox.run(returning(math.inf, calls, verify=math.isfinite))
    run.resume()
    assert (run.reason, run.effects[0]["status"]) == ("verification", "done")
    run.resume(accept=True)
    run.signal("go")
    assert (run.result, calls) == (math.inf, [1])


def test_a_broken_reference_does_not_hide_the_effect(sandbox):
    run = sandbox.run(returning({"id": 7}, [], reference=lambda result: result["number"]))
    assert (run.reason, run.effects[0]["status"]) == ("signal", "done")
    run = sandbox.run(returning({"id": 7}, [], reference=lambda result: result["id"]))
    assert run.effects[0]["reference"] == "7"


def test_recheck_blocks_when_the_target_no_longer_matches(sandbox):
    world = {"row": "posted"}
    run = sandbox.run(returning("posted", [], recheck=lambda call, result: world["row"] == result))
    world["row"] = "edited"
    run.signal("go")
    assert run.reason == "source_changed" and "post#0 no longer matches" in run.explanation
    run.resume(accept=True)
    assert run.result == "posted"


@pytest.mark.parametrize("read_only", [False, True])
def test_a_pending_tool_is_completed_by_its_key_or_times_out(sandbox, read_only):
    keys = []

    @tool(read_only=read_only)
    def order() -> int | Pending:
        keys.append(idempotency_key())
        return Pending(timeout=100)

    @agent
    def work():
        try:
            return order()
        except TimedOut:
            return "no answer"

    answered, ignored = sandbox.run(work), sandbox.run(work)
    assert answered.reason == "tool"
    assert [complete(keys[0], "7"), complete(keys[0], 7)] == [True, False]
    with pytest.raises(Refused, match="no other answer"):
        complete(keys[0], 8)
    sandbox.advance(101)
    assert (answered.result, ignored.result, len(keys)) == (7, "no answer", 2)


def test_an_answer_that_overtakes_the_tools_return_is_kept(sandbox):
    @tool
    def order():
        complete(idempotency_key(), "quick")
        return Pending()

    @agent
    def work():
        return order()

    assert sandbox.run(work).result == "quick"


def test_the_hold_keeps_every_write_back_until_it_is_lifted(sandbox):
    calls = []
    holding.hold(actor="admin", reason="audit")
    run = sandbox.run(returning(1, calls))
    with pytest.raises(Refused, match="waits only for the hold"):
        run.resume()
    assert (run.reason, calls) == ("paused", []) and "on hold: audit" in run.explanation
    holding.release(actor="admin")
    sandbox.settle()
    assert calls == [1]


def test_a_look_up_gets_the_key_the_arguments_with_defaults_and_the_time(sandbox):
    seen = []

    @tool(lookup=lambda call: seen.append(call) or ABSENT, settle=0, timeout=10)
    def post(amount, memo="none"):
        raise Retry if seen else OSError

    @agent
    def work():
        post(5)

    (effect,) = sandbox.run(work).effects
    assert (seen[0].key, seen[0].arguments) == (effect["key"], {"amount": 5, "memo": "none"})
    assert seen[0].sent_at.isoformat() == effect["sent_at"]


@pytest.mark.parametrize("answer", [False, [], "", Group.objects.none(), object()], ids=lambda one: type(one).__name__)
def test_a_look_up_that_returns_its_empty_search_has_not_found_the_action(sandbox, answer):
    @tool(lookup=lambda call: answer)
    def pay():
        raise ConnectionError

    @agent
    def work():
        return pay()

    run = sandbox.run(work)
    sandbox.advance(1000)
    assert (run.reason, run.effects[0]["status"]) == ("effect_unknown", "unknown")


def test_the_look_up_of_a_tool_with_no_result_can_say_that_it_happened(sandbox):
    @tool(lookup=lambda call: True)
    def pay() -> None:
        raise ConnectionError

    @agent
    def work():
        return pay()

    run = sandbox.run(work)
    assert (run.result, run.effects[0]["via"]) == (None, "lookup")


def test_an_atomic_tool_stays_done_if_a_hook_fails_after_its_commit(transactional_db, caplog):
    @tool(atomic=True)
    def book() -> str:
        transaction.on_commit(lambda: 1 / 0)
        return Group.objects.create(name="booked").name

    @agent
    def work():
        return book()

    with Sandbox() as sandbox:
        assert sandbox.run(work).result == "booked"
    assert "ZeroDivisionError" in caplog.text
