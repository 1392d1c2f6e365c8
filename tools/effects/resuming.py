"""The tools' part in the resume procedure, and in a run's ending."""

from typing import Any

from waypost.runs import codec
from waypost.runs.database import clock, prepared
from waypost.runs.declarations import registry
from waypost.runs.declarations.parameters import Arguments
from waypost.runs.engine.interrupts import PASS_THROUGH, Suspend
from waypost.runs.engine.session import Session
from waypost.runs.errors import describe
from waypost.runs.models import Reason, Step
from waypost.tools.definitions import UNREGISTERED, ToolDefinition
from waypost.tools.effects import settling
from waypost.tools.effects.action import timeout_of
from waypost.tools.models import Effect
from waypost.tools.models.effect import OPEN

MISMATCH = "target changed"


def tool_of(effect: Effect) -> ToolDefinition | None:
    if effect.tool_version == UNREGISTERED:
        return None
    found = registry.find("tool", effect.tool, effect.tool_version) or registry.find("tool", effect.tool)
    return found if isinstance(found, ToolDefinition) and found.is_findable else None


def arguments_of(session: Session, tool: ToolDefinition | None, effect: Effect) -> Arguments:
    """As typed as the code at hand can make them."""
    stored = session.unpack(effect.arguments)
    try:
        return tool.parameters.restore(stored) if tool else codec.decode_loosely(stored)
    except codec.Mismatch:
        return codec.decode_loosely(stored)


def _open_effects(session: Session) -> list[Effect]:
    condition = "run_id = %s AND status = ANY(%s) ORDER BY sent_at"
    return session.journal.read(lambda: prepared.select(Effect, condition, [session.run.id, OPEN]))


def settle_all(session: Session) -> list[str]:
    """Before replay. An effect that only its own call can make sense of is settled when replay reaches it."""
    if not any(
        one.kind == "tool" and not one.finished and one.key not in session.waits for one in session.saved.values()
    ):
        return []
    found = []
    for effect in _open_effects(session):
        tool = tool_of(effect)
        if effect.step_key in session.waits:
            continue
        tool = tool and tool.in_force(session, effect.step_key)
        if session.dry_run:
            session.dry_run.looked_up.append(f"{effect.step_key}: {_plan(session, tool, effect)}")
            continue
        settling.mark_interrupted(session, tool, effect)
        stored = session.unpack(effect.arguments)
        arguments = tool.parameters.restore_exactly(stored) if tool and not tool.is_closure else None
        if arguments is not None:
            settling.settle(session, tool, effect, arguments)
        found.append(f"{effect.step_key} is {effect.status}")
    return found


def _plan(session: Session, tool: ToolDefinition | None, effect: Effect) -> str:
    if tool and settling.may_resend(tool, effect, session.journal.read(clock.now)):
        return f"its outcome is unknown, and it would be sent again with the key {effect.key}"
    if tool and tool.lookup:
        return f"its outcome is unknown, and it would be looked up by the key {effect.key}"
    return f"its outcome is unknown, and a person must resolve {effect.handle}"


def settle_before_ending(session: Session) -> None:
    """No run ends with an open intent. It sends nothing again, since it no longer wants the action."""
    unsettled = False
    for effect in _open_effects(session):
        if effect.step_key in session.waits:
            unsettled = True
        elif effect.undoes_id is None:
            tool = tool_of(effect)
            settling.mark_interrupted(session, tool, effect)
            unsettled |= not settling.settle(
                session, tool, effect, arguments_of(session, tool, effect), resending=False
            )
    if unsettled:
        raise Suspend


def recheck_all(session: Session) -> list[str]:
    rechecking = {tool.name for tool in registry.everything("tool") if getattr(tool, "recheck", None)}
    keys = [
        key
        for key, one in session.saved.items()
        if one.kind == "tool"
        and one.name in rechecking
        and one.status == Step.Status.VERIFIED
        and MISMATCH not in one.marks
    ]
    if not keys or not session.reads_again:
        return []
    effects = session.run.effects.filter(step_key__in=keys, status=Effect.Status.DONE).order_by("sent_at")
    problems = {one.step_key: _recheck(session, one) for one in session.journal.read(lambda: list(effects.all()))}
    if changed := {key: problem for key, problem in problems.items() if problem}:
        session.halt(
            Reason.SOURCE_CHANGED,
            " ".join(f"The target of tool {key} {problem}." for key, problem in list(changed.items())[:5])
            + " An operator can put it right and resume, or go on with the recorded result: `resume --accept`.",
            changes=[(key, MISMATCH) for key in changed],
        )
    return list(problems)


def _recheck(session: Session, effect: Effect) -> str:
    tool, key = tool_of(effect), f"{effect.step_key} recheck"
    if tool is None or (recheck := tool.recheck) is None:
        return ""
    if key in session.run.timed_out_calls and not session.dry_run:
        session.journal.transaction(lambda: session.forget_timeout(key))
        return "could not be checked in time"
    step = settling.tool_call(tool, effect, arguments_of(session, tool, effect))

    def work() -> Any:
        with tool.masking_errors(step.arguments):
            return recheck(step, codec.decode(session.saved[effect.step_key].output, tool.returns))

    try:
        matches = session.consult(key, f"recheck= of {effect.step_key}", timeout_of(tool), work)
    except PASS_THROUGH:
        raise
    except BaseException as error:
        return f"could not be checked ({describe(error)})"
    return "" if matches else f"no longer matches its recorded result ({effect.reference or effect.key})"
