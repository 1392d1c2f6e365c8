from datetime import timedelta

import pytest

from waypost import DoNotRetry, Retry, StepFailed, agent, current_run, step, tool, wait_for
from waypost.runs.models import RetryPolicy, Wait


def policy(**fields):
    RetryPolicy.objects.create(name="strict", jitter=0, first_delay=timedelta(seconds=60), **fields)


def failing_agent(attempts, error, **options):
    @step(retry="strict", **options)
    def flaky(word):
        attempts.append(current_run().attempt)
        if error:
            raise error[0]
        return word

    @agent
    def work():
        try:
            return flaky("own")
        except StepFailed as failure:
            return failure.error_type

    return work


def test_attempts_back_off_then_block_and_a_resume_grants_a_new_round(sandbox):
    policy(max_attempts=3)
    attempts, error = [], [OSError("disk")]
    run = sandbox.run(failing_agent(attempts, error))
    assert (run.status, run.reason, attempts) == ("waiting", "retry", [1])
    sandbox.advance(3600)

    delays = [round((wait.due_at - wait.opened_at).total_seconds(), -1) for wait in Wait.objects.filter(reason="retry")]
    assert (run.reason, attempts, sorted(delays)) == ("retries_exhausted", [1, 2, 3], [60, 120])
    assert "failed 3 times, last with OSError: disk" in run.explanation
    run.resume()
    assert (run.reason, attempts[-1]) == ("retry", 4)
    error.clear()
    sandbox.advance(61)
    assert run.result == "own"


@pytest.mark.parametrize(
    ("error", "expected"),
    [(ConnectionResetError(), 2), (ValueError(), 1), (Retry(), 2), (DoNotRetry(), 1), (SystemExit(), 1)],
)
def test_a_policy_can_name_its_errors_and_raise_at_the_end(sandbox, error, expected):
    policy(max_attempts=2, retry_on="OSError", when_exhausted="raise")
    attempts = []
    run = sandbox.run(failing_agent(attempts, [error]))
    sandbox.advance(3600)
    assert (run.result, len(attempts)) == (type(error).__name__, expected)


def test_retry_after_replaces_the_back_off(sandbox):
    policy()
    attempts = []
    sandbox.run(failing_agent(attempts, [Retry(after=500)]))
    sandbox.advance(400)
    assert attempts == [1]
    sandbox.advance(110)
    assert attempts == [1, 2]


def test_a_changed_policy_reaches_a_run_in_flight_and_a_missing_one_is_named(sandbox):
    attempts = []
    run = sandbox.run(failing_agent(attempts, [OSError()]))
    assert run.reason == "error" and "no retry policy named 'strict'" in run.explanation
    policy(max_attempts=1, when_exhausted="raise")
    run.resume()
    assert run.result == "OSError"


def test_the_fallback_gets_the_same_arguments_and_is_recorded_as_such(sandbox):
    policy(max_attempts=2)
    run = sandbox.run(failing_agent([], [OSError()], fallback=lambda word: f"not {word}"))
    sandbox.advance(3600)
    assert (run.result, run.report["steps"][0]["via"]) == ("not own", "fallback")


def test_a_failing_fallback_ends_as_the_policy_says(sandbox):
    policy(max_attempts=1)
    run = sandbox.run(failing_agent([], [OSError()], fallback=lambda word: 1 / 0))
    assert run.reason == "retries_exhausted" and "ZeroDivisionError" in run.explanation


def test_a_fallback_that_is_a_tool_is_approved_and_journaled_like_any_other(sandbox):
    policy(max_attempts=1)
    calls = []

    @tool(approval=True)
    def by_post(word):
        calls.append("post")
        return "posted"

    @tool(retry="strict", fallback=by_post)
    def by_mail(word):
        calls.append("mail")
        raise Retry

    @agent
    def work():
        sent = by_mail("hello")
        wait_for("go")
        return sent, by_post("again")

    run = sandbox.run(work)
    run.approve()
    run.signal("go")
    run.approve()
    assert (run.result, calls) == (("posted", "posted"), ["mail", "post", "post"])


def test_a_result_that_fails_verify_is_tried_again_and_never_reaches_the_agent(sandbox):
    policy(max_attempts=2)
    attempts = []
    run = sandbox.run(failing_agent(attempts, [], verify=lambda word: word != "own"))
    sandbox.advance(3600)
    assert (run.status, run.reason, attempts) == ("blocked", "verification", [1, 2])


@pytest.mark.parametrize(("value", "cause"), [(object(), "cannot be stored"), ("many", "does not fit its annotation")])
def test_a_steps_bad_result_blocks_at_once_with_the_cause(sandbox, value, cause):
    @step
    def count() -> int:
        return value

    @agent
    def work():
        count()

    run = sandbox.run(work)
    assert run.reason == "error" and cause in run.explanation
