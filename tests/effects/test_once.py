import pytest

from waypost import DoNotRetry, agent, each, step, tool, wait_for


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


def test_an_edit_that_changes_the_identity_claims_the_new_one(sandbox, work, paid):
    sandbox.run(work, {"amount": 100, "invoices": ["b"]}).approve()
    run = sandbox.run(work, {"amount": 100})
    run.approve(edit={"invoice": "b"})
    assert (run.result, paid) == (["payment-1"], [100])
    assert sandbox.run(work, {"amount": 100}).reason == "approval"


def test_a_rerun_that_asks_for_what_was_edited_reuses_the_result(sandbox, work, paid):
    sandbox.run(work, {"amount": 100}).approve(edit={"amount": 40})
    assert (sandbox.run(work, {"amount": 100}).result, paid) == (["payment-1"], [40])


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
