"""`cancel --undo`: compensates a run's effects and its attached descendants', newest first.

Each undo is a tool call of the cancelled run, with an intent and a key of its own, so a crash never repeats one.
"""

from dataclasses import replace
from datetime import timedelta

from django.db.models import Q

from waypost.runs import codec
from waypost.runs.database import clock
from waypost.runs.declarations import options
from waypost.runs.declarations.definitions import definition_of
from waypost.runs.engine.interrupts import Suspend
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Session
from waypost.runs.engine.steps import PASSED_OVER
from waypost.runs.errors import Recordable, StepFailed
from waypost.runs.models import Reason, Run, Step, Wait
from waypost.runs.state import lifecycle, waits
from waypost.runs.text import clean
from waypost.tools.definitions import UNREGISTERED, ToolDefinition
from waypost.tools.effects import calling, delivery, ledger, reliance, resuming, settling
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect

DESCENDANTS = "undo: descendants"
ANSWERS = "undo: answers"
LOOK_AGAIN_AFTER = timedelta(seconds=30)


def undo_all(session: Session) -> None:
    if session.run.stop != Run.Stop.UNDO:
        return
    run, journal = session.run, session.journal
    if not (declined := journal.read(lambda: reliance.is_declined(run))):
        if journal.transaction(lambda: reliance.ask(lifecycle.lock(run.id))):
            raise Suspend
        journal.read(lambda: reliance.warn_all(run))
        if journal.transaction(lambda: _wait_for_descendants(session) or _wait_for_answers(session)):
            raise Suspend
    # An undo that a descendant has tried, when it was cancelled itself, is not made a second time.
    due = Q(status=Effect.Status.DONE, undoes=None) & (Q(undo=None) | Q(undo__run=session.run))
    for effect in session.journal.read(lambda: list(ledger.answered_for(session.run).filter(due).reverse())):
        if declined and f"undo:{effect.key}" not in session.saved:
            continue
        tool = resuming.tool_of(effect)
        if tool and tool.undo:
            _undo(session, tool, effect)
        elif tool is None and effect.tool_version != UNREGISTERED:
            _require_leave_to_pass_over(session, effect.tool)
    journal.read(lambda: reliance.conclude(run))
    journal.transaction(lambda: _sum_up(run))


def _require_leave_to_pass_over(session: Session, tool: str) -> None:
    step = LiveStep(Scope(session), "block", "block", key=f"undo:{tool}")
    if step.finished:
        return
    if step.saved is None or PASSED_OVER not in step.saved.marks:
        step.wait(
            Reason.CODE_CHANGED,
            f"It is being undone, but this worker has no tool {tool} to ask how. A developer can restore the tool, "
            "or an operator can leave what it did as it is: `resume --accept`.",
            changes=[(step.key, PASSED_OVER)],
        )
    step.finish(codec.encode(None))


def _sum_up(run: Run) -> None:
    effects = list(ledger.answered_for(run).filter(undoes=None).values_list("tool", "status"))
    left = [tool for tool, status in effects if status != Effect.Status.UNDONE]
    detail = f"{run.detail} {_count(len(effects) - len(left))} undone."
    if left:
        detail += f" {_count(len(left))} not undone ({', '.join(dict.fromkeys(left))})."
    Run.objects.filter(id=run.id).update(detail=clean(detail))


def _count(effects: int) -> str:
    return "1 effect was" if effects == 1 else f"{effects} effects were"


def _wait_for_descendants(session: Session) -> Wait | None:
    """They may still be settling an intent, and what they did is undone too."""
    for run in ledger.attached(session.run)[1:]:
        if not run.is_final:
            detail = f"It waits for {run.agent} {run.id} to stop, and then undoes what was done."
            due_at = session.journal.now + LOOK_AGAIN_AFTER
            return waits.add(session.run.id, DESCENDANTS, Reason.CHILDREN, detail, topic=str(run.id), due_at=due_at)
    return None


def _wait_for_answers(session: Session) -> Wait | None:
    """A call that went out can be undone only once its receiver has said what came of it."""
    pending = ledger.went_out(session.run).filter(status=Effect.Status.PENDING, undoes=None)
    # Locked, so that an answer either comes first or finds this wait.
    for effect in pending.select_for_update(no_key=True):
        tool, step = resuming.tool_of(effect), Step.objects.filter(run=effect.run, key=effect.step_key)
        due_at = step.values_list("due_at", flat=True).first()
        if tool and tool.undo and due_at and due_at > session.journal.now:
            detail = (
                f"It waits until {clock.in_words(due_at)} for the answer to tool {effect.step_key}, and then undoes "
                f"what was done. An operator can give it: {effect.resolve_command}."
            )
            return waits.add(session.run.id, ANSWERS, Reason.TOOL, detail, topic=effect.key, due_at=due_at)
    return None


def _undo(session: Session, tool: ToolDefinition, effect: Effect) -> None:
    undoer = _undoer(tool)
    sent = resuming.arguments_of(session, tool, effect)
    # It is stored with the undo's intent, so a default such as a client object is left out.
    original = replace(settling.tool_call(tool, effect, sent), arguments=tool.parameters.completed(sent))
    arguments = undoer.parameters.bind((original, delivery.result_of(session, tool, effect)), {})
    scope = Scope(session)
    step = LiveStep(
        scope, "tool", undoer.name, key=f"undo:{effect.key}", versions=undoer.versions, secret=undoer.secret
    )
    try:
        if step.finished:
            step.outcome()
        else:
            step.go_live(undoer.retry)
            step.arguments, step.may_be_passed_over = arguments, True
            _attempt(Action(step, undoer, arguments, undoes=effect))
    except Recordable as error:
        status, note = Effect.Status.DONE, f"It could not be undone: {error}"
    else:
        status, note = Effect.Status.UNDONE, ""
    session.journal.transaction(lambda: _mark(effect, status, note))


def _attempt(action: Action) -> None:
    step = action.step
    accepted = step.saved and PASSED_OVER in step.saved.marks
    if accepted and ((own := action.reload()) is None or own.status == Effect.Status.PROPOSED):
        step.on_finish = action.let_go
        step.fail(StepFailed("Its attempts failed, and an operator passed over it.", step=step.key))
        step.conclude()
    calling.carry_out(action)


def _mark(effect: Effect, status: str, note: str) -> None:
    assert effect.run_id is not None
    lifecycle.lock(effect.run_id)
    ledger.change(effect, status, why=note, note=clean(note))


def _undoer(tool: ToolDefinition) -> ToolDefinition:
    """An undo that is itself a tool brings its own way of settling an unknown outcome. A plain function has none."""
    assert tool.undo is not None
    own = definition_of(tool.undo)
    if isinstance(own, ToolDefinition):
        # Its first argument is the original call, with that call's secrets.
        return replace(own, secret=(*own.secret, *list(own.parameters.named)[:1])) if tool.secret else own
    undo = own.function if own else tool.undo

    def without_result(call: object, result: object) -> None:
        options.finished(undo(call, result), f"undo= of {tool}")  # type: ignore[arg-type]

    hidden = ("call",) if tool.secret else ()
    return ToolDefinition(
        function=without_result,
        name=f"{tool.name[:95]}.undo",
        timeout=tool.timeout,
        idle_timeout=tool.idle_timeout,
        retry=tool.retry,
        secret=hidden,
    )
