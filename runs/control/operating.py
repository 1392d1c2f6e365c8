"""What operators do to runs: pause, resume and cancel."""

from django.db import transaction
from django.db.models import F, Func, Value

from waypost.runs.control.explain import explanation
from waypost.runs.errors import Refused
from waypost.runs.models import BLOCKED_REASONS, Reason, Run, Step, Wait, Worker
from waypost.runs.models.step import UNVISITED
from waypost.runs.state import events, lifecycle, seam, waits
from waypost.runs.text import sentence

# The block of a run whose undo would reverse what other runs rely on.
UNDO_QUESTION = waits.halting_key("undo")


def _lock_open(run: Run, verb: str) -> Run:
    run = lifecycle.lock_below_parent(run)
    if run.is_final:
        raise Refused(f"Run {run.id} has already ended ({run.status}), so it cannot be {verb}.")
    return run


@transaction.atomic
def pause(run: Run, *, actor: str = "", note: str = "") -> Run:
    run = _lock_open(run, "paused")
    if waits.open_for(run.id).filter(key=waits.halting_key(Reason.PAUSED)).exists():
        raise Refused(f"Run {run.id} is already paused.")
    events.log(run.id, "run.paused", actor=actor, note=note)
    lifecycle.refresh(run, paused=True)
    lifecycle.halt(run, Reason.PAUSED, f"{_credit('Paused', actor, note)} An operator can resume it.")
    return run


@transaction.atomic
def cancel(run: Run, *, undo: bool = False, actor: str = "", note: str = "") -> Run:
    run = _lock_open(run, "cancelled")
    if not undo and lifecycle.wake(run, waits.open_for(run.id).filter(key=UNDO_QUESTION), "declined", actor=actor):
        events.log(run.id, "undo.declined", actor=actor, note=note)
        return run
    if run.stop == Run.Stop.UNDO or (run.stop and not undo):
        raise Refused(f"Run {run.id} is already stopping. {explanation(run)}")
    lifecycle.stop(run, Run.Stop.UNDO if undo else Run.Stop.CANCEL, _credit("Cancelled", actor, note), actor=actor)
    if undo:
        seam.above.question_undo(run)
    return run


@transaction.atomic
def resume(run: Run, *, accept: bool = False, version: int | None = None, actor: str = "", note: str = "") -> Run:
    """Clears the run's blocks, so that each is tried again. What is still wrong blocks again."""
    run = _lock_open(run, "resumed")
    blocks = list(waits.open_for(run.id).filter(reason__in=BLOCKED_REASONS))
    if version is None and accept and any(wait.reason == Reason.VERSION_MISSING for wait in blocks):
        version = _newest_served(run)
    if not blocks and version is None:
        raise Refused(f"Run {run.id} is not blocked, so there is nothing to resume. {explanation(run)}")
    events.log(run.id, "run.resumed", actor=actor, note=note, accept=accept)
    if version is not None:
        _move_to_version(run, version, actor)
    cleared = [wait for wait in blocks if accept or not wait.needs_acceptance]
    for wait in cleared:
        _forgive(run, wait, accept, actor)
    waits.close(cleared, "accepted" if accept else "resumed", actor=actor)
    lifecycle.refresh(run, woken=True, paused=cleared != blocks, crashes=0, shared_crashes=0)
    return run


def _forgive(run: Run, wait: Wait, accept: bool, actor: str) -> None:
    run.steps.filter(key=wait.data.get("step", wait.key)).update(failures_forgiven=F("failures"))
    if not accept or not wait.can_be_accepted:
        return
    events.log(run.id, "change.accepted", actor=actor, reason=wait.reason, detail=wait.detail)
    if tool := wait.data.get("tool"):
        lifecycle.refresh(run, tools=[*(run.tools or ()), tool])
    if changes := wait.data.get("changes"):
        for key, token in changes:
            mark_step(run, key, token)
        seam.above.calls_left_behind(run, {key for key, token in changes if token == UNVISITED})


def mark_step(run: Run, key: str, token: str) -> None:
    Step.objects.filter(run=run, key=key).update(marks=Func("marks", Value(token), function="array_append"))


def _newest_served(run: Run) -> int:
    served = (entry.rpartition("@") for worker in Worker.objects.alive() for entry in worker.serves)
    newest = max((int(version) for agent, _, version in served if agent == run.agent), default=0)
    if newest <= run.version:
        raise Refused(f"No live worker serves a newer version of {run.agent} than {run.version} to move the run to.")
    return newest


def _move_to_version(run: Run, version: int, actor: str) -> None:
    if version == run.version:
        raise Refused(f"Run {run.id} is already on version {version}.")
    if run.owner:
        raise Refused(f"Run {run.id} is running. Pause it, then move it to version {version}.")
    if not Worker.objects.serving(run.agent, version).exists():
        raise Refused(f"No live worker serves version {version} of {run.agent}. Start one first.")
    events.log(run.id, "run.moved", actor=actor, was=run.version, version=version)
    lifecycle.refresh(run, version=version)


def _credit(verb: str, actor: str, note: str) -> str:
    return sentence(verb + (f" by {actor}" if actor else "") + (f": {note}" if note else ""))
