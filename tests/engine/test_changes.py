"""What happens to an open run when its data, its code or its journal changes."""

import pytest
from django.db import connection

from tests.support.in_process import forget_local_definitions as deploy
from waypost import Done, Retry, agent, each, loop, source, step, tool, wait_for
from waypost.approvals.models import Request
from waypost.runs.control import operating
from waypost.runs.declarations import registry
from waypost.runs.engine.execution import play_dry
from waypost.runs.models import Blob, Checkpoint, Event, RetryPolicy, Run, Step
from waypost.testing import Sandbox

WORLD = {}


@source
def read_world(name: str) -> dict:
    if isinstance(WORLD[name], Exception):
        raise WORLD[name]
    return WORLD[name]


def test_a_changed_source_blocks_before_any_branch_acts_and_says_what_changed(sandbox):
    WORLD["orders"], posted = {"total": 10}, []

    @tool(approval=True)
    def post():
        posted.append(1)

    @agent
    def work():
        return each([post, lambda: read_world("orders")], lambda branch: branch())[1], wait_for("go")

    run = sandbox.run(work)
    WORLD["orders"] = {"total": 12}
    run.approve()
    assert (run.reason, posted) == ("source_changed", [])
    assert "read_world(name='orders') has changed: total: 10 became 12" in run.explanation
    run.resume()
    assert run.reason == "source_changed"
    run.resume(accept=True)
    assert (run.reason, posted) == ("signal", [1])
    WORLD["orders"] = {"total": 13}
    run.signal("go")
    assert run.reason == "source_changed"
    WORLD["orders"] = {"total": 10}
    run.resume()
    assert run.result == ({"total": 10}, None)


def test_a_kept_source_logs_its_change_once(sandbox):
    files = ["a"]

    @source(on_change="keep")
    def listing():
        return files

    @agent
    def work():
        return listing(), wait_for("go"), wait_for("go")

    run = sandbox.run(work)
    files.append("b")
    run.signal("go"), run.signal("go")
    assert run.result[0] == ["a"]
    assert Event.objects.get(kind="source.changed").data["detail"] == 'listing() has changed: "b" was added'


def test_a_source_that_is_down_is_retried_and_one_that_is_gone_blocks(sandbox, long_backoff):
    WORLD["orders"] = {}

    @agent
    def work():
        read_world("orders"), wait_for("go"), wait_for("go")

    run = sandbox.run(work)
    WORLD["orders"] = ConnectionError()
    run.signal("go")
    assert (run.status, run.reason) == ("waiting", "retry")
    WORLD["orders"] = {}
    sandbox.advance(100)
    assert run.reason == "signal"
    WORLD["orders"] = FileNotFoundError("orders.csv")
    run.signal("go")
    assert run.reason == "source_changed" and "can no longer be read" in run.explanation


def release(posted, *, name="post", items="ab", key=str, extra_step=False, version=1, suffix=""):
    deploy()

    @step(version=version)
    def prepare(item, unused=None):
        return item

    @step
    def audit(): ...

    @tool(name=name)
    def post(item):
        posted.append(item)

    @agent
    def work():
        if extra_step:
            each([1, 2], prepare), audit()
        each(items, lambda item: post(prepare(item + suffix)), key=key)
        wait_for("go")
        post("last")

    return work


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "send"}, "no longer makes the recorded each#0[a]/post#0"),
        ({"key": str.upper}, "no longer makes the recorded each#0[a]/post#0, each#0[b]/post#0"),
        ({"items": "a"}, "no longer makes the recorded each#0[b]/post#0"),
        ({"suffix": "!"}, 'other arguments (item: "a" became "a!")'),
        ({"version": 2}, "version 2, not 1"),
    ],
)
def test_a_change_that_could_repeat_an_action_blocks_until_the_code_is_restored(sandbox, change, cause):
    posted = []
    run = sandbox.run(release(posted))
    release(posted, **change)
    run.signal("go")
    assert (run.reason, posted) == ("code_changed", ["a", "b"])
    assert cause in run.explanation
    release(posted)
    run.resume()
    assert (run.status, posted) == ("succeeded", ["a", "b", "last"])


def test_items_that_shift_under_positional_keys_stop_every_branch(sandbox):
    posted = []
    run = sandbox.run(release(posted, key=None))
    release(posted, key=None, items="xab")
    run.signal("go")
    assert (run.reason, posted) == ("code_changed", ["a", "b"])


@pytest.mark.parametrize("change", [{"items": "a"}, {"suffix": "!"}, {"version": 2}])
def test_one_accept_goes_on_with_the_recorded_values(sandbox, change):
    posted = []
    run = sandbox.run(release(posted))
    release(posted, **change)
    run.signal("go")
    run.resume(accept=True)
    assert (run.status, posted) == ("succeeded", ["a", "b", "last"])


def test_an_added_step_or_item_strands_nothing(sandbox):
    posted = []
    run = sandbox.run(release(posted))
    release(posted, extra_step=True, items="xab")
    run.signal("go")
    assert (run.status, posted) == ("succeeded", ["a", "b", "x", "last"])


