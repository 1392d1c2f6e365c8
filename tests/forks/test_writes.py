"""In a family of forks, no write goes out twice unless a person approved exactly that."""

from datetime import timedelta

import pytest

from tests.guard.clients import with_urllib
from waypost import DoNotRetry, Notes, Pending, Refused, agent, last_call, pruning, recorded, step, tool, wait_for
from waypost.runs.database import clock
from waypost.runs.models import Checkpoint, RetryPolicy, Run
from waypost.tools.effects.step_writes import StepWrites
from waypost.tools.models import Effect


def sides(request):
    return [{fact["label"]: fact["value"] for fact in group["facts"]} for group in request["evidence"]]


def unreached(run):
    return [effect["reference"] for effect in run.report["unreached"]]


@pytest.mark.slow
def test_an_equal_write_is_reused_and_what_came_before_the_cut_is_copied(sandbox, shop):
    original = sandbox.run(shop.payroll)
    fork = original.fork("work_out#1")

    assert fork.result == original.result == shop.paid == ["a=1", "b=2", "c=3"]
    assert shop.worked_out == list("abcbc")
    assert [step["via"] for step in fork.report["steps"] if step["name"] == "pay"] == [None, "reused", "reused"]
    assert (fork.report["forked_from"], original.report["forks"], unreached(fork)) == (original.id, [fork.id], [])


@pytest.mark.slow
def test_a_changed_write_asks_with_old_beside_new_and_one_no_longer_made_can_be_undone(sandbox, shop):
    original = sandbox.run(shop.payroll)
    shop.amounts = {"a": 1, "b": 20}
    fork = original.fork("work_out#1")

    assert shop.paid == ["a=1", "b=2", "c=3"]
    assert [(side["name"], side["amount"]) for side in sides(*fork.approvals)] == [("b", 2), ("b", 20)]
    assert fork.approvals[0]["summary"] == "In addition to an earlier call: pay"
    fork.approve()
    assert (fork.result, unreached(fork)) == (["a=1", "b=20"], ["b=2", "c=3"])
    undo = fork.undo(unreached=True)
    assert (shop.undone, unreached(fork), fork.status) == (["c=3", "b=2"], [], "succeeded")
    assert "2 effects were undone" in undo.explanation


def test_a_request_says_that_a_hidden_argument_has_changed(sandbox):
    account = "first"

    @tool(secret=["account", "pin"])
    def wire(account: str, pin: int) -> None: ...

    @agent
    def work():
        wire(account, 1)

    original = sandbox.run(work)
    account = "second"
    old, new = sides(*original.fork("wire#0").approvals)
    assert (old["account"], new["account"], new["pin"]) == ("••••••", "•••••• (another value)", "••••••")


def test_each_write_is_used_once_and_a_further_one_follows_the_ordinary_rules(sandbox, shop):
    shop.amounts = {"a": 1}
    names = ["a", "a"]

    @agent
    def twice():
        return [shop.pay(name, 1) for name in names]

    original = sandbox.run(twice)
    names += ["a", "b"]
    assert original.fork("pay#1").result == shop.paid == ["a=1", "a=1", "a=1", "b=1"]


@pytest.mark.slow
def test_forks_of_forks_answer_for_the_whole_family(sandbox, shop):
    original = sandbox.run(shop.payroll)
    shop.amounts["b"] = 20
    second = original.fork("work_out#0")
    second.approve()
    third = second.fork("work_out#2")
    assert (third.result, unreached(third)) == (["a=1", "b=20", "c=3"], ["b=2"])
    # A sibling finds what its original never saw.
    assert original.fork("work_out#1").result == third.result
    shop.amounts["b"] = 2
    last = third.fork("work_out#0")
    assert (last.result, unreached(last)) == (original.result, ["b=20"])
    assert shop.paid == ["a=1", "b=2", "c=3", "b=20"]


