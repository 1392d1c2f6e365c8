"""What release 0.1.0 did not store is worked out from what it did."""

from importlib import import_module

import pytest
from django.db import connection

from tests.effects.test_reliance import Shop
from tests.engine.test_grants import deploy
from waypost import pruning
from waypost.runs.database import clock
from waypost.runs.models import Run
from waypost.tools.models import Reuse

BACKFILL = import_module("waypost.migrations.0005_what_runs_rely_on")


def upgrade():
    Reuse.objects.all().delete()
    Run.objects.update(tools=None)
    with connection.cursor() as cursor:
        for operation in BACKFILL.Migration.operations:
            cursor.execute(*operation.sql)


def test_an_earlier_reuse_is_asked_about(sandbox):
    shop = Shop()
    first, second = sandbox.run(shop.order), sandbox.run(shop.order)
    upgrade()
    first.cancel(undo=True)
    assert second.id in first.explanation


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("pays", ["itself", "by a child"])
def test_a_run_whose_reused_result_was_undone_earlier_is_blocked(sandbox, pays, pruned):
    shop = Shop()
    first, second = sandbox.run(shop.order), sandbox.run(shop.order, {"pays": pays})
    Reuse.objects.all().delete()
    first.cancel(undo=True)
    if pruned:
        list(pruning.prune_runs(clock.now()))
    upgrade()
    second.signal("packed")
    second.resume()
    assert (second.reason, shop.world) == ("effect_conflict", ["bill", "reversal"])
    second.resume(accept=True)
    assert second.status == "succeeded"


@pytest.mark.parametrize("by", ["itself", "a later child"])
@pytest.mark.parametrize(
    ("in_use", "tools", "goes_on"), [(True, ["refund"], True), (False, ["refund"], False), (False, None, True)]
)
def test_an_open_run_may_call_the_tools_that_its_agent_had_been_using(sandbox, by, in_use, tools, goes_on):
    desk = deploy(paid := [], tools)
    if in_use:
        sandbox.run(desk, {"by": by}).signal("go")
    run = sandbox.run(desk, {"by": by})
    upgrade()
    run.signal("go")
    assert (run.status == "succeeded", len(paid)) == (goes_on, in_use + goes_on)
    assert goes_on or Run.objects.get(reason="code_changed")
