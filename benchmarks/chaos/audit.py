"""Holds what arrived, and what the database says, against what was ordered."""

from collections import Counter

from waypost.checks import history
from waypost.runs.control.explain import explanation
from waypost.runs.models import Run, Status
from waypost.runs.state import blobs
from waypost.tools.models import Effect

Order = tuple[str, str]


def audit(ordered: list[Order], booked: Counter[str]) -> dict[str, list[str]]:
    wanted, runs = {what: how for how, what in ordered}, list(Run.objects.order_by("created_at"))
    wrong_results = [
        f"run {run.id} returned {blobs.readable(run.result)}"
        for run in runs
        if run.status == Status.SUCCEEDED
        and blobs.readable(run.result) != [what for _, what in blobs.readable(run.input)["orders"]]
    ]
    recorded = Counter(one.shown_arguments["what"] for one in Effect.objects.filter(status=Effect.Status.DONE))
    return {
        "duplicated": [f"{what} ({wanted.get(what)}), {count} times" for what, count in booked.items() if count > 1],
        "lost": [f"{what} ({how})" for what, how in wanted.items() if not booked[what]],
        "stuck": [f"run {run.id} is {run.status}: {explanation(run)}" for run in runs if run.status != "succeeded"],
        "inconsistent": wrong_results
        + [f"the ledger has {what} {recorded[what]} times" for what in booked if recorded[what] != 1]
        + [f"run {run.id}: {problem}" for run in runs for problem in history.discrepancies(run)],
    }
