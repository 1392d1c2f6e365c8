import asyncio
import contextlib
import json
from datetime import timedelta
from decimal import Decimal
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.api.conftest import Caller
from tests.support.in_process import forget_local_definitions, make_user
from tests.support.troubles import signed_in, text
from waypost import (
    Artifact,
    Notes,
    Refused,
    Signal,
    agent,
    current_run,
    each,
    emit,
    fork,
    generate,
    hand_over,
    pruning,
    signal,
    sleep,
    spawn,
    step,
    stream,
    submit,
    tool,
    unchecked,
    wait_for,
)
from waypost.forks import undoing
from waypost.runs import budgets, limits
from waypost.runs.control import operating
from waypost.runs.database import clock
from waypost.runs.engine import handing_over
from waypost.runs.models import BudgetPolicy, Run, Tenant
from waypost.runs.state import secrets
from waypost.schedules.models import Schedule, Tick

done = []


@pytest.fixture(autouse=True)
def nothing_done():
    done.clear()


@tool(name="chain.pay", cost=1, undo=lambda call, result: done.append(f"undo {result}"))
def pay(what: int) -> int:
    done.append(what)
    return what


@agent(name="chain.countdown")
def countdown(left: int, paying: bool = False) -> str:
    if paying:
        pay(left)
    if left:
        hand_over({"left": left - 1, "paying": paying})
    return "zero"


@agent(name="chain.listener")
def listener(heard: tuple[str, ...] = ()) -> list[str]:
    if (word := wait_for("word")) == "end":
        return list(heard)
    pay(len(heard))
    hand_over({"heard": [*heard, word]})


def row(run):
    return Run.objects.get(id=run.id)


def command(*arguments):
    call_command(*arguments, "--json", stdout=(out := StringIO()))
    return json.loads(out.getvalue())


@pytest.mark.slow
def test_a_chain_goes_past_the_depth_of_children_and_each_hand_over_takes_the_same_queries(sandbox, monkeypatch):
    counts, commit = [], handing_over.commit

    def counted(*arguments, **totals):
        with CaptureQueriesContext(connection) as queries:
            commit(*arguments, **totals)
        counts.append(len(queries))

    monkeypatch.setattr(handing_over, "commit", counted)

    assert sandbox.run(countdown, {"left": 15}).result == "zero"
    assert len(counts) == 15 and len(set(counts[1:])) == 1
    assert list(Run.objects.order_by("link").values_list("status", "steps_done")) == [
        *[("handed_over", 1)] * 15,
        ("succeeded", 0),
    ]


def test_the_successor_has_what_belongs_to_the_job_and_a_new_deadline(sandbox):
    Tenant.objects.create(name="acme")

    @step
    def make():
        return Artifact.create(b"draft", name="draft.txt")

    @tool(secret="token")
    def remember(token):
        Notes("run").write("colour", "blue")

    @step
    def recall(file: Artifact):
        run = current_run()
        return [Notes("run").read(), file.read().decode(), run.tenant, run.labels, run.submitter]

    @agent(memory=["run"], tools=[remember])
    def job(file: Artifact | None = None, quote: str = ""):
        if file:
            return recall(file)
        remember("hunter2-hunter2")
        sleep(timedelta(days=2))
        hand_over({"file": make(), "quote": "it is hunter2-hunter2"})

    run = sandbox.run(job, key="k", tenant="acme", labels={"customer": "17"}, user=make_user("ann"))
    sandbox.advance(timedelta(days=2))

    assert run.result == [{"colour": "blue"}, "draft", "acme", {"customer": "17"}, "ann"]
    first, last = Run.objects.order_by("link")
    assert (last.key, last.tools, last.blob_uses.exclude(name="").get().name) == ("k", ["remember"], "draft.txt")
    assert last.deadline >= first.deadline + timedelta(days=2)
    assert "hunter2" not in json.dumps(run.report)