@pytest.mark.slow
def test_a_second_fork_cancels_the_first_and_no_approval_carries_over(sandbox, shop):
    shop.amounts["c"] = 300
    original = sandbox.run(shop.payroll)
    [asked] = original.approvals
    first = original.fork()
    second = original.fork()

    assert (original.status, first.status, second.reason) == ("cancelled", "cancelled", "approval")
    with pytest.raises(Refused, match="withdrawn"):
        original.reject(asked)
    second.approve()
    shop.amounts["c"] = 301
    third = second.fork("work_out#2")
    assert (third.reason, shop.paid) == ("approval", ["a=1", "b=2", "c=300"])


@pytest.mark.slow
def test_a_write_that_a_reviewer_edited_goes_by_what_the_agent_gave(sandbox, shop):
    amount = 900

    @agent
    def one():
        paid = shop.pay("a", amount)
        call = recorded([last_call()])["pay#0"]
        return shop.work_out(f"{paid} {call.edited['amount']} {call.acted}") or paid

    original = sandbox.run(one)
    original.approve(edit={"amount": 50})
    assert original.fork("pay#0").result == original.fork("work_out#0").fork("work_out#0").result == "a=50"
    assert set(shop.worked_out) == {"a=50 50 True"}
    amount = 50
    assert [side["amount"] for side in sides(*original.fork("pay#0").approvals)] == [50, 50]
    assert shop.paid == ["a=50"]


@pytest.mark.slow
def test_every_call_of_a_renamed_tool_asks_in_later_forks_too(sandbox, shop):
    @tool
    def transfer(name: str, amount: int) -> str:
        return shop.paid.append(name) or name

    paying = shop.pay

    @agent
    def both():
        return [paying(name, 1) for name in "ab"]

    original = sandbox.run(both)
    paying = transfer
    fork = original.fork("pay#0")
    fork.approve()
    assert (fork.reason, fork.fork().reason, shop.paid) == ("approval", "approval", ["a=1", "b=1", "a"])


@pytest.mark.slow
def test_what_a_fallback_wrote_stands_for_the_call_that_fell_back(sandbox, shop):
    RetryPolicy.objects.update(max_attempts=1)
    down, amount = {"b"}, 1

    @tool(fallback=shop.pay, atomic=True)
    def first_choice(name: str, amount: int) -> str:
        if name in down:
            raise ConnectionError
        return shop.paid.append(f"first {name}") or name

    @agent
    def both():
        return [first_choice("a", 1), first_choice("b", amount)]

    original = sandbox.run(both)
    down.clear()
    for key in ("first_choice#1", "first_choice#1[!fallback]/pay#0"):
        fork = original.fork(key)
        assert (fork.result, unreached(fork)) == (["a", "b=1"], [])
    amount = 2
    assert (original.fork("first_choice#1").reason, shop.paid) == ("approval", ["first a", "b=1"])


@pytest.mark.slow
def test_once_and_atomic_writes_are_reused_and_notes_stay_with_the_family(sandbox):
    posted, amount = [], 5

    @tool(once=lambda number: number)
    def post_bill(number: int, amount: int) -> int:
        return posted.append(number) or amount

    @tool(atomic=True)
    def note() -> None:
        Notes("run").write(f"note {len(Notes('run').read())}", "text")

    @step
    def notes() -> list[str]:
        return list(Notes("run").read())

    @agent(memory=["run"])
    def book():
        return [post_bill(1, amount), post_bill(1, amount), note(), notes()]

    original = sandbox.run(book)
    assert original.fork("post_bill#0").result == original.result == [5, 5, None, ["note 0"]]
    amount = 6
    assert (original.fork("post_bill#0").reason, posted) == ("effect_conflict", [1])


@pytest.mark.slow
def test_a_repeatable_write_is_made_again_once_something_has_differed(sandbox):
    states, middle = [], "open"

    @tool(repeatable=True)
    def set_state(state: str) -> None:
        states.append(state)

    @agent
    def ticket():
        set_state(middle)
        set_state("closed")

    original = sandbox.run(ticket)
    assert (original.fork("set_state#0").status, states) == ("succeeded", ["open", "closed"])
    middle = "held"
    fork = original.fork("set_state#0")
    fork.approve()
    assert (fork.status, states[2:], len(fork.report["unreached"])) == ("succeeded", ["held", "closed"], 1)
    # Nothing differs from the original now, but another fork has written since.
    middle = "open"
    assert (original.fork("set_state#0").status, states[4:]) == ("succeeded", ["open", "closed"])