@pytest.mark.parametrize(
    ("inside", "reason"), [("loop", "code_changed"), ("fallback", "code_changed"), ("loop of steps", "signal")]
)
def test_a_changed_key_blocks_for_an_action_that_replay_would_not_come_to(sandbox, inside, reason):
    RetryPolicy.objects.update(max_attempts=1)
    posted, keys = [], [str]

    @tool
    def post(item):
        posted.append(item)

    @step(fallback=post)
    def deliver(item):
        raise Retry("down")

    def handle(item):
        if inside == "fallback":
            return deliver(item)
        return loop(lambda turn: Done(None) if turn else [post(item) if inside == "loop" else None], None)

    @agent
    def work():
        each("a", handle, key=keys[0]), wait_for("go"), post("b"), wait_for("go")

    unchanged, run = sandbox.run(work), sandbox.run(work)
    unchanged.signal("go")
    assert (unchanged.reason, posted[-1]) == ("signal", "b")
    posted.clear()
    keys[0] = str.upper
    run.signal("go")
    assert (run.reason, posted) == (reason, [] if reason == "code_changed" else ["b"])


@pytest.mark.parametrize("change", ["another key", "an earlier action"])
def test_accepting_leaves_one_request_for_each_call_that_the_code_still_makes(sandbox, change):
    posted, changes = [], []

    @tool(approval=True)
    def post(item):
        posted.append(item)

    @tool
    def announce(): ...

    @agent
    def work():
        if "an earlier action" in changes:
            announce()
        each("a", post, key=str.upper if "another key" in changes else str)

    run = sandbox.run(work)
    changes.append(change)
    operating.pause(Run.objects.get(id=run.id))
    run.resume()
    assert run.reason == "code_changed"
    run.resume(accept=True)
    assert sorted(Request.objects.values_list("status", flat=True)) == ["pending", "withdrawn"]
    run.approve()
    assert (run.status, posted) == ("succeeded", ["a"])


def test_a_source_is_read_again_with_the_arguments_that_were_accepted(sandbox):
    WORLD.update(old=ConnectionError(), new={})
    names = ["old"]

    @agent
    def work():
        return read_world(names[0]), wait_for("go")

    run = sandbox.run(work)
    names[0] = "new"
    sandbox.advance(5)
    run.resume(accept=True)
    run.signal("go")
    assert run.result == ({}, None)


def test_a_changed_tool_schema_is_recorded_once(sandbox):
    def define(annotation):
        deploy()

        @tool
        def post(amount: annotation): ...

        @agent
        def work():
            post(1), wait_for("go"), wait_for("go")

        return work

    run = sandbox.run(define(int))
    define(float)
    run.signal("go"), run.signal("go")
    assert run.status == "succeeded"
    assert "The schema of tool post changed" in Event.objects.get(kind="version.changed").data["detail"]


def swap():
    one, other = Checkpoint.objects.order_by("step_id")[:2]
    one.step_id, other.step_id = other.step_id, one.step_id
    one.save(), other.save()


DAMAGE = {
    "changed": lambda: Checkpoint.objects.filter(step__key="echo#0").update(output=b'"z"'),
    "swapped": swap,
    "deleted": lambda: Checkpoint.objects.filter(step__key="echo#0").delete(),
    "deleted with its step": lambda: Step.objects.filter(key="echo#0").delete(),
    "turned into a failure": lambda: Step.objects.filter(key="echo#0").update(status="failed"),
    "large value changed": lambda: Blob.objects.update(data=b'"z"'),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_is_refused_even_with_accept(db, damage):
    calls = []

    @step
    def echo(text, times=1):
        calls.append(text)
        return text * times

    @agent
    def work():
        echo("a"), echo("b"), echo("c", 10_000), wait_for("go")

    with Sandbox() as sandbox:
        run = sandbox.run(work)
        damage()
        run.signal("go")
        run.resume(accept=True)
        assert (run.status, run.reason, calls) == ("blocked", "checkpoint_corrupt", ["a", "b", "c"])


def test_a_resume_is_logged_in_order_and_timed(sandbox):
    run = sandbox.run(release([]))
    run.signal("go")
    logged = Event.objects.filter(kind__startswith="resume.").order_by("id").values_list("kind", flat=True)
    assert [kind[7:] for kind in logged] == ["checked", "sources", "intents", "versions", "continued"]
    assert min(run.report["overhead"].values()) > 0
    assert Event.objects.get(kind="resume.continued").key == "wait_for:go#0"


@pytest.mark.slow
def test_a_dry_run_says_what_would_be_reused_looked_up_and_redone_and_writes_nothing(sandbox):
    calls = []

    @step
    def read(item):
        calls.append(item)
        if item == "broken":
            raise OSError

    @tool(lookup=lambda call: None)
    def post(item):
        calls.append("post")
        raise ConnectionError

    @agent
    def work():
        each(["fine", "broken"], lambda item: (read(item), post(item)), key=str)

    sandbox.run(work)
    sandbox.advance(3600)
    before = list(calls)
    with connection.execute_wrapper(
        lambda run, sql, *more: run(sql, *more) if sql.strip().startswith("SELECT") else 1 / 0
    ):
        plan = play_dry(Run.objects.get(), registry.agent("work"))
    assert plan.reused == ["each#0[fine]/read#0"]
    assert [line.partition(":")[0] for line in plan.looked_up] == ["each#0[fine]/post#0"]
    assert plan.next_calls == ["step each#0[broken]/read#0 (again)"]
    assert calls == before
