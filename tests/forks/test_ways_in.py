"""The commands, the API and the console."""

import asyncio
import io
import json
import re
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command
from django.urls import reverse

from tests.api.conftest import Caller
from tests.guard.clients import with_urllib
from tests.support.in_process import make_user
from waypost import TimedOut, agent, ask, generate, now, sleep, source, spawn, step, tool, wait_for
from waypost.runs.guard import writes
from waypost.runs.models import BudgetPolicy, Event, Run, Step
from waypost.tools.models import LanguageModel


def command(*arguments):
    """What it printed, and its exit code."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    try:
        call_command(*arguments, stdout=out, stderr=err)
    except SystemExit as exit:
        code = exit.code
    return json.loads(out.getvalue()) if "--json" in arguments else err.getvalue() + out.getvalue(), code


@pytest.fixture
def clerk(sandbox, shop):
    """An agent that has a model say each amount. The model repeats the last word of its prompt."""
    shop.prompt, shop.reads = "Pay {}", []

    @source
    def invoice(name: str) -> int:
        return shop.reads.append(name) or shop.amounts[name]

    @agent
    def helper(name: str):
        return shop.pay(name, int(generate(shop.prompt.format(invoice(name)))))

    @agent
    def clerk(name: str):
        shop.pay(str(now()), 1)
        return spawn(helper, {"name": name}).result()

    sandbox.model.otherwise(lambda asked: asked.last.split()[-1])
    return clerk


@pytest.mark.slow
def test_explain_tells_what_a_fork_would_do_and_show_compares_afterwards(sandbox, shop, clerk):
    original = sandbox.run(clerk, {"name": "b"})
    plan, _ = command("fork", original.id[:8], "--from", "generate#0", "--explain", "--json")

    assert (plan["copied"], plan["model_calls"], plan["model_cost"]) == (4, 1, original.report["spend"]["cost"])
    assert ([write["copied"] for write in plan["writes"]], Run.objects.count()) == ([True, False], 2)
    assert "an equal call is reused" in command("fork", original.id, "--from", "generate#0", "--explain")[0]

    shop.prompt = "Pay {}0"
    fork, _ = command("fork", original.id, "--from", "generate#0", "--reason", "a bad prompt", "--json")
    sandbox.settle()
    compared, _ = command("show", fork["id"], "--compare", "--json")
    assert [(call["step"], call["change"]) for call in compared["calls"][:2]] == [
        ("generate#0", "other arguments"),
        ("pay#0", "other arguments"),
    ]
    assert "amount: 2 became 20" in command("show", fork["id"], "--compare")[0]
    assert 'Already gone out: {"(tool)": "pay", "name": "b", "amount": 2}' in command("approvals")[0]
    event = Event.objects.get(kind="run.forked")
    assert (event.data["note"], event.actor.endswith("(command line)")) == ("a bad prompt", True)


def test_undo_lists_the_writes_and_undoes_them(sandbox, shop):
    run = sandbox.run(shop.payroll)
    assert "would be undone" in command("undo", run.id, "--explain")[0] and Run.objects.count() == 1
    with pytest.raises(CommandError, match="is not a fork"):
        command("undo", run.id, "--unreached")
    report, _ = command("undo", run.id, "--json")
    with pytest.raises(CommandError, match="already undoing"):
        command("undo", run.id)
    sandbox.settle()
    assert (report["undoes"], len(report["effects"]), len(shop.undone)) == (run.id, 3, 3)


@pytest.mark.slow
def test_rehearse_says_same_or_shows_the_first_write_that_would_differ(sandbox, shop, clerk):
    originals = [sandbox.run(clerk, {"name": name}) for name in "ab"]
    before, paid, reads = [run.report for run in originals], list(shop.paid), list(shop.reads)
    shop.amounts, shop.prompt = {}, "Kindly pay {}"

    told, code = command("rehearse", "clerk")
    assert code == 0 and "this spends at most $" in told and "[2/2]" in told and "PASSED: clerk, 2 same" in told

    shop.prompt = "Pay {}0"
    report, code = command("rehearse", "clerk", "--last", "1", "--json")
    [found] = report["runs"]
    assert (code, found["run"], found["verdict"], found["cause"]["step"]) == (
        1,
        originals[1].id,
        "differs",
        "generate#0",
    )
    assert [found["difference"][side]["arguments"]["amount"] for side in ("old", "new")] == [2, 20]
    assert "amount: 2 became 20" in command("rehearse", "helper", "--last", "1")[0]
    assert ([run.report for run in originals], shop.paid, shop.reads) == (before, paid, reads)
    assert not Run.objects.filter(ended_at=None).exists()


@pytest.mark.slow
def test_rehearse_takes_waits_and_decisions_from_the_record(sandbox, shop):
    question, shop.needs_approval = "Which?", 1

    @agent
    def patient():
        sleep(3600)
        return [wait_for("go"), ask(question), shop.pay("a", shop.work_out("a"))]

    run = sandbox.run(patient)
    sandbox.advance(3600)
    run.signal("go", 1), run.answer("this"), run.approve(edit={"amount": 7})
    assert command("rehearse", "patient")[1] == 0
    shop.needs_approval = 100
    told, code = command("rehearse", "patient")
    assert (code, "pay#0: no longer needs approval" in told) == (1, True), told
    shop.amounts["a"], shop.needs_approval = 5, 1
    told, code = command("rehearse", "patient")
    assert (code, "`--keep work_out`" in told, command("rehearse", "patient", "--keep", "work_out")[1]) == (1, True, 0)
    question = "Why?"
    assert command("rehearse", "patient", "--json")[0]["runs"][0]["difference"]["step"] == "ask#0"


@pytest.mark.slow
def test_rehearse_lets_an_async_agents_time_pass_and_stops_a_step_that_now_writes(sandbox, shop, receiver):
    posts = False

    @step
    def report() -> None:
        if posts:
            with_urllib(receiver.url, {"what": "report", "key": "report"})

    @tool(approval=True)
    async def wire() -> None: ...

    @agent
    async def work():
        report()
        with suppress(TimeoutError):
            await asyncio.wait_for(wire(), 3600)
        return shop.pay("a", 1)

    sandbox.run(work)
    sandbox.advance(4000)
    assert "PASSED: work, 1 same" in command("rehearse", "work")[0]
    posts = True
    told, code = command("rehearse", "work")
    assert (code, "this run only observes" in told, receiver.requests, shop.paid) == (1, True, [], ["a=1"])


@pytest.mark.slow
def test_rehearse_keeps_to_its_budget(sandbox, shop, clerk):
    sandbox.run(clerk, {"name": "a"})
    LanguageModel.objects.update(input_price=1000, output_price=1000)
    asked = len(sandbox.model.requests)
    report, code = command("rehearse", "clerk", "--budget", "0.0001", "--json")
    assert (code, report["runs"][0]["verdict"], Decimal(report["cost"])) == (1, "unfinished", 0)
    assert len(sandbox.model.requests) == asked
    with pytest.raises(CommandError, match="US dollars"):
        command("rehearse", "clerk", "--budget", "2,50")


@pytest.mark.slow
def test_an_operator_forks_compares_and_undoes_in_the_console(sandbox, shop, client):
    client.force_login(make_user("olga", "operator"))
    original = sandbox.run(shop.payroll)
    cut = Step.objects.get(key="work_out#1")
    page = client.get(reverse("waypost:step", args=[original.id, cut.id])).text
    address = re.search(r'href="([^"]+)">Re-run from here', page)[1]
    assert "3 writes have already gone out" in client.get(address).text
    assert (client.post(address).status_code, Run.objects.count()) == (400, 1)

    del shop.amounts["c"]
    fork = client.post(address, {"reason": "c has left"}).url
    sandbox.settle()
    assert "1 earlier write stands" in client.get(fork).text
    assert re.findall(r"name: (\w)", client.get(f"{fork}?tab=effects").text) == ["c", "a", "b"]
    assert "It was re-run as" in client.get(reverse("waypost:run", args=[original.id])).text
    assert "The first 4 calls are the same" in client.get(f"{fork}compare/").text
    assert "1 action will be undone" in client.get(f"{fork}undo/?unreached").text
    undo = client.post(f"{fork}undo/?unreached", {"reason": "paid in error"}).url
    sandbox.settle()
    assert shop.undone == ["c=3"] and "1 effect was undone" in client.get(undo).text
    trail = client.get(reverse("waypost:audit")).text
    assert "c has left" in trail and "paid in error" in trail


@pytest.mark.slow
def test_a_reviewer_sees_what_the_whole_family_has_sent(sandbox, shop, client):
    client.force_login(make_user("rita", "reviewer"))
    original = sandbox.run(shop.payroll)
    shop.amounts["c"] = 4
    [asked] = original.fork("work_out#2").approvals
    assert "<dd>3 actions" in client.get(reverse("waypost:approval", args=[asked["id"]])).text


@pytest.mark.slow
def test_the_api_forks_and_undoes(sandbox, shop):
    operator, run = Caller("olga", "operator"), sandbox.run(shop.payroll)
    wrong = operator.post(f"/runs/{run.id}/fork", {"from_step": "pay#9"})
    assert (wrong.status_code, "The nearest: pay#" in wrong.json()["detail"]) == (422, True)
    del shop.amounts["c"]
    made = operator.post(f"/runs/{run.id}/fork", {"from_step": "pay#1", "reason": "again"})
    fork = made.json()
    assert (made.status_code, fork["forked_from"], made["Location"].endswith(fork["id"])) == (201, run.id, True)
    assert operator.post(f"/runs/{fork['id']}/undo").status_code == 409
    sandbox.settle()
    assert [one["reference"] for one in operator.everything(f"/runs/{fork['id']}/unreached")] == ["c=3"]
    assert operator.post(f"/runs/{fork['id']}/undo").json()["undoes"] == fork["id"]
    sandbox.settle()
    assert (shop.paid, shop.undone) == (["a=1", "b=2", "c=3"], ["b=2", "a=1"])


def test_the_originals_key_gives_its_newest_fork(sandbox, shop):
    original = sandbox.run(shop.payroll, key="May")
    newest = original.fork().fork()
    original.fork(observe=True)
    assert sandbox.run(shop.payroll, key="May").id == newest.id


def test_rehearse_takes_declared_reads_from_the_record_unless_they_asked_a_model(sandbox, shop):
    @step(read_only=True)
    def unpaid() -> str:
        return "" if shop.paid else "a"

    @step(read_only=True)
    def judge(name: str) -> int:
        writes.see(writes.Kind.MODEL, "sends a POST")
        return shop.amounts[name]

    @agent
    def work():
        return [shop.pay(name, judge(name)) for name in unpaid()]

    sandbox.run(work)
    assert command("rehearse", "work")[1] == 0
    shop.amounts["a"] = 5
    report, code = command("rehearse", "work", "--json")
    assert (code, report["runs"][0]["unsteady_steps"]) == (1, ["judge"])


@pytest.mark.parametrize("cancels", [False, True])
def test_in_a_rehearsal_a_child_that_was_late_is_late_again(sandbox, shop, cancels):
    @agent
    def slow():
        shop.pay("a", 1), sleep(5000), shop.pay("b", 1)

    @agent
    def work():
        child = spawn(slow)
        try:
            child.result(timeout=100)
        except TimedOut:
            shop.pay("c", 1)
        return child.cancel() if cancels else child.result()

    sandbox.run(work)
    sandbox.advance(6000)
    assert "PASSED: work, 1 same" in command("rehearse", "work")[0]


def test_rehearse_keeps_a_raised_cap_and_leaves_out_a_run_that_was_stopped(sandbox, shop):
    BudgetPolicy.objects.update(max_steps=1)
    raised, stopped = (sandbox.run(shop.payroll, {"names": name}) for name in "ab")
    command("budget", raised.id, "--raise", "steps=2")
    sandbox.settle()
    sandbox.advance(timedelta(days=400))
    assert (raised.status, stopped.reason) == ("succeeded", "deadline")
    assert "PASSED: payroll, 1 same" in command("rehearse", "payroll")[0]