@pytest.mark.slow
def test_a_step_that_writes_asks_first_and_a_rejection_keeps_the_earlier_result(sandbox, receiver):
    what = "rent"

    @step
    def careless(what: str) -> str:
        return with_urllib(receiver.url, {"what": what, "key": what}) or what

    @agent
    def work():
        return careless(what)

    original = sandbox.run(work)
    fork = original.fork("careless#0")
    fork.reject()
    assert (fork.result, receiver.booked) == (original.result, {"rent": 1})
    original.fork("careless#0").approve()
    assert receiver.booked == {"rent": 2}
    what = "tax"
    fork = original.fork("careless#0")
    assert (fork.reason, receiver.booked) == ("approval", {"rent": 2})
    fork.approve(edit={"what": "fee"})
    assert (fork.status, receiver.booked) == ("succeeded", {"rent": 2, "fee": 1})


def test_a_step_that_release_0_1_0_ran_unwatched_asks_before_it_writes(sandbox, receiver, monkeypatch):
    @step
    def careless() -> None:
        with_urllib(receiver.url, {"what": "rent", "key": str(len(receiver.requests))})

    @agent
    def work():
        careless()

    with monkeypatch.context() as patch:
        patch.setattr(StepWrites, "on_write", lambda *_: None)
        original = sandbox.run(work)
    Checkpoint.objects.update(position=None)
    fork = original.fork("careless#0")
    assert (fork.reason, receiver.booked) == ("approval", {"rent": 1})
    fork.approve()
    assert (fork.status, receiver.booked) == ("succeeded", {"rent": 2})


@pytest.mark.slow
def test_a_tool_that_holds_the_agents_variables_is_not_reused_once_something_has_differed(sandbox, shop):
    @agent
    def work():
        amount = shop.work_out("a")

        @tool
        def pay_it() -> int:
            return shop.paid.append(amount) or amount

        return pay_it()

    original = sandbox.run(work)
    assert original.fork("work_out#0").result == 1
    shop.amounts["a"] = 2
    kept = original.fork("work_out#0")
    kept.reject()
    changed = original.fork("work_out#0")
    changed.approve()
    assert (kept.result, changed.result, shop.paid) == (1, 2, [1, 2])


@pytest.mark.slow
def test_an_undone_write_moves_the_cut_and_is_made_anew(sandbox, shop):
    original = sandbox.run(shop.payroll)
    original.undo()
    assert (shop.undone, original.status) == (["c=3", "b=2", "a=1"], "succeeded")
    fork = original.fork("pay#2")
    assert (fork.result, shop.paid) == (original.result, original.result * 2)
    assert shop.worked_out == list("abcbc")


