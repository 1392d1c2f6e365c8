"""What a cancel would end, and what an undo would reverse, before anybody confirms it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from django.db.models import Count, Exists, OuterRef, Q, QuerySet

from waypost.console import tree
from waypost.console.ops import stored
from waypost.runs.control import operating
from waypost.runs.declarations import registry
from waypost.runs.models import Run
from waypost.tools.definitions import UNREGISTERED
from waypost.tools.effects import ledger, resuming
from waypost.tools.models import Effect
from waypost.tools.models.effect import WENT_OUT

SHOWN = 50
UNDONE, PERHAPS, STAYS = "will be undone", "may be undone", "will stay"


def preview(runs: Sequence[Run], *, undo: bool) -> dict[str, Any]:
    ids = [run.id for run in runs if not run.is_final]
    attached = tree.of(*ids, detached=False)
    children = Run.objects.filter(id__in=tree.of(*ids), ended_at=None).exclude(id__in=ids)
    context: dict[str, Any] = {
        "children_ended": children.filter(id__in=attached).count(),
        "children_left": children.exclude(id__in=attached).count(),
        "pauses": operating.pauses_ended_with(ids, attached),
    }
    if not undo:
        return context
    registry.load_if_possible()
    own = Q(run__in=attached) | Q(run__in=[id for run in runs if not run.is_final for id in ledger.predecessors(run)])
    return context | fates(ledger.with_inherited(runs, own).filter(undoes=None).exclude(status=Effect.Status.UNDONE))


def fates(standing: QuerySet[Effect], *, retrying: bool = False) -> dict[str, Any]:
    """`retrying` if an undo that never went out is tried again."""
    undos = Effect.objects.filter(undoes=OuterRef("id"))
    standing = standing.order_by().annotate(tried=Exists(undos.filter(status__in=WENT_OUT) if retrying else undos))
    totals = Counter[str]()
    groups = standing.values_list("tool", "tool_version", "status", "tried").annotate(count=Count("id"))
    for tool, version, status, tried, count in groups:
        totals[_fate(Effect(tool=tool, tool_version=version, status=status), tried)[0]] += count
    newest = standing.select_related("run").defer("result", "run__input", "run__result").order_by("-first_sent_at")
    return {
        "fates": [(totals[fate], fate) for fate in (UNDONE, PERHAPS, STAYS) if totals[fate]],
        "effects": [(one, stored.hint(one.arguments, one.secret), *_fate(one, one.tried)) for one in newest[:SHOWN]],
        "more_effects": max(totals.total() - SHOWN, 0),
    }


def _fate(effect: Effect, tried: bool) -> tuple[str, str]:
    """It mirrors `undoing.undo_all`."""
    tool = resuming.tool_of(effect)
    if tried:
        return STAYS, "Its undo was already tried."
    if tool is None and effect.tool_version != UNREGISTERED:
        return PERHAPS, "If its tool has an undo. The console has not loaded it."
    if tool is None or tool.undo is None:
        return STAYS, "It has no undo."
    return (UNDONE, "") if effect.status == Effect.Status.DONE else (PERHAPS, "If it turns out to have happened.")