def test_only_the_newest_secrets_are_carried_with_those_that_the_input_quotes(sandbox, monkeypatch):
    monkeypatch.setattr(limits, "SECRETS_HANDED_OVER", 1)

    @tool(secret="token")
    def use(token): ...

    @agent
    def job(quote: str = ""):
        if not quote:
            for token in ("quoted-secret", "forgotten-secret", "newest-secret"):
                use(token)
            hand_over({"quote": "a quoted-secret"})

    assert secrets.mask(sandbox.run(job)._row.id).values == {"quoted-secret", "newest-secret"}


@pytest.mark.slow
def test_signals_reach_the_chain_by_any_id_or_its_key_in_order_and_once(sandbox):
    run = sandbox.run(listener, key="k")
    for word in "abc":
        signal(run.id, "word", word, key=word)
    sandbox.settle()

    assert [signal(run.id, "word", word, key=word) for word in "acd"] == [False, False, True]
    with pytest.raises(Refused, match="another payload"):
        signal(run.id, "word", "z", key="a")
    for _ in range(2):
        submit(listener, key="k", signal=Signal("word", "e", key="e"))
        sandbox.settle()
    assert submit(listener, key="k").id == run.report["id"] != run.id
    with pytest.raises(Refused, match="other input"):
        submit(listener, {"heard": list("abcde")}, key="k")
    run.signal("word", "end")

    assert run.result == list("abcde")


@pytest.mark.slow
def test_a_signal_that_comes_too_late_for_a_chain_starts_its_key_anew_with_the_first_input(sandbox):
    run = sandbox.run(listener, key="k")
    for word in ("a", "end", "b", "end"):
        submit(listener, key="k", signal=Signal("word", word))
    sandbox.settle()

    results = [command("show", str(one.id))["result"] for one in Run.objects.filter(link=0).order_by("created_at")]
    assert run.result == ["a"] and results == [["a"], ["b"]]


@pytest.mark.slow
def test_pause_cancel_and_undo_by_the_first_id_act_on_the_whole_chain(sandbox):
    run = sandbox.run(listener)
    for word in "ab":
        run.signal("word", word)

    assert command("pause", run.id)["reason"] == run.reason == "paused"
    assert command("resume", run.id, "--explain")["id"] == run.report["id"]
    assert command("resume", run.id)["id"] == run.report["id"]
    page = text(signed_in("operator").get(f"/runs/do/undo/?run={run.id}"))
    assert "2 will be undone" in page.replace("actions ", "")
    assert len(command("cancel", run.id, "--undo")["effects"]) == 2
    sandbox.settle()

    assert run.status == "cancelled" and done == [0, 1, "undo 1", "undo 0"]
    with pytest.raises(Refused, match="have been undone"):
        run.fork()


def test_a_chain_that_has_ended_is_undone_through_its_last_run(sandbox):
    run = sandbox.run(countdown, {"left": 1, "paying": True})
    with pytest.raises(Refused, match=run.report["id"]):
        undoing.undo(row(run))
    run.undo()

    assert done == [1, 0, "undo 0", "undo 1"] and len(run.effects) == 2


@pytest.mark.parametrize(("act", "status"), [(operating.cancel, "cancelled"), (operating.pause, "blocked")])
def test_what_an_operator_does_at_the_last_moment_keeps_the_successor_from_starting(sandbox, monkeypatch, act, status):
    monkeypatch.setattr(handing_over, "wait_until_free", lambda step: act(step.session.run))

    assert sandbox.run(countdown, {"left": 1}).status == status and Run.objects.count() == 1


