"""`cancel --undo` of an action whose result other runs have reused."""

import io
import threading

import pytest
from django.core.management import call_command
from django.db import connection, transaction

from tests.effects.test_control import at
from tests.support.in_process import wait_until_blocked
from waypost import Done, DoNotRetry, Retry, agent, loop, pruning, spawn, tool, wait_for
from waypost.runs.control import operating
from waypost.runs.database import clock
from waypost.runs.models import Run
from waypost.testing import Sandbox
from waypost.testing.sandbox import SandboxRun
from waypost.tools.effects import once


class Shop:
    def __init__(self):
        self.world, self.troubles = [], []

        def reverse(call, result):
            if self.troubles:
                raise self.troubles.pop()
            self.world.append("reversal")

        @tool(once=lambda: "bill", undo=reverse)
        def pay_bill():
            self.world.append("bill")

        @tool
        def ship():
            self.world.append("shipment")

        @agent
        def order(pays: str = "itself", then: str = "ship"):
            if pays == "itself":
                pay_bill()
            elif pays == "in a loop":
                loop(lambda turn: Done(None) if turn else [pay_bill()], None)
            elif pays == "by a child":
                spawn(order, {"then": "end"}).result()
            if then == "delegate":
                return spawn(order, {"pays": "nothing"}).result()
            if then != "end":
                wait_for("packed")
            if then == "ship":
                ship()

        self.order = order


@pytest.fixture
def shop():
    return Shop()


def undo_regardless(run):
    run.cancel(undo=True)
    assert run.reason == "effect_conflict"
    run.resume(accept=True)


@pytest.mark.parametrize("first_pays", ["itself", "by a child"])
@pytest.mark.parametrize("pays", ["itself", "in a loop", "by a child"])
def test_the_undo_asks_first_and_the_other_run_then_goes_on_only_if_an_operator_accepts(
    sandbox, shop, first_pays, pays
):
    first, second = sandbox.run(shop.order, {"pays": first_pays}), sandbox.run(shop.order, {"pays": pays})
    first.cancel(undo=True)
    first.resume()
    assert (first.reason, second.reason, shop.world) == ("effect_conflict", "signal", ["bill"])
    first.resume(accept=True)
    second.signal("packed")
    second.resume()
    assert (first.status, second.reason, shop.world) == ("cancelled", "effect_conflict", ["bill", "reversal"])
    assert "ordered that to be undone" in second.explanation
    second.resume(accept=True)
    assert (second.status, shop.world) == ("succeeded", ["bill", "reversal", "shipment"])


def test_the_command_says_who_relies_on_it_and_a_plain_cancel_says_no(sandbox, shop):
    first, second = sandbox.run(shop.order), sandbox.run(shop.order)
    call_command("cancel", first.id, "--undo", stdout=(output := io.StringIO()))
    assert f"order {second.id} (waiting) has reused the result of tool pay_bill#0" in output.getvalue()
    latecomer = sandbox.run(shop.order, {"then": "end"})
    assert "is being undone" in latecomer.explanation
    first.cancel()
    second.signal("packed")
    assert (first.status, second.status, latecomer.status) == ("cancelled", "succeeded", "succeeded")
    assert shop.world == ["bill", "shipment"] and "1 effect was not undone" in first.explanation


def test_a_run_that_ends_while_the_question_is_open_is_asked_about_again_and_told(sandbox, shop):
    first, second = sandbox.run(shop.order), sandbox.run(shop.order)
    first.cancel(undo=True)
    second.signal("packed")
    first.resume(accept=True)
    assert f"{second.id} (succeeded)" in first.explanation and shop.world == ["bill", "shipment"]
    first.resume(accept=True)
    assert shop.world[-1] == "reversal" and "undone after this run had ended" in second.explanation


@pytest.mark.slow
def test_a_pruned_run_still_counts(sandbox, shop):
    first, _ = sandbox.run(shop.order), sandbox.run(shop.order, {"then": "end"})
    assert sum(batch["runs"] for batch in pruning.prune_runs(clock.now())) == 1
    first.cancel(undo=True)
    assert "a pruned run has reused" in first.explanation
    first.resume(accept=True)
    assert (first.status, shop.world) == ("cancelled", ["bill", "reversal"])


@pytest.mark.slow
def test_a_child_that_was_started_on_the_strength_of_it_is_stopped_too(sandbox, shop):
    first, second = sandbox.run(shop.order), sandbox.run(shop.order, {"then": "delegate"})
    undo_regardless(first)
    child = SandboxRun(sandbox, str(Run.objects.get(parent=second.id).id))
    child.signal("packed")
    assert (second.reason, child.reason, shop.world) == ("effect_conflict", "effect_conflict", ["bill", "reversal"])


@pytest.mark.slow
def test_the_other_run_stays_stopped_while_the_undo_is_tried_and_goes_on_by_itself_if_it_fails(sandbox, shop):
    shop.troubles += [DoNotRetry("too late"), Retry("busy", after=60)]
    first, second = sandbox.run(shop.order), sandbox.run(shop.order)
    undo_regardless(first)
    second.signal("packed")
    assert (second.status, shop.world) == ("blocked", ["bill"])
    sandbox.advance(120)
    assert (first.status, second.status, shop.world) == ("cancelled", "succeeded", ["bill", "shipment"])


@pytest.mark.parametrize("then", ["ship", "return"])
def test_a_run_that_is_running_during_the_undo_neither_acts_nor_succeeds(sandbox, shop, monkeypatch, then):
    first, second = sandbox.run(shop.order), sandbox.run(shop.order, {"then": then})
    at(monkeypatch, "after_checkpoint", "wait_for:packed", lambda: undo_regardless(first))
    second.signal("packed")
    assert (second.reason, shop.world) == ("effect_conflict", ["bill", "reversal"])


@pytest.mark.slow
def test_nothing_is_asked_about_a_run_that_was_undone_itself_or_a_tool_with_no_undo(sandbox, shop):
    @tool(once=lambda: "hello")
    def greet(): ...

    @agent
    def polite():
        greet(), wait_for("never")

    for work in (shop.order, polite):
        first, second = sandbox.run(work), sandbox.run(work)
        if work is shop.order:
            second.cancel(undo=True)
        first.cancel(undo=True)
        assert first.status == "cancelled"


def test_a_reuse_that_commits_during_the_cancel_is_in_the_question(transactional_db, shop, monkeypatch):
    with Sandbox() as sandbox:
        first, defer_to = sandbox.run(shop.order), once._defer_to

        def cancel():
            with transaction.atomic():
                operating.cancel(Run.objects.get(id=first.id), undo=True)
            connection.close()

        def reuse_then_cancel(*arguments):
            defer_to(*arguments)
            rival.start()
            wait_until_blocked()

        rival = threading.Thread(target=cancel)
        monkeypatch.setattr(once, "_defer_to", reuse_then_cancel)
        second = sandbox.run(shop.order)
        rival.join()
        assert second.id in first.explanation and shop.world == ["bill"]
