from dataclasses import dataclass

import pytest

from waypost import DoNotRetry, Pending, Refused, Retry, agent, each, pruning, spawn, step, tool, wait_for
from waypost.runs.database import clock


@pytest.fixture
def paid():
    return []


@pytest.fixture
def work(paid):
    @tool(once=lambda invoice: invoice, approval=lambda amount: amount > 1, undo=lambda call, result: paid.pop())
    def pay(invoice: str, amount: int) -> str:
        if amount == 5:
            raise DoNotRetry("bank refused")
        paid.append(amount)
        return f"payment-{len(paid)}"

    @agent
    def work(amount: int, invoices: tuple[str, ...] = ("a",), linger: bool = False):
        results = each(invoices, lambda invoice: pay(invoice, amount))
        if linger:
            wait_for("never")
        return results

    return work


def test_a_concurrent_caller_waits_and_a_rerun_reuses_with_no_new_approval(sandbox, work, paid):
    first, second = sandbox.run(work, {"amount": 100}), sandbox.run(work, {"amount": 100})
    assert (second.reason, second.approvals) == ("tool", [])
    first.approve()
    third = sandbox.run(work, {"amount": 100, "invoices": ["a", "a"]})
    assert (first.result, second.result, third.result) == (["payment-1"], ["payment-1"], ["payment-1"] * 2)
    assert paid == [100]


def test_other_arguments_block_and_say_which(sandbox, work, paid):
    sandbox.run(work, {"amount": 1})
    run = sandbox.run(work, {"amount": 100})
    assert run.reason == "effect_conflict" and "amount: 1 became 100" in run.explanation
    run.resume(accept=True)
    assert (run.result, paid) == (["payment-1"], [1])


def test_another_runs_approval_never_covers_this_one(sandbox, work, paid):
    first = sandbox.run(work, {"amount": 5})
    first.approve()
    second = sandbox.run(work, {"amount": 50_000})
    assert (first.status, second.reason, paid) == ("failed", "approval", [])


@pytest.mark.parametrize("ending", ["reject", "cancel", "undo"])
def test_what_did_not_stay_done_leaves_the_identity_free(sandbox, work, paid, ending):
    first = sandbox.run(work, {"amount": 100, "linger": True})
    second = sandbox.run(work, {"amount": 200})
    if ending == "undo":
        first.approve()
    first.reject() if ending == "reject" else first.cancel(undo=ending == "undo")
    assert second.reason == "approval"
    second.approve()
    assert paid == [200]


@pytest.mark.slow
def test_an_edit_that_changes_the_identity_claims_the_new_one(sandbox, work, paid):
    sandbox.run(work, {"amount": 100, "invoices": ["b"]}).approve()
    run = sandbox.run(work, {"amount": 100})
    run.approve(edit={"invoice": "b"})
    assert (run.result, paid) == (["payment-1"], [100])
    assert sandbox.run(work, {"amount": 100}).reason == "approval"


@pytest.mark.parametrize("asked", ["before the edit", "after it", "after pruning"])
def test_a_run_that_asks_for_what_a_reviewer_edited_away_blocks(sandbox, work, paid, asked):
    first = sandbox.run(work, {"amount": 100})
    second = sandbox.run(work, {"amount": 100}) if asked == "before the edit" else None
    first.approve(edit={"amount": 40})
    if asked == "after pruning":
        list(pruning.prune_runs(clock.now()))
    second = second or sandbox.run(work, {"amount": 100})
    assert second.reason == "effect_conflict"
    assert asked == "after pruning" or "(amount: 40 became 100). A reviewer had edited" in second.explanation
    assert sandbox.run(work, {"amount": 40}).result == ["payment-1"]
    second.resume(accept=True)
    assert (second.result, paid) == (["payment-1"], [40])


@pytest.mark.parametrize("left", ["proposed", "unverified"])
def test_a_call_does_not_wait_for_its_own_earlier_self_after_a_change_of_key(sandbox, paid, left):
    keys = [str]

    @tool(once=lambda invoice: invoice, approval=left == "proposed", verify=lambda _: keys[0] is not str)
    def pay(invoice: str):
        paid.append(invoice)

    @agent
    def work():
        each("a", pay, key=keys[0])

    run = sandbox.run(work)
    keys[0] = str.upper
    run.approve() if run.approvals else run.resume()
    run.resume(accept=True)
    if run.approvals:
        run.approve()
    assert (run.status, paid) == ("succeeded", ["a"])


