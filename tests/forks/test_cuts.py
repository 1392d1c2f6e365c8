"""Where a fork leaves its original, and what it takes along."""

import asyncio

import pytest
from django.db import transaction

import waypost
from waypost import (
    Artifact,
    Done,
    DoNotRetry,
    Fail,
    Refused,
    agent,
    ask,
    current_run,
    each,
    generate,
    loop,
    sleep,
    spawn,
    step,
    tool,
    wait_for,
)
from waypost.forks import copying
from waypost.runs.engine import faults
from waypost.runs.models import BudgetPolicy, Checkpoint, Run, Step
from waypost.testing import SandboxRun


def test_with_no_key_it_goes_on_from_the_first_failure(sandbox, shop):
    broken = True

    @step
    def fragile() -> None:
        if broken:
            raise DoNotRetry("a bug")

    @agent
    def work():
        return [shop.pay("a", shop.work_out("a")), fragile(), shop.pay("b", 2)]

    original = sandbox.run(work)
    broken = False
    assert (original.status, original.fork().result) == ("failed", ["a=1", None, "b=2"])
    assert (shop.paid, shop.worked_out) == (["a=1", "b=2"], ["a"])


def test_a_key_that_does_not_exist_gets_the_nearest(sandbox, shop):
    with pytest.raises(Refused, match=r"no step 'workout#1'. The nearest: work_out#1"):
        sandbox.run(shop.payroll).fork("workout#1")
    assert Run.objects.count() == 1


@pytest.mark.parametrize("damage", ["changed", "no checkpoint", "no step"])
def test_damage_is_never_copied(sandbox, shop, damage):
    original = sandbox.run(shop.payroll)
    checkpoint = Checkpoint.objects.filter(step__key="pay#1")
    with transaction.atomic():
        {
            "changed": lambda: checkpoint.update(output=b'"forged"'),
            "no checkpoint": checkpoint.delete,
            "no step": Step.objects.filter(key="work_out#1").delete,
        }[damage]()
        assert original.fork().result == original.fork("pay#2").result == shop.paid == ["a=1", "b=2", "c=3"]
        transaction.set_rollback(True)


@pytest.mark.slow
def test_it_is_the_way_on_from_a_failed_budget(sandbox, shop):
    BudgetPolicy.objects.update(max_steps=4, when_exceeded="fail")
    original = sandbox.run(shop.payroll)
    assert original.reason == "budget_exceeded"
    assert original.fork().result == shop.paid == ["a=1", "b=2", "c=3"]


@pytest.mark.slow
def test_a_branch_that_waits_costs_the_others_nothing(sandbox, shop):
    shop.amounts["a"] = 100

    @agent
    def work():
        return each("abc", lambda name: shop.pay(name, shop.work_out(name)), key=str)

    fork = sandbox.run(work).fork()
    fork.approve()
    assert (fork.result, shop.worked_out) == (["a=100", "b=2", "c=3"], list("abc"))
    assert (fork.fork("each#0[c]").result, shop.worked_out) == (fork.result, list("abcc"))
    assert sorted(shop.paid) == fork.result


