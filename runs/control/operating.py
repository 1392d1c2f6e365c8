"""What operators do to runs: pause, resume and cancel."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import F, Func, Q, Value

from waypost.runs.control.explain import explanation
from waypost.runs.errors import Refused
from waypost.runs.models import BLOCKED_REASONS, Reason, Run, Step, Wait, Worker
from waypost.runs.models.step import UNVISITED
from waypost.runs.state import chains, events, lifecycle, seam, secrets, waits
from waypost.runs.text import sentence

# The block of a run whose undo would reverse what other runs rely on.
UNDO_QUESTION = waits.halting_key("undo")
OWN_PAUSE = waits.halting_key(Reason.PAUSED)


def _lock_open(run: Run, verb: str) -> Run:
    run = chains.lock_current(run, lifecycle.lock_below_parent)
    if run.is_final:
        raise Refused(f"Run {run.id} has already ended ({run.status}), so it cannot be {verb}.")
    return run


@transaction.atomic
def pause(run: Run, *, actor: str = "", note: str = "") -> Run:
    """Reaches the attached descendants. Each gets a block for this pause, beside any pause of its own."""
    run, credit = _lock_open(run, "paused"), _credit("Paused", actor, note)
    if waits.open_for(run.id).filter(key=OWN_PAUSE).exists():
        raise Refused(f"Run {run.id} is already paused.")
    events.log(run.id, "run.paused", actor=actor, note=note)
    _halt(run, OWN_PAUSE, f"{credit} An operator can resume it.")
    for below in _attached_below(run):
        # One that is cancelled without undo sends nothing more, and must get to its end.
        if below.stop in ("", Run.Stop.UNDO):
            events.log(below.id, "run.paused", note=note)
            _halt(below, _key_below(run), f"{credit} It came from {run}, and is lifted when that run is resumed.")
    return run


def _halt(run: Run, key: str, detail: str) -> None:
    waits.add(run.id, key, Reason.PAUSED, detail)
    lifecycle.refresh(run, paused=True)


def _key_below(paused: Run) -> str:
    return f"{OWN_PAUSE} {paused.id}"


def _attached_below(run: Run) -> Iterator[Run]:
    """Locked, a parent before its children. None can spawn another meanwhile, since that takes its lock."""
    for child in lifecycle.locking().filter(parent=run.id, detached=False, ended_at=None).order_by("id"):
        yield child
        yield from _attached_below(child)


def must_stand_still(run: Run) -> bool:
    """What the run's `paused` flag is to say. It refuses the next step and intent of a run that is running."""
    return any(wait.is_pause or wait.needs_acceptance for wait in waits.load_open(run.id))


@transaction.atomic
def cancel(
    run: Run, *, undo: bool = False, seen: Collection[int] | None = None, actor: str = "", note: str = ""
) -> Run:
    """Stopping lifts pauses. Without `seen`, a descendant's refuses an undo: the caller may know nothing of it."""
    run = _lock_open(run, "cancelled")
    if not undo and lifecycle.wake(run, waits.open_for(run.id).filter(key=UNDO_QUESTION), "declined", actor=actor):
        events.log(run.id, "undo.declined", actor=actor, note=note)
        return run
    if run.stop == Run.Stop.UNDO or (run.stop and not undo):
        raise Refused(f"Run {run.id} is already stopping. {explanation(run)}")
    if seen is not None or undo:
        pauses = pauses_ended_with([run.id], [below.id for below in _attached_below(run)])
        if seen is not None:
            _require_seen(run, pauses, seen)
        elif other := next((pause for pause in pauses if pause.run_id != run.id), None):
            raise Refused(
                f"Nothing was undone, because the child run {other.run_id} has a pause of its own. "
                f"{_told(other)} Or cancel it, and then ask for the undo again."
            )
    lifecycle.stop(run, Run.Stop.UNDO if undo else Run.Stop.CANCEL, _credit("Cancelled", actor, note), actor=actor)
    if undo:
        seam.above.question_undo(run)
    return run


def pauses_ended_with(run_ids: Iterable[UUID], attached: Any) -> list[Wait]:
    """Those that a cancel of these runs would lift, each once: a descendant's copy of a pause above it is left out."""
    lifted = Q(run__in=run_ids, key__startswith=OWN_PAUSE) | Q(run__in=attached, run__stop="", key=OWN_PAUSE)
    pauses = Wait.objects.filter(lifted, closed_at=None).select_related("run").defer("run__input", "run__result")
    return list(pauses.order_by("id"))


def _require_seen(run: Run, pauses: list[Wait], seen: Collection[int]) -> None:
    if unseen := next((pause for pause in pauses if pause.id not in seen), None):
        stays = "it stays as it is" if unseen.run_id == run.id else f"run {run.id} stays as it is"
        raise Refused(f"Run {unseen.run_id} was paused after you opened the page, so {stays}. {_told(unseen)}")


def _told(pause: Wait) -> str:
    return secrets.mask(pause.run_id).text(pause.detail)


@transaction.atomic
def resume(
    run: Run,
    *,
    accept: bool = False,
    version: int | None = None,
    seen: Collection[int] | None = None,
    actor: str = "",
    note: str = "",
) -> Run:
    """Clears the run's blocks, so that each is tried again. What is still wrong blocks again.

    `seen` holds the ids of the pauses that the caller has shown. Without it, a pause outlasts a resume that had another
    block to clear, since whoever came for that block may know nothing of it.
    """
    run = _lock_open(run, "resumed")
    blocks = list(waits.open_for(run.id).filter(reason__in=BLOCKED_REASONS))
    if version is None and accept and any(wait.reason == Reason.VERSION_MISSING for wait in blocks):
        version = _newest_served(run)
    if not blocks and version is None:
        raise Refused(f"Run {run.id} is not blocked, so there is nothing to resume. {explanation(run)}")
    if all(wait.is_hold for wait in blocks) and version is None:
        raise Refused(f"Run {run.id} waits only for the hold on outside writes, which an admin can lift.")
    pauses = [wait for wait in blocks if wait.is_pause]
    cleared = [wait for wait in blocks if not wait.is_pause and (accept or not wait.needs_acceptance)]
    if seen is not None:
        _require_seen(run, pauses, seen)
    if seen is not None or not cleared:
        cleared += pauses
    events.log(run.id, "run.resumed", actor=actor, note=note, accept=accept)
    if version is not None:
        _move_to_version(run, version, actor)
    for wait in cleared:
        _forgive(run, wait, accept, actor)
    waits.close(cleared, "accepted" if accept else "resumed", actor=actor)
    lifecycle.refresh(run, woken=True, paused=must_stand_still(run), crashes=0, shared_crashes=0)
    if lifted := [_key_below(run) if wait.key == OWN_PAUSE else wait.key for wait in cleared if wait.is_pause]:
        _lift_below(run, lifted, note)
    return run


def _lift_below(run: Run, keys: list[str], note: str) -> None:
    """A descendant's other blocks stay, and so does a pause of its own."""
    for below in _attached_below(run):
        if waits.close(waits.open_for(below.id).filter(key__in=keys), "resumed"):
            events.log(below.id, "run.resumed", note=note)
            lifecycle.refresh(below, woken=True, paused=must_stand_still(below))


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
