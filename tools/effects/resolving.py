"""Outcomes that come from outside the run: a person's word on an unknown effect, or a receiver's late answer."""

from typing import Any

from django.db import transaction

from waypost.runs import codec
from waypost.runs.control import artifacts, lookup
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.models import Reason, Run, Step
from waypost.runs.state import blobs, lifecycle, waits
from waypost.tools.effects import ledger, resuming
from waypost.tools.models import Effect
from waypost.tools.models.effect import UNRESOLVED

Status = Effect.Status


def find(handle: str) -> tuple[Effect, int]:
    """The effect, and the attempt that the handle names."""
    key, dot, attempt = str(handle).partition(".")
    if dot and not (attempt.isascii() and attempt.isdecimal() and len(attempt) < 10):
        raise Refused(f"There is no effect {handle!r}.")
    return lookup.by_id(Effect.objects.all(), key, "effect"), int(attempt or 1)


@transaction.atomic
def happened(effect: Effect, result: Any, *, actor: str = "", note: str = "") -> Effect:
    run, effect = _lock(effect)
    if effect.status not in (Status.UNKNOWN, Status.PENDING) and not _lacks_usable_result(effect):
        raise Refused(_nothing_to_resolve(effect))
    _finish(run, effect, result, "person", actor, note)
    return effect


@transaction.atomic
def did_not_happen(effect: Effect, attempt: int, *, actor: str = "", note: str = "") -> Effect:
    run, effect = _lock(effect)
    pending = effect.status == Status.PENDING
    if not pending and (effect.status != Status.UNKNOWN or run is None):
        raise Refused(_nothing_to_resolve(effect))
    if pending and run and _still_awaits(run, effect):
        raise Refused(f"Run {run.id} still waits for the answer to {effect.handle}. Cancel it, or let it time out.")
    if attempt != effect.attempt:
        raise Refused(
            f"That names attempt {attempt}, but attempt {effect.attempt} has been sent since. "
            f"Check the receiver again, then resolve {effect.handle}."
        )
    if effect.quiet_at and effect.quiet_at > clock.now():
        raise Refused(
            f"The request may still land until {clock.in_words(effect.quiet_at)}. Check the receiver again after that."
        )
    why = note or "a person said that it did not happen"
    ledger.change(effect, Status.ABANDONED if pending else Status.PROPOSED, actor=actor, why=why, note="")
    if run:
        _wake(run, effect, actor)
    if pending and effect.undoes_id:
        original = Effect.objects.select_for_update(no_key=True).get(id=effect.undoes_id)
        ledger.wake_rivals(original.tool, original.once)
    return effect


def _still_awaits(run: Run, effect: Effect) -> bool:
    wanted = not run.is_final and (not run.stop or effect.undoes_id is not None)
    return wanted and run.steps.filter(key=effect.step_key, status=Step.Status.IN_PROGRESS).exists()


@transaction.atomic
def complete(key: str, result: Any, *, actor: str = "") -> bool:
    """Gives a pending call its answer. Returns False if it already has this very answer."""
    if len(str(key).replace("-", "")) != 32:
        raise Refused(f"There is no tool call with the key {str(key)[:80]!r}.")
    run, effect = _lock(lookup.by_id(Effect.objects.all(), key, "tool call with the key"))
    if effect.status == Status.DONE and _already_has(effect, result):
        return False
    if effect.status not in UNRESOLVED:
        raise Refused(f"The call {effect.key} is {effect.status}, so it takes no other answer.")
    _finish(run, effect, result, "completed", actor, "")
    return True


def _already_has(effect: Effect, result: Any) -> bool:
    """As the agent would get them, so that "7" repeats 7 where the tool returns an int."""
    tool, given = resuming.tool_of(effect), _outcome(effect, result)["result"]
    if effect.result is None:
        return False
    try:
        old, new = (codec.decode(one, tool.returns if tool else Any) for one in (blobs.unpack(effect.result), given))
    except codec.Mismatch:
        return False
    return codec.plain(codec.to_tree(old)) == codec.plain(codec.to_tree(new))


def _lock(effect: Effect) -> tuple[Run | None, Effect]:
    run = lifecycle.lock(effect.run_id) if effect.run_id else None
    return run, Effect.objects.get(id=effect.id)


def _lacks_usable_result(effect: Effect) -> bool:
    if effect.status != Status.DONE:
        return False
    stuck = effect.run_id and waits.open_for(effect.run_id).filter(key=effect.step_key, topic=effect.key).exists()
    return effect.result is None or bool(stuck)


def _outcome(effect: Effect, result: Any) -> dict[str, Any]:
    tool = resuming.tool_of(effect)
    returns = tool.returns if tool else Any
    try:
        value = codec.decode(given := codec.encode(result), returns)
    except codec.Unstorable as error:
        raise Refused(f"The result cannot be stored: {error}.") from None
    except codec.Mismatch as error:
        raise Refused(f"The result does not fit what tool {effect.tool} returns: {error}.") from None
    # As it was given, like a tool's own result: validators convert it on its way to the agent.
    return ledger.outcome_of(tool, value) | {"result": codec.pinned(given, returns), "note": ""}


def _finish(run: Run | None, effect: Effect, result: Any, via: str, actor: str, note: str) -> None:
    tool, outcome = resuming.tool_of(effect), _outcome(effect, result)
    expected = [codec.json_schema(tool.returns)] if tool else None
    artifacts.admit(effect.run_id, artifacts.named_in(outcome["result"], expected))
    if effect.run_id:
        blobs.keep_artifacts(effect.run_id, outcome["result"])
    else:
        blobs.pin_artifacts(effect.once_tenant, outcome["result"])
    ledger.finish(effect, outcome, via, actor=actor, why=note)
    if run:
        _wake(run, effect, actor)
    if effect.undoes and not (run and _still_awaits(run, effect)):
        _mark_undone_after_all(effect.undoes, actor)


def _mark_undone_after_all(original: Effect, actor: str) -> None:
    _, original = _lock(original)
    if original.status == Status.DONE:
        ledger.change(original, Status.UNDONE, actor=actor, why="its undo was confirmed late", note="")


def _wake(run: Run, effect: Effect, actor: str) -> None:
    lifecycle.wake(run, waits.open_for(run.id).filter(key=effect.step_key), "resolved", actor=actor)
    # An undo, of this run or of an ancestor, may be waiting for it.
    waits.make_due(Reason.TOOL, effect.key)


def _nothing_to_resolve(effect: Effect) -> str:
    if effect.status == Status.SENDING:
        return f"Effect {effect.handle} is being sent. It can be resolved only if its outcome turns out to be unknown."
    return f"Effect {effect.handle} is {effect.status}, so there is nothing of that kind to resolve."