@pytest.mark.slow
def test_the_cut_may_lie_at_any_call_of_nested_loops(sandbox, shop):
    def inner(state):
        name, lines = state
        lines = [*lines, shop.pay(f"{name}{len(lines)}", shop.work_out(name))]
        return Done(lines) if len(lines) == 2 else [name, lines]

    def outer(lines):
        lines = lines + loop(inner, ["abc"[len(lines) // 2], []])
        return Done(lines) if len(lines) == 6 else lines

    shop.work_out = step(name="fixed")(lambda name: 1)
    paid, pay = shop.paid, shop.pay
    shop = type("Tools", (), {"pay": staticmethod(pay), "work_out": staticmethod(shop.work_out)})

    @agent
    def work():
        return loop(outer, [])

    original = sandbox.run(work)
    steps = original.report["steps"]
    assert Step.objects.filter(folded=True).count() > 12
    for one in steps:
        assert original.fork(one["key"]).result == paid, one["key"]
    assert len(paid) == 6


@pytest.mark.slow
def test_the_cut_may_lie_in_a_child_and_children_keep_their_ids(sandbox, shop):
    @agent
    def boss():
        first, second = (spawn(shop.payroll, {"names": names}) for names in ("a", "bc"))
        return [first.result(), second.result(), shop.pay(f"{current_run().id} {second.id}", 1)]

    original = sandbox.run(boss)
    child = SandboxRun(sandbox, original.report["children"][1])
    fork = child.fork("work_out#1")
    assert (fork.result, shop.worked_out, fork.report["parent"]) == (original.result, list("abcc"), None)
    assert not set(fork.report["children"]) & set(original.report["children"])
    assert fork.fork("work_out#1").fork("spawn:payroll#1").result == original.result
    assert len(shop.paid) == 4
    with pytest.raises(Refused, match="2 steps have the key 'work_out#0'"):
        original.fork("work_out#0")


@pytest.mark.slow
def test_a_failed_child_goes_on_and_a_cancelled_one_stays_so(sandbox, shop):
    broken = True

    @agent
    def helper(name: str):
        paid = shop.pay(name, 1) if name == "a" else wait_for("never")
        if broken:
            raise Fail("a bug")
        return paid

    @agent
    def boss():
        spawn(helper, {"name": "b"}).cancel()
        return spawn(helper, {"name": "a"}).result()

    original = sandbox.run(boss)
    broken = False
    fork = original.fork()
    assert (original.status, fork.result, shop.paid) == ("failed", "a=1", ["a=1"])
    assert sorted(SandboxRun(sandbox, id).status for id in fork.report["children"]) == ["cancelled", "succeeded"]


def test_an_open_detached_child_refuses_it(sandbox):
    @agent
    def watcher():
        wait_for("go")

    @agent
    def boss():
        spawn(watcher, detach=True)

    with pytest.raises(Refused, match="detached child watcher"):
        sandbox.run(boss).fork()


@pytest.mark.slow
def test_signals_answers_and_sleeps_carry_over_until_the_first_difference(sandbox, shop):
    @agent
    def work():
        amount = shop.work_out("a")
        got = wait_for("go")
        sleep(3600)
        return [amount, got, ask("Which?"), wait_for("again")]

    original = sandbox.run(work)
    original.signal("go", "first")
    sandbox.advance(3600)
    original.answer("this")
    fork = original.fork("work_out#0")
    original.signal("again", "sent to the old id")
    assert fork.result == [1, "first", "this", "sent to the old id"]
    assert fork.fork("work_out#0").result == fork.result
    shop.amounts["a"] = 2
    other = fork.fork("work_out#0")
    assert other.reason == "timer"
    sandbox.advance(3600)
    other.answer("that")
    assert other.result == [2, "first", "that", "sent to the old id"]


@pytest.mark.slow
def test_a_signal_that_reached_one_fork_reaches_the_later_ones(sandbox):
    @agent
    def work():
        return [wait_for("go") for _ in range(3)]

    original = sandbox.run(work)
    original.signal("go", 1)
    original.fork()
    original.signal("go", 2)
    sibling = original.fork()
    original.signal("go", 3)
    assert sibling.result == original.fork("wait_for:go#0").result == [1, 2, 3]


def test_model_calls_before_the_cut_keep_their_answers_under_a_new_prompt(sandbox):
    prompt = "old"

    @agent
    def work():
        return [generate(f"{prompt} {number}") for number in range(3)]

    sandbox.model.otherwise(lambda asked: asked.last)
    original = sandbox.run(work)
    prompt = "new"
    assert original.fork("generate#1").result == ["old 0", "new 1", "new 2"]


@pytest.mark.slow
def test_secrets_stay_masked_and_artifacts_come_along(sandbox, shop):
    account = "DE02120300000000202051"

    @tool(secret=["account"])
    def wire(account: str, amount: int) -> str:
        return f"sent to {account}"

    @step
    def write(name: str) -> Artifact:
        return Artifact.create(name.encode() * 9000, name=name)

    @agent
    def work():
        return [write("a").read()[:1].decode(), wire(account, shop.work_out("a")), write("b").name]

    original = sandbox.run(work)
    shop.amounts["a"] = 2
    fork = original.fork("work_out#0")
    assert fork.reason == "approval" and account not in str(fork.report)
    assert [use.name for use in Run.objects.get(id=fork.id).blob_uses.exclude(name="")] == ["a"]


@pytest.mark.slow
def test_a_fork_of_a_running_run_starts_when_that_has_stopped(sandbox, shop):
    forks = []

    def fork_meanwhile(point, run_id, key):
        if (point, key) == (faults.Point.AFTER_CALL, "pay#1") and not forks:
            forks.append(waypost.forks.starting.fork(Run.objects.get(id=run_id)))
            assert (forks[0].status, forks[0].steps.count()) == ("waiting", 0)

    faults.hooks.append(fork_meanwhile)
    try:
        original = sandbox.run(shop.payroll)
    finally:
        faults.hooks.pop()
    sandbox.settle()
    assert original.status == "cancelled"
    assert SandboxRun(sandbox, str(forks[0].id)).result == shop.paid == ["a=1", "b=2", "c=3"]


def test_a_crash_while_it_is_made_leaves_the_original_as_it_was(sandbox, shop, monkeypatch):
    shop.needs_approval = 3
    original = sandbox.run(shop.payroll)
    monkeypatch.setattr(copying, "copy_signals", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        waypost.fork(original.id)
    assert (Run.objects.count(), original.reason, len(original.approvals)) == (1, "approval", 1)


@pytest.mark.slow
def test_the_cut_may_lie_at_any_call_of_async_tasks(sandbox):
    paid = []

    @step
    async def price(name: str) -> int:
        return ord(name)

    @tool
    async def pay(name: str, amount: int) -> str:
        return paid.append(name) or name

    async def one(name):
        amount = await price(name)
        await asyncio.sleep(60)
        return await pay(name, amount)

    @agent
    async def work():
        return await asyncio.gather(*map(one, "abc"))

    original = sandbox.run(work)
    sandbox.advance(120)
    for call in original.report["steps"]:
        fork = original.fork(call["key"])
        sandbox.advance(120)
        assert fork.result == sorted(paid) == list("abc"), call["key"]


@pytest.mark.slow
def test_a_plain_call_that_waited_in_one_task_may_run_ahead_of_what_is_copied_in_another(sandbox, shop):
    async def pay(name, amount):
        return shop.pay(name, amount)

    @agent
    async def work():
        return await asyncio.gather(pay("a", 100), pay("b", 1))

    fork = sandbox.run(work).fork().fork()
    fork.approve()
    assert (fork.result, shop.paid) == (["a=100", "b=1"], ["b=1", "a=100"])
