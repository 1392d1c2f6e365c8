import pytest

from tests.support.receiver import search
from waypost import DoNotRetry, Refused, agent, sleep, source, spawn, step, tool, wait_for
from waypost.runs import limits
from waypost.runs.control import operating
from waypost.runs.declarations import registry
from waypost.runs.engine import faults
from waypost.runs.models import Run
from waypost.tools.effects import holding, ledger


def at(monkeypatch, point, key, action):
    """Does it once, when a call with that key reaches that point."""
    actions = [action]
    monkeypatch.setattr(faults, "hooks", [lambda *at: at[0] == point and key in at[2] and actions and actions.pop()()])


def test_a_pause_takes_hold_after_the_current_step_and_outlasts_a_wake(sandbox, monkeypatch):
    done = []

    @step
    def think(number):
        done.append(number)

    @agent
    def work():
        think(1), think(2), sleep(60), think(3)

    at(monkeypatch, "in_call", "think#0", lambda: operating.pause(Run.objects.get(), actor="operator", note="audit"))
    run = sandbox.run(work)
    assert (run.reason, done) == ("paused", [1])
    assert run.explanation == "Paused by operator: audit. An operator can resume it."
    run.resume()
    operating.pause(Run.objects.get())
    sandbox.advance(70)
    assert (run.reason, done) == ("paused", [1, 2])
    run.resume()
    assert done == [1, 2, 3]
    for action in (run.resume, run.cancel):
        with pytest.raises(Refused, match="already ended"):
            action()


@pytest.fixture
def world():
    return []


@pytest.fixture
def work(world):
    def refund(call, result):
        if call.arguments["what"] == "stuck":
            raise DoNotRetry("too late")
        world.append(f"undo {result}")

    @tool(undo=refund, approval=lambda what: what == "large")
    def book(what: str) -> str:
        world.append(what)
        return what

    @tool
    def mail():
        world.append("mail")

    @agent
    def helper(what: str):
        book(what)

    @agent
    def work():
        book("hotel"), book("stuck"), spawn(helper, {"what": "car"}).result(), mail(), book("flight")
        spawn(helper, {"what": "large"})
        wait_for("never")

    return work


def test_cancel_reaches_children_withdraws_approvals_and_knows_what_went_out(sandbox, work, world):
    run = sandbox.run(work)
    assert len(run.approvals) == 1
    row = operating.cancel(Run.objects.get(id=run.id))
    assert sorted(Run.objects.values_list("status", flat=True)) == ["cancelled", "cancelled", "succeeded"]
    assert run.approvals == []
    assert [effect.reference or effect.tool for effect in ledger.went_out(row)] == world


def test_undo_goes_newest_first_across_the_tree_and_reports_what_it_could_not_undo(sandbox, work, world):
    run = sandbox.run(work)
    run.cancel(undo=True)
    assert (run.status, world[5:]) == ("cancelled", ["undo flight", "undo car", "undo hotel"])
    stuck = next(effect for effect in run.effects if effect["reference"] == "stuck")
    assert (stuck["status"], stuck["note"]) == ("done", "It could not be undone: too late")
    assert "2 effects were not undone (book, mail)" in run.explanation


@pytest.mark.slow
def test_an_undo_that_a_child_has_tried_is_passed_over_by_its_parent(sandbox, work, world):
    @agent
    def parent():
        spawn(work), wait_for("never")

    run = sandbox.run(parent)
    operating.cancel(Run.objects.get(agent="work"), undo=True)
    sandbox.settle()
    run.cancel(undo=True)
    assert (run.status, world[5:]) == ("cancelled", ["undo flight", "undo car", "undo hotel"])


@pytest.mark.slow
def test_an_operator_can_pass_over_a_tool_that_is_gone(sandbox, work, world, monkeypatch):
    run = sandbox.run(work)
    monkeypatch.delitem(registry._definitions, ("tool", "mail"))
    run.cancel(undo=True)
    run.resume()
    assert (run.reason, world[5:]) == ("code_changed", ["undo flight"])
    run.resume(accept=True)
    assert (run.status, world[5:]) == ("cancelled", ["undo flight", "undo car", "undo hotel"])


def test_neither_the_limit_on_steps_nor_a_client_as_a_default_stops_an_undo(sandbox, world, monkeypatch):
    monkeypatch.setattr(limits, "STEPS_PER_RUN", 1)
    bank = object()

    @tool(undo=lambda call, result: world.append(call.arguments))
    def pay(amount, currency="EUR", client=bank): ...

    @agent
    def work():
        pay(1), pay(2)

    run = sandbox.run(work)
    run.cancel(undo=True)
    assert (run.status, world) == ("cancelled", [{"amount": 1, "currency": "EUR"}])


@pytest.mark.parametrize(("point", "expected"), [("before_call", []), ("in_call", ["hotel", "undo hotel"])])
def test_a_cancel_on_either_side_of_the_intent_leaves_nothing_done(sandbox, work, world, monkeypatch, point, expected):
    at(monkeypatch, point, "book#0", lambda: operating.cancel(Run.objects.get(), undo=True))
    assert (sandbox.run(work).status, world) == ("cancelled", expected)


@pytest.mark.slow
def test_an_undo_with_an_unknown_outcome_is_not_repeated_on_a_guess(sandbox, work, world, monkeypatch):
    run = sandbox.run(work)
    at(monkeypatch, "after_call", "undo:", lambda: 1 / 0)
    run.cancel(undo=True)
    sandbox.advance(100)
    assert (run.reason, world[5:]) == ("effect_unknown", ["undo flight"])
    run.resolve(run.effects[-1], happened=True)
    assert (run.status, world[5:]) == ("cancelled", ["undo flight", "undo car", "undo hotel"])


@pytest.mark.parametrize(("fault", "undone"), [("drop", ["booking-1"]), ("lose", [])])
def test_a_cancelled_run_ends_only_after_its_open_intent_is_settled(sandbox, receiver, pay_with, fault, undone):
    refunds = []
    receiver.script.append(fault)
    receiver.search_lags = True
    run = pay_with(lookup=search, undo=lambda call, result: refunds.append(result))
    run.cancel(undo=True)
    assert run.reason == "settling"
    receiver.search_lags = False
    sandbox.advance(200)
    assert (run.status, refunds, len(receiver.requests)) == ("cancelled", undone, 1)


def test_a_cancelled_run_never_resends_to_find_out(sandbox, receiver, pay_with):
    receiver.script.append("lose")
    run = pay_with(idempotent_for=86400)
    run.cancel()
    sandbox.advance(200)
    assert run.reason == "effect_unknown" and "sends nothing again to find out" in run.explanation
    run.resolve(run.effects[0], happened=False)
    assert (run.status, len(receiver.requests)) == ("cancelled", 1)


def test_sources_are_read_again_after_a_pause(sandbox, monkeypatch):
    data = [1]

    @source
    def read():
        return data[0]

    @agent
    def work():
        read(), sleep(0)

    at(monkeypatch, "in_call", "read#0", lambda: operating.pause(Run.objects.get()))
    run = sandbox.run(work)
    data[0] = 2
    run.resume()
    assert run.reason == "source_changed"


def test_an_atomic_tool_that_met_the_hold_is_charged_once(sandbox):
    @tool(atomic=True, cost=1)
    def book(): ...

    @agent
    def work():
        book()

    holding.hold(actor="admin", reason="audit")
    run = sandbox.run(work)
    holding.release(actor="admin")
    sandbox.settle()
    assert (run.status, run.report["spend"]["cost"]) == ("succeeded", "1.00")