@pytest.mark.slow
def test_whoever_waits_gets_the_last_result_and_lists_show_a_chain_once(sandbox):
    run = sandbox.run(countdown, {"left": 2}, key="k")
    last, api, console = run.report["id"], Caller("program", "viewer"), signed_in("viewer")

    waited = command("submit", "chain.countdown", "left=2", "--key=k", "--wait")
    for report in (waited, command("show", run.id), api.get(f"/runs/{run.id}").json()):
        assert (report["id"], report["result"]) == (last, "zero")
        assert report["chain"] == {"first": run.id, "number": 3, "successor": None}
    for report in (command("show", run.id, "--exact"), api.get(f"/runs/{run.id}?exact=true").json()):
        assert (report["status"], report["chain"]["successor"]) == ("handed_over", str(row(run).successor_id))
    assert [one["id"] for one in command("runs")] == [one["id"] for one in api.get("/runs").json()["items"]] == [last]
    for query in ("", "?q=k"):
        page = text(console.get(f"/runs/{query}"))
        assert "run 3 of a chain" in page and run.id[:8] not in page
    assert f"The chain is now at chain.countdown {last[:8]}" in text(console.get(f"/runs/{run.id}/"))


@pytest.mark.slow
def test_a_parent_follows_its_childs_chain_to_wait_for_it_or_cancel_it(sandbox):
    @agent
    def parent():
        endless = spawn(listener)
        spawn(countdown, {"left": 3, "paying": True})
        result = spawn(countdown, {"left": 2}).result()
        wait_for("go")
        return [result, endless.cancel()]

    run = sandbox.run(parent)
    signal(Run.objects.get(agent="chain.listener"), "word", "a")
    sandbox.settle()
    run.signal("go")

    assert run.result == ["zero", True] and not Run.objects.filter(ended_at=None).exists()
    assert run.report["spend"]["cost"] == "5.00"
    with pytest.raises(Refused, match="has handed over"):
        run.fork()


def test_it_waits_for_attached_children_and_leaves_detached_ones_to_spend_from_the_same_budget(sandbox):
    BudgetPolicy.objects.update(max_cost_per_run=1)

    @agent
    def spender():
        wait_for("go")
        pay(7)

    @agent
    def job(again: bool = True):
        if not again:
            return pay(1)
        spawn(spender, detach=True)
        with contextlib.suppress(Exception):
            spawn(listener).result(timeout=0)
        hand_over({"again": False})

    run = sandbox.run(job)
    assert "hands over when its children have ended" in run.explanation
    signal(Run.objects.get(agent="chain.listener"), "word", "end")
    sandbox.settle()
    signal(Run.objects.get(agent="spender"), "go")
    sandbox.settle()

    assert (run.result, done, Run.objects.get(agent="spender").reason) == (1, [1], "budget_exceeded")


@pytest.mark.parametrize(("cap", "limit", "raised"), [("cost_per_run", 3, 6), ("steps", 6, 12), ("cost_per_day", 3, 6)])
def test_handing_over_is_no_way_round_a_cap_and_a_raised_one_stays_raised(sandbox, midday, cap, limit, raised):
    BudgetPolicy.objects.update(**{f"max_{cap}": limit})
    run = sandbox.run(countdown, {"left": 9, "paying": True})
    assert (run.reason, len(done)) == ("budget_exceeded", 3)

    budgets.raise_cap(row(run), cap, raised)
    sandbox.settle()

    assert (run.reason, len(done), Decimal(run.report["spend"]["cost"])) == ("budget_exceeded", 6, 6)


def test_tokens_count_for_the_chain_under_the_policy_that_it_was_submitted_with(sandbox):
    BudgetPolicy.objects.create(name="tight", max_tokens_per_run=10**6)
    sandbox.model.says("a", "b")

    @agent
    def job(again: bool = True):
        generate("Hello")
        return hand_over({"again": False}) if again else None

    run = sandbox.run(job, policy="tight")

    [cap] = [cap for cap in budgets.usage(run._row) if cap.name == "tokens_per_run"]
    charged = [one.input_tokens + one.output_tokens for link in Run.objects.all() for one in link.charges.all()]
    assert (cap.limit, cap.used, len(charged)) == (10**6, sum(charged), 2) and min(charged) > 0