def test_an_identity_cannot_come_from_a_durable_call_that_replay_would_leave_out(sandbox):
    @step
    def number(): ...

    @tool(once=lambda: [number()])
    def pay(): ...

    @agent
    def work():
        pay()

    assert "step number was called inside once= of tool pay" in sandbox.run(work).explanation


@pytest.mark.parametrize("undo_is", ["retrying", "unknown"])
def test_once_does_not_reuse_a_payment_that_is_being_undone(sandbox, undo_is):
    world, trouble = [], [True]

    def refund(call, result):
        if trouble and undo_is == "retrying" and trouble.pop():
            raise Retry("busy", after=30)
        world.append("refund")
        if trouble and trouble.pop():
            raise ConnectionResetError

    @tool(once=lambda invoice: invoice, undo=refund)
    def pay(invoice: str) -> str:
        world.append("pay")
        return f"payment-{len(world)}"

    @agent
    def work(linger: bool = False):
        result = pay("a")
        return wait_for("never") if linger else result

    first = sandbox.run(work, {"linger": True})
    first.cancel(undo=True)
    second = sandbox.run(work)
    sandbox.advance(600)
    if undo_is == "unknown":
        first.resolve(first.effects[-1], happened=True)
    assert (first.status, second.status) == ("cancelled", "succeeded")
    assert world == ["pay", "refund", "pay"], second.result


def test_a_payment_that_an_ancestor_could_not_undo_is_reused_once_that_is_known(sandbox):
    paid, troubles = [], [DoNotRetry("too late"), Retry("busy", after=60)]

    def refund(call, result):
        raise troubles.pop()

    @tool(once=lambda invoice: invoice, undo=refund)
    def pay(invoice: str) -> str:
        paid.append(invoice)
        return "payment-1"

    @agent
    def work():
        return pay("a")

    @agent
    def parent():
        spawn(work).result(), wait_for("never")

    sandbox.run(parent).cancel(undo=True)
    second = sandbox.run(work)
    assert "is being undone" in second.explanation
    sandbox.advance(61)
    sandbox.advance(1)
    assert (second.result, paid) == ("payment-1", ["a"])


def test_once_does_not_hand_on_a_result_that_failed_verify(sandbox):
    @tool(once=lambda invoice: invoice, verify=lambda result: result == "booked")
    def pay(invoice: str) -> str:
        return "declined"

    @agent
    def work():
        return pay("a")

    first = sandbox.run(work)
    assert first.reason == "verification"
    first.cancel()
    second = sandbox.run(work)
    assert (second.status, second.reason) == ("blocked", "verification"), second.result
    second.resume(accept=True)
    assert (second.result, second.effects) == ("declined", [])


def test_a_pending_call_that_never_happened_can_free_its_identity(sandbox):
    sent = []

    @tool(once=lambda invoice: invoice)
    def pay(invoice: str) -> str | Pending:
        sent.append(invoice)
        return Pending(timeout=10)

    @agent
    def work():
        return pay("a")

    first = sandbox.run(work)
    with pytest.raises(Refused, match="still waits for the answer"):
        first.resolve(first.effects[0], happened=False)
    sandbox.advance(600)
    second = sandbox.run(work)
    assert "--did-not-happen" in second.explanation
    first.resolve(first.effects[0], happened=False)
    assert sent == ["a", "a"]


def test_an_identity_that_was_claimed_as_a_dict_is_found_as_its_object(sandbox, paid):
    @dataclass
    class Bill:
        number: str
        part: int = 0

    @tool(once=lambda bill: bill)
    def pay(bill):
        paid.append(bill)

    @agent
    def work(as_object: bool):
        pay(Bill("a") if as_object else {"number": "a", "part": 0})

    sandbox.run(work, {"as_object": False})
    assert (sandbox.run(work, {"as_object": True}).reason, len(paid)) == ("effect_conflict", 1)


def test_two_edits_that_swap_identities_do_not_wait_for_each_other(sandbox):
    paid = []

    @tool(once=lambda invoice: invoice, approval=True)
    def pay(invoice: str):
        paid.append(invoice)

    @agent
    def work(invoice: str):
        pay(invoice)

    first, second = sandbox.run(work, {"invoice": "a"}), sandbox.run(work, {"invoice": "b"})
    first.approve(edit={"invoice": "b"})
    second.approve(edit={"invoice": "a"})
    sandbox.advance(86400)
    assert sorted(paid) == ["a", "b"]
