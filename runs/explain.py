"""Says why a run is where it is, and who can move it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from uuid import UUID

from runs import waits
from runs.models import Run, Status, Wait, Worker
from runs.text import sentence


def served_now() -> set[str]:
    """Every "agent@version" that a live worker serves."""
    return {entry for serves in Worker.objects.alive().values_list("serves", flat=True) for entry in serves}


def explanations(runs: Sequence[Run]) -> dict[UUID, str]:
    """For a list of runs, in two queries."""
    served, by_run = served_now(), defaultdict(list)
    parked = [run.id for run in runs if run.status in (Status.WAITING, Status.BLOCKED)]
    for wait in Wait.objects.filter(run_id__in=parked, closed_at=None).defer("data").order_by("id"):
        by_run[wait.run_id].append(wait)
    return {run.id: explanation(run, by_run[run.id], served) for run in runs}


def explanation(run: Run, open_waits: Sequence[Wait] | None = None, served: Collection[str] | None = None) -> str:
    if run.status == Status.SUCCEEDED:
        return sentence(run.detail or "It finished")
    if run.is_final:
        return sentence(run.detail or f"It was {run.status}")
    trouble = _worker_trouble(run, served_now() if served is None else served)
    stopping = f"{sentence(run.detail)} It ends once its effects are settled. " if run.stop else ""
    if run.status == Status.QUEUED:
        return stopping + (trouble or "It is queued, and starts by itself when a worker has a place for it.")
    if run.status == Status.RUNNING:
        pausing = ", and will pause it after the current step" if run.paused else ""
        return stopping + (trouble or f"Worker {run.owner} is running it{pausing}.")
    open_waits = list(waits.open_for(run.id).order_by("id")) if open_waits is None else open_waits
    first = next((wait for wait in open_waits if wait.reason == run.reason), None)
    text = stopping + sentence(first.detail if first else run.reason)
    if (others := len(open_waits) - 1) > 0:
        text += f" {others} other {'wait is' if others == 1 else 'waits are'} open."
    return f"{text} {trouble}" if trouble and run.reason != "version_missing" else text


def _worker_trouble(run: Run, served: Collection[str]) -> str:
    if not served:
        return "No worker is running, so it cannot move until an operator starts one with `waypost worker`."
    if f"{run.agent}@{run.version}" not in served:
        return f"No live worker serves version {run.version} of {run.agent}; an operator must start one that does."
    return ""