@pytest.mark.slow
def test_undoing_what_a_fork_relies_on_asks_first_and_then_stops_it(sandbox, shop):
    @agent
    def patient():
        return [shop.pay("a", 1), shop.pay("b", 2), wait_for("go")]

    original = sandbox.run(patient)
    fork = original.fork("pay#1")
    undo = original.undo()
    assert (undo.reason, shop.undone) == ("effect_conflict", [])
    with pytest.raises(Refused, match="is undoing"):
        fork.fork()
    undo.resume(accept=True)
    assert (fork.reason, shop.undone) == ("effect_conflict", ["b=2", "a=1"])
    assert fork.fork().reason == "signal"
    assert shop.paid == ["a=1", "b=2"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("ended", [True, False])
def test_the_undo_of_a_fork_takes_in_what_it_took_over(sandbox, shop, ended):
    shop.amounts["c"], shop.needs_approval = 3, 100 if ended else 3
    fork = sandbox.run(shop.payroll).fork("work_out#0").fork("work_out#1")
    fork.undo() if ended else fork.cancel(undo=True)
    assert shop.undone == shop.paid[::-1] != []


@pytest.mark.slow
def test_an_undo_that_never_went_out_can_be_tried_again_and_what_cannot_be_undone_is_refused(sandbox, shop):
    undone, down = [], True

    def refund(call, result):
        if down:
            raise DoNotRetry("closed today")
        undone.append(result)

    @tool(undo=refund)
    def charge() -> str:
        return "c1"

    @tool
    def mail() -> None: ...

    @agent
    def work():
        return charge(), mail(), wait_for("go")

    run = sandbox.run(work)
    with pytest.raises(Refused, match="cancel --undo"):
        run.undo()
    run.signal("go")
    assert "2 effects were not undone" in run.undo().explanation
    down = False
    undo = run.undo()
    assert undone == ["c1"]
    for attempt, words in [
        (run.undo, "mail declares no undo="),
        (undo.undo, "itself an undo"),
        (undo.fork, "is an undo"),
    ]:
        with pytest.raises(Refused, match=words):
            attempt()


@pytest.mark.parametrize("outcome", ["unknown", "pending"])
def test_a_write_in_doubt_refuses_the_fork_until_it_is_resolved(sandbox, outcome):
    calls = []

    @tool(timeout=1)
    def wire() -> str | Pending:
        calls.append(1)
        if outcome == "unknown":
            raise ConnectionError
        return Pending()

    @agent
    def work():
        return wire()

    run = sandbox.run(work)
    sandbox.advance(60)
    with pytest.raises(Refused, match="resolve"):
        run.fork()
    assert Run.objects.count() == 1 and run.status != "cancelled"
    run.resolve(run.effects[0], happened=True, result="w1")
    assert (run.fork("wire#0").result, calls) == ("w1", [1])


@pytest.mark.slow
def test_a_family_is_pruned_as_one(sandbox, shop):
    def prune():
        list(pruning.prune_runs(clock.now() - timedelta(days=90)))
        return Run.objects.count()

    original = sandbox.run(shop.payroll)
    original.fork("pay#0", observe=True)
    sandbox.advance(timedelta(days=100))
    fork = original.fork("pay#1")
    assert prune() == 2
    assert fork.fork("pay#0").result == shop.paid
    sandbox.advance(timedelta(days=100))
    assert (prune(), Effect.objects.count()) == (0, 0)


@pytest.mark.slow
def test_after_a_restore_every_write_of_a_fork_asks(sandbox, shop):
    shop.needs_approval = 2
    original = sandbox.run(shop.payroll)
    Run.objects.update(lost_from=clock.now(), lost_until=clock.now())
    shop.needs_approval = 100
    assert (original.fork().reason, shop.paid) == ("approval", ["a=1"])


@pytest.mark.slow
def test_an_observing_fork_leaves_its_family_alone(sandbox, shop):
    shop.amounts["c"] = 300
    original = sandbox.run(shop.payroll)
    shop.amounts["b"] = 20
    fork = original.fork("work_out#0", observe=True)

    assert [effect["arguments"]["amount"] for effect in fork.effects] == [20, 300]
    assert [effect["needs_approval"] for effect in fork.effects] == [True, True]
    assert (original.reason, shop.paid) == ("approval", ["a=1", "b=2"])
    original.cancel(undo=True)
    assert shop.undone == ["b=2", "a=1"]


def test_a_payment_that_moves_to_another_tool_of_the_original_asks(sandbox, shop):
    @tool
    def wire(name: str, amount: int) -> None:
        shop.paid.append(f"{name} by wire")

    ways = {"a": wire, "b": shop.pay}

    @agent
    def work():
        for name, way in ways.items():
            way(name, 1)

    original = sandbox.run(work)
    ways["b"] = wire
    fork = original.fork("pay#0")
    assert (shop.paid, [side["(tool)"] for side in sides(*fork.approvals)]) == (["a by wire", "b=1"], ["pay", "wire"])


@pytest.mark.slow
def test_a_copied_write_that_the_code_now_makes_later_is_not_repeated_unasked(sandbox, shop):
    names = "a"

    @agent
    def work():
        return [shop.pay(name, 1) for name in names]

    original, names = sandbox.run(work), "ba"
    fork = original.fork()
    assert f"`fork {fork.id[:8]} --from 'pay#0'`" in fork.explanation
    fork.resume(accept=True)
    assert (shop.paid, fork.reason) == (["a=1"], "approval")
    (again := fork.fork("pay#0")).approve()
    assert (shop.paid, again.result) == (["a=1", "b=1"], ["b=1", "a=1"])