def test_a_cap_on_steps_also_waits_for_detached_children(sandbox):
    BudgetPolicy.objects.update(max_steps=100)

    @agent
    def job():
        spawn(listener, detach=True)
        hand_over()

    assert sandbox.run(job).reason == "children"


def test_a_tight_loop_is_slowed_down_and_goes_on_by_itself(sandbox, monkeypatch):
    monkeypatch.setattr(limits, "HAND_OVERS_PER_WINDOW", 3)
    run = sandbox.run(countdown, {"left": 5})
    assert (run.reason, Run.objects.count()) == ("timer", 4)

    sandbox.advance(limits.HAND_OVER_WINDOW_SECONDS + 60)

    assert run.result == "zero"


@pytest.mark.slow
def test_a_once_identity_holds_along_the_chain_and_its_undo_asks_nobody(sandbox):
    @agent
    def job(left: int):
        bill("same")
        hand_over({"left": left - 1}) if left else wait_for("never")

    run = sandbox.run(job, {"left": 2})
    run.cancel(undo=True)

    assert (run.status, done) == ("cancelled", ["same", "undone"])


@tool(name="chain.bill", once=lambda what: what, undo=lambda call, result: done.append("undone"))
def bill(what: str) -> None:
    done.append(what)


@pytest.mark.slow
def test_an_undo_elsewhere_stops_a_chain_whose_earlier_run_relied_on_it(sandbox):
    @agent
    def job(again: bool):
        if again:
            bill("same")
            hand_over({"again": False})
        wait_for("never")

    holder, relying = sandbox.run(job, {"again": True}), sandbox.run(job, {"again": True})
    holder.cancel(undo=True)
    holder.resume(accept=True)

    assert (holder.status, relying.reason) == ("cancelled", "effect_conflict")


@pytest.mark.slow
def test_only_the_latest_run_can_be_forked_and_its_fork_carries_the_chain_on(sandbox):
    run = sandbox.run(listener, key="k")
    run.signal("word", "a")
    with pytest.raises(Refused, match=f"has a successor. Fork the latest run, {run.report['id']}"):
        fork(run.id)
    replaced = run.report["id"]
    run.fork()

    submit(listener, key="k", signal=Signal("word", "b"))
    sandbox.settle()
    signal(replaced, "word", "c")
    submit(listener, key="k", signal=Signal("word", "end"))
    sandbox.settle()

    assert (run.result, done, run.report["key"]) == (["a", "b", "c"], [0, 1, 2], "k")


def test_a_fork_does_not_hand_over_past_writes_that_its_successor_could_repeat(sandbox):
    @agent
    def job(start: int = 0):
        return [pay(0), pay(1)]

    run = sandbox.run(job)
    forget_local_definitions()

    @agent
    def job(start: int = 0):
        pay(start)
        return start or hand_over({"start": 1})

    forked = run.fork("chain.pay#0")
    assert (forked.reason, done) == ("effect_conflict", [0, 1]) and "chain.pay" in forked.explanation
    forked.resume(accept=True)
    assert forked.result == 1


def test_an_observed_chain_only_observes_and_an_observing_fork_leaves_the_chain_alone(sandbox):
    observed = sandbox.run(countdown, {"left": 2, "paying": True}, observe=True)
    assert (observed.result, done, len(observed.report["effects"])) == ("zero", [], 3)

    run = sandbox.run(listener, key="k")
    run.signal("word", "a")
    latest = run.report["id"]
    fork(run.id, observe=True)
    sandbox.settle()

    assert run.report["id"] == submit(listener, key="k").id == latest
    assert Run.objects.filter(agent="chain.listener", observe=True).count() == 2


