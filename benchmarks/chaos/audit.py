"""Holds what arrived, and what the database says, against what was ordered."""

from collections import Counter
from collections.abc import Collection

from django.db.models import Q

from waypost.checks import history
from waypost.runs.control.explain import explanation
from waypost.runs.models import Run, Status
from waypost.tools.models import Effect


def reported_duplicates() -> set[str]:
    """The orders that Waypost itself says may have been carried out twice."""
    return {one.shown_arguments["what"] for one in Effect.objects.filter(duplicated=True)}


def audit(
    ordered: list[tuple[str, str]], booked: Counter[str], in_window: Collection[str] = ()
) -> dict[str, list[str]]:
    """`in_window` are the orders that a worker sent which had been frozen for longer than the guarantee covers."""
    wanted, reported = {what: how for how, what in ordered}, reported_duplicates()
    twice = {what: f"{what} ({wanted.get(what)}), {count} times" for what, count in booked.items() if count > 1}
    recorded = Counter(one.shown_arguments["what"] for one in Effect.objects.filter(status=Effect.Status.DONE))
    replaced = Q(status=Status.CANCELLED, id__in=Run.objects.exclude(forked_from=None).values("forked_from"))
    stuck = Run.objects.exclude(Q(status__in=[Status.SUCCEEDED, Status.HANDED_OVER]) | replaced).order_by("created_at")
    return {
        "duplicated": [words for what, words in twice.items() if what not in in_window or booked[what] > 2],
        "unreported": [words for what, words in twice.items() if what in in_window and what not in reported],
        "lost": [f"{what} ({how})" for what, how in wanted.items() if not booked[what]],
        "stuck": [f"run {run.id} is {run.status}: {explanation(run)}" for run in stuck],
        "inconsistent": [f"the ledger has {what} {recorded[what]} times" for what in booked if recorded[what] != 1]
        + [f"run {run.id}: {problem}" for run in Run.objects.all() for problem in history.discrepancies(run)],
    }
