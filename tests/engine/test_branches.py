import threading
from dataclasses import dataclass

import pytest

from waypost import Done, DoNotRetry, Skip, StepFailed, agent, each, loop, step, tool, wait_for
from waypost.runs.models import Run, Step
from waypost.testing import Sandbox


def test_a_waiting_or_blocked_branch_holds_up_no_other(sandbox):
    done = []

    @tool(approval=lambda item: item == "asks")
    def post(item):
        if item == "breaks":
            raise ConnectionError
        done.append(item)
        return item.upper()

    @agent
    def work():
        return each(["asks", "breaks", "plain"], post, key=str)

    run = sandbox.run(work)
    sandbox.advance(60)
    assert (run.status, run.reason, done) == ("blocked", "effect_unknown", ["plain"])
    run.approve()
    assert (run.status, done) == ("blocked", ["plain", "asks"])
    run.resolve(run.effects[0], happened=True, result="BY HAND")
    assert run.result == ["ASKS", "BY HAND", "PLAIN"]


def test_the_first_error_is_raised_only_when_all_branches_have_ended(sandbox):
    @step
    def check(item):
        raise DoNotRetry(item)

    @agent
    def work():
        each(["first", "waits", "second"], lambda item: wait_for("go") if item == "waits" else check(item))

    run = sandbox.run(work)
    assert run.status == "waiting"
    run.signal("go")
    assert (run.status, run.explanation) == ("failed", "StepFailed: first.")


def test_errors_and_skips_can_take_their_branches_places(sandbox):
    @step
    def check(item):
        if item != "good":
            raise Skip("in a step") if item == "dull" else DoNotRetry("unreadable")
        return item

    def handle(item):
        if item == "mine":
            raise Skip("in the branch")
        return check(item)

    @agent
    def work():
        results = each(["good", "bad", "dull", "mine"], handle, errors="return")
        wait_for("go")
        return results

    run = sandbox.run(work)
    run.signal("go")
    good, bad, dull, mine = run.result
    assert (good, type(bad), str(bad)) == ("good", StepFailed, "unreadable")
    assert (dull.reason, mine.reason, bool(mine)) == ("in a step", "in the branch", False)
    assert Step.objects.filter(key="each#0[3]/skip#0", status="skipped").exists()


def test_duplicate_keys_are_an_error_before_any_branch_starts(sandbox):
    started = []

    @agent
    def work():
        each(["a", "b", "a"], started.append, key=str)

    run = sandbox.run(work)
    assert (run.reason, started) == ("error", [])
    assert "duplicate keys: a." in run.explanation


def test_any_text_can_be_a_key(sandbox):
    keys = ["a]/x#0", "a", "\0", "\udc80", "x" * 5000, "x" * 5001, "%5D;", "]", "", ("a", "b"), ("a, b",)]

    @tool
    def post(key):
        return key

    @agent
    def work():
        results = each(keys, post, key=lambda key: key)
        wait_for("go")
        return post(results)

    run = sandbox.run(work)
    run.signal("go")
    assert run.result == keys


@pytest.mark.django_db(transaction=True)
def test_concurrent_branches_overlap_up_to_the_limit_and_keep_their_order():
    together, lock, active = threading.Barrier(3, timeout=30), threading.Lock(), [0, 0]

    @tool(approval=lambda number: number == 0)
    def post(number: int) -> int:
        with lock:
            active[0] += 1
            active[1] = max(active)
        if number:
            together.wait()
        with lock:
            active[0] -= 1
        return number * 2

    @agent
    def work():
        return each(range(7), post, concurrency=3)

    with Sandbox() as sandbox:
        run = sandbox.run(work)
        assert len(run.effects) == 6
        run.approve()
    assert (run.result, active[1]) == ([0, 2, 4, 6, 8, 10, 12], 3)


@dataclass
class Tally:
    turn: int = 0
    total: int = 0


def test_a_loop_replays_only_its_unfinished_turn(sandbox, capsys):
    @tool
    def add(number: int) -> int:
        return number

    def turn(state: Tally) -> Tally | Done[Tally]:
        print(state.turn)
        total = state.total + add(state.turn)
        if state.turn == 20:
            wait_for("go")
        return Done(state) if state.turn == 22 else Tally(state.turn + 1, total)

    @agent
    def work() -> Tally:
        result = loop(turn, Tally())
        wait_for("again")
        return Tally(result.turn, add(result.total))

    run = sandbox.run(work)
    assert Step.objects.filter(folded=False).count() == 3
    run.signal("go")
    run.signal("again")
    assert run.result == Tally(22, sum(range(22)))
    assert list(map(int, capsys.readouterr().out.split())) == [*range(21), 20, 21, 22]
    assert Run.objects.get().steps_done == 23 * 2 + 3


def test_a_loop_stops_at_max_turns_the_same_way_on_replay(sandbox):
    errors = []

    @agent
    def work():
        try:
            loop(lambda count: count + 1, 0, max_turns=3)
        except StepFailed as error:
            errors.append(str(error))
        wait_for("go")

    sandbox.run(work).signal("go")
    assert errors == ["The loop was not done after max_turns=3."] * 3


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_a_wait_inside_a_loop_holds_back_the_code_around_the_loop(sandbox, caught):
    done = []

    @tool
    def release():
        done.append("released")

    @agent
    def work():
        try:
            loop(lambda _: Done(done.append(wait_for("go"))), None)
        except caught:
            return "swallowed"
        finally:
            release()

    run = sandbox.run(work)
    assert (run.reason, done) == ("signal", [])
    run.signal("go", "worked")
    assert (run.result, done[:2], done.count("released")) == (None, ["worked", "released"], 1)


def test_the_first_turn_changes_no_state_that_the_agent_still_holds(sandbox):
    seen = []

    @agent
    def work():
        loop(lambda names: Done(names.append("added")), names := [])
        seen.append(names)
        wait_for("go")

    sandbox.run(work).signal("go")
    assert seen == [[]] * 3