@pytest.mark.slow
def test_pruning_takes_the_middle_of_an_open_chain_and_all_of_one_that_has_ended(sandbox):
    run = sandbox.run(listener)
    for word in "abc":
        run.signal("word", word)

    list(pruning.prune_runs(clock.now() + timedelta(seconds=1)))
    assert list(Run.objects.order_by("link").values_list("link", flat=True)) == [0, 3]
    signal(run.id, "word", "end")
    sandbox.settle()
    assert (run.result, run.report["spend"]["cost"]) == (["a", "b", "c"], "3.00")

    list(pruning.prune_runs(clock.now() + timedelta(seconds=1)))
    assert not Run.objects.exists()


@pytest.mark.slow
def test_a_stream_goes_on_along_the_chain_from_any_place_and_tells_of_pruned_runs(sandbox):
    @agent
    def job(left: int):
        if left in (5, 4, 1):
            emit(left)
        return hand_over({"left": left - 1}) if left else wait_for("end")

    def said(run, after=0):
        return [(one.id, one.step or one.kind, one.data) for one in stream(run, after).so_far()]

    run = sandbox.run(job, {"left": 5})
    entries = [(1, "emit#0", 5), (2, "run 2/emit#0", 4), (3, "run 5/emit#0", 1)]
    assert [said(run, after) for after in range(4)] == [entries[after:] for after in range(4)]
    assert said(row(run).successor_id) == entries[1:] and said(run.report["id"]) == []
    with pytest.raises(Refused, match="no entry 4"):
        said(run, 4)

    list(pruning.prune_runs(clock.now() + timedelta(seconds=1)))
    run.signal("end")
    assert said(run) == [entries[0], (3, "gap", {"missed": 2}), (4, "end", {"status": "succeeded"})]
    assert said(run, 4) == []


def test_a_schedule_skips_its_tick_while_the_chain_goes_on(sandbox, midday):
    Schedule.objects.create(name="daily", agent="chain.listener", cron="0 0 * * *", overlap="skip")
    sandbox.advance(timedelta(days=1))
    signal(Run.objects.get(), "word", "a")
    sandbox.advance(timedelta(days=1))

    assert list(Tick.objects.order_by("at").values_list("outcome", "run__link")) == [("started", 1), ("skipped", None)]


def test_the_successor_takes_the_newest_version_whose_input_fits(sandbox):
    @agent(name="job")
    def old(word: str = ""):
        hand_over({"word": wait_for("word")})

    run = sandbox.run(old)

    @agent(name="job", version=2)
    def new(word: int):
        return word

    run.signal("word", "text")
    assert (run.report["version"], run.status) == (1, "waiting")
    run.signal("word", 5)
    assert (run.report["version"], run.result) == (2, 5)


def test_in_an_async_agent_it_is_like_a_return(sandbox):
    @tool
    async def note(what):
        done.append(what)

    @agent
    async def job(left: int):
        if left == 2:
            asyncio.ensure_future(note("forgotten"))  # noqa: RUF006
            try:
                await hand_over({"left": 1})
            finally:
                await note("finally")
        if left == 1:
            async with asyncio.TaskGroup():
                hand_over({"left": 0})
        return left

    assert sandbox.run(job, {"left": 2}).result == 0 and sorted(done) == ["finally", "forgotten"]


def swallowing():
    with contextlib.suppress(BaseException):
        hand_over()


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: each([1], lambda _: hand_over()), "belongs at the top of the agent"),
        (lambda: step(name="inner")(lambda: hand_over())(), "was called inside step"),
        (lambda: hand_over({"other": 1}), "does not fit agent"),
        (swallowing, "catches the exception"),
    ],
)
def test_a_misuse_blocks_the_run_and_names_the_cause(sandbox, mistake, said):
    run = sandbox.run(agent(name="job")(lambda: mistake()))

    assert (run.reason, Run.objects.count()) == ("error", 1) and said in run.explanation


def test_the_sandbox_notices_an_input_that_replay_would_not_give(sandbox):
    @agent
    def job(number: int = 0):
        with unchecked():
            done.append(0)
        return number or hand_over({"number": len(done)})

    with pytest.raises(AssertionError, match="does not do the same on replay"):
        sandbox.run(job)
