import io
import json
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command

from tests.agents.payments import payments
from tests.support.launch import eventually
from waypost import Artifact, Pending, TimedOut, agent, complete, pruning, spawn, step, submit, tool, wait_for
from waypost.approvals.models import Request
from waypost.runs.models import Blob, Event, Run, Step
from waypost.tools.models import Effect


def prune(*arguments):
    call_command("prune", *arguments, "--json", stdout=(output := io.StringIO()))
    return json.loads(output.getvalue())


@pytest.fixture
def paid():
    return []


@pytest.fixture
def work(paid):
    @step
    def think() -> str:
        return "private thoughts " * 1000

    @tool(once=lambda invoice: invoice, approval=True)
    def pay(invoice: str, payee: str):
        paid.append(invoice)
        return Artifact.create(b"receipt"), "x" * 20_000

    @agent
    def helper():
        think()

    @agent
    def work(invoice: str, payee: str = "a private name"):
        spawn(helper).result()
        receipt, text = pay(invoice, payee)
        return receipt.read(), len(text)

    return work


@pytest.mark.slow
def test_a_pruned_tree_leaves_its_identity_and_its_decisions_but_no_payload(sandbox, work, paid):
    sandbox.run(work, {"invoice": "a"}).approve(edit={"payee": "another private name"})
    sandbox.advance(timedelta(days=89))
    assert prune()["trees"] == 0
    sandbox.advance(timedelta(days=2))
    assert (prune("--dry-run")["trees"], Run.objects.count()) == (1, 2)
    assert prune() == {"trees": 1, "runs": 2, "steps": 4, "decisions": 0}

    assert not (Run.objects.exists() or Step.objects.exists() or Request.objects.exists())
    assert [bytes(blob.data) for blob in Blob.objects.all()] == [b"receipt"]
    votes = Event.objects.filter(kind="decision.archived", data__event="approval.decision").order_by("id")
    assert [(vote.data["verdict"], vote.data["tool"]) for vote in votes] == [("edit", "pay"), ("approve", "pay")]
    assert "private" not in str([*Event.objects.values(), *Effect.objects.values()])

    rerun = sandbox.run(work, {"invoice": "a", "payee": "another private name"})
    assert (rerun.result, paid) == ((b"receipt", 20_000), ["a"])
    assert sandbox.run(work, {"invoice": "a"}).reason == "effect_conflict"
    assert prune("--older-than=91", "--decisions-older-than=91")["decisions"] == 4


def test_open_runs_unanswered_effects_and_artifacts_in_use_stay(sandbox, monkeypatch):
    monkeypatch.setattr(pruning, "TREES_PER_BATCH", 1)

    @agent
    def idle(file: Artifact | None = None):
        wait_for("go")
        return file and file.read()

    @tool
    def order():
        return Pending(timeout=1)

    @agent
    def work(how: str):
        if how == "detach":
            spawn(idle, detach=True)
        elif how == "order":
            with pytest.raises(TimedOut):
                order()
        return Artifact.create(how)

    runs = {how: sandbox.run(work, {"how": how}) for how in ("detach", "plain", "order", "other")}
    reader = sandbox.run(idle, {"file": runs["plain"].result})
    sandbox.advance(10)
    assert prune("--older-than=0")["trees"] == 2
    assert {str(run.id) for run in Run.objects.filter(parent=None)} == {runs["detach"].id, runs["order"].id, reader.id}
    reader.signal("go")
    assert reader.result == b"plain"


@pytest.mark.parametrize("way", ["completed", "reused"])
def test_an_artifact_that_came_as_a_tools_result_outlives_the_run_that_made_it(sandbox, way):
    @tool(once=lambda: "scan", undo=lambda call, result: None)
    def scan() -> Artifact | Pending:
        return Artifact.create("page") if way == "reused" else Pending()

    @agent
    def maker():
        scan() if way == "reused" else Artifact.create("page")
        wait_for("never")

    @agent
    def reader():
        page = scan()
        wait_for("go")
        return page.read()

    made, run = sandbox.run(maker), sandbox.run(reader)
    if way == "completed":
        complete(run.effects[0]["key"], Artifact(Blob.objects.get().digest, 4, "artifact", "text/plain"))
    made.cancel(undo=True)
    if way == "reused":
        made.resume(accept=True), run.resume(accept=True)
    assert prune("--older-than=0")["trees"] == 1
    run.signal("go")
    assert run.result == b"page"


@pytest.mark.parametrize("arguments", [["--older-than=-1"], ["--older-than=nan"], ["--decisions-older-than=1"]])
def test_a_senseless_retention_is_refused(db, arguments):
    with pytest.raises(CommandError, match="Days must be"):
        prune(*arguments)


def test_pruning_beside_a_busy_worker_disturbs_no_run(cluster, receiver, monkeypatch):
    monkeypatch.setattr(pruning, "TREES_PER_BATCH", 3)
    cluster.load("tests.agents.payments").start_worker()
    # Every run stores the same large value, so its blob is let go of and taken up all the time.
    for _ in range(40):
        submit(payments, {"url": receiver.url, "how": "patient", "what": ["x" * 9000]})
    removed = []
    eventually(lambda: removed.append(prune("--older-than=0")["trees"]) or sum(removed) == 40)
    assert (len(receiver.bookings), Blob.objects.count()) == (40, 0)
