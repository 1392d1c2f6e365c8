"""`hand_over`: ends a run and starts its successor in one commit."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn

from django.db.models import Max

from waypost.runs import blame, codec, context, limits
from waypost.runs.control import addressing, artifacts, lookup, submission
from waypost.runs.database import clock
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.engine.interrupts import HandingOver
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.errors import Refused, UsageError
from waypost.runs.models import Reason, Run, Status, Terminal, Wait
from waypost.runs.models.run import in_family
from waypost.runs.state import chains, lifecycle, seam, secrets
from waypost.runs.workspace import history

IN_MEMO = "hand over"
PAST_EARLIER_WRITES = "past earlier writes"
# Only a child's end is sure to wake the run.
LOOK_AGAIN_AFTER = timedelta(seconds=30)
CARRIED = (
    *("parent_id", "root_id", "depth", "detached", "observe", "lost_from", "lost_until"),
    *("inherited_tools", "tools", "tools_inferred"),
)


@dataclass
class HandOver:
    agent: AgentDefinition
    arguments: dict[str, Any]
    given: Mapping[str, Any] | None
    line: str


def hand_over(scope: Scope, given: Mapping[str, Any] | None) -> NoReturn:
    """Only leaves the agent's code. Like a return, it takes effect once that has cleared up."""
    scope.check()
    session = scope.session
    if scope.prefix or context.is_in_other_thread():
        raise UsageError(
            "hand_over belongs at the top of the agent, and not in a branch, a loop's turn, a task or a thread. "
            "Return from that, as with Done(state), and hand over afterwards."
        )
    agent, arguments = _fitting_version(session.agent, given)
    session.memo[IN_MEMO] = HandOver(agent, arguments, given, blame.called_at(session.agent.function))
    raise HandingOver


def _fitting_version(own: AgentDefinition, given: Mapping[str, Any] | None) -> tuple[AgentDefinition, dict[str, Any]]:
    """A fresh journal fits any code, so the successor takes the newest version, unless that wants other input."""
    newest = registry.agent(own.name)
    try:
        return newest, submission.checked_input(newest, given)
    except Refused:
        return own, submission.checked_input(own, given)


def require_none_swallowed(scope: Scope) -> None:
    if swallowed := scope.session.memo.get(IN_MEMO):
        scope.session.halt(
            Reason.ERROR,
            f"The agent's code{swallowed.line} calls hand_over, but catches the exception by which that leaves it. "
            "A developer must catch Exception in the place of everything; then an operator can resume.",
        )


def begin(scope: Scope) -> LiveStep:
    """It is a step, so that it counts against the cap on steps and replay compares its input."""
    wanted: HandOver = scope.session.memo[IN_MEMO]
    step = LiveStep(scope, "hand_over", "hand_over", wanted.arguments, given=wanted.given, secret=wanted.agent.secret)
    if wanted.agent.secret:
        step.note_secrets(wanted.agent.parameters.with_defaults(wanted.arguments))
    if not step.finished:
        step.require_earlier_actions_visited()
        step.go_live()
    return step


def wait_until_free(step: LiveStep) -> None:
    step.decide(lambda: _rehearsal(step) or _open_children(step) or _earlier_writes(step) or _pace(step))


def _rehearsal(step: LiveStep) -> Wait | None:
    is_rehearsal = step.session.run.rehearsal
    return step.add_wait(Reason.SIGNAL, "It hands over, and a rehearsal goes no further.") if is_rehearsal else None


def _open_children(step: LiveStep) -> Wait | None:
    """Detached ones go on, and their cost counts for the chain. Their steps would not, so a cap on those waits too."""
    run = step.session.run
    below = run.children.filter(detached=False)
    if run.policy.max_steps is not None:
        below = Run.objects.filter(id__in=lookup.with_descendants(run.id)).exclude(id=run.id)
    if (child := below.filter(ended_at=None).only("agent").first()) is None:
        return None
    detail = f"It hands over when its children have ended, such as {child.agent} {child.id}."
    return step.add_wait(Reason.CHILDREN, detail, topic=str(child.id), due_at=step.journal.now + LOOK_AGAIN_AFTER)


def _earlier_writes(step: LiveStep) -> Wait | None:
    run, marks = step.session.run, step.saved.marks if step.saved else ()
    if not run.first_id or run.observe or PAST_EARLIER_WRITES in marks:
        return None
    if tools := seam.above.unreached_tools(run):
        problem = f"This fork hands over before it has come to all that its original wrote, with {', '.join(tools)}"
    elif Run.objects.filter(in_family(run.first_id), lost_from__isnull=False).exclude(id=run.id).exists():
        problem = "This fork hands over, but its original was restored from a backup and may have written more"
    else:
        return None
    detail = (
        f"{problem}. Its successor would know nothing of that, and could write it again. An operator can cancel it, "
        "or let it go on: `resume --accept`."
    )
    return step.add_wait(Reason.EFFECT_CONFLICT, detail, changes=[(step.key, PAST_EARLIER_WRITES)])


def _pace(step: LiveStep) -> Wait | None:
    """Neither a deadline nor a cap on cost would stop an agent that does nothing but hand over."""
    run, window = step.session.run, timedelta(seconds=limits.HAND_OVER_WINDOW_SECONDS)
    if (link := run.link - limits.HAND_OVERS_PER_WINDOW) < 0:
        return None
    then = chains.before(run).filter(link=link).values_list("ended_at", flat=True).first()
    if then is None or then + window <= step.journal.now:
        return None
    detail = (
        f"Its chain has handed over {limits.HAND_OVERS_PER_WINDOW:,} times since {clock.in_words(then)}, which is as "
        f"fast as one may. It goes on by itself at {clock.in_words(then + window)}."
    )
    return step.add_wait(Reason.TIMER, detail, due_at=then + window)


def commit(step: LiveStep, run: Run, **totals: Any) -> None:
    """In the transaction that ends the run, which is locked."""
    wanted: HandOver = step.session.memo[IN_MEMO]
    # An observing fork has a copy. The rows are asked, since this transaction may be on its second try.
    if not step.rows().exclude(ended_at=None).exists():
        step.finish(codec.encode(None))
    chain_id, steps = run.chain_start_id, run.steps_before + lookup.steps_in_tree(run.id)
    detail = f"It handed over to run {run.successor_id}."
    lifecycle.end(run, Status.HANDED_OVER, detail=detail, chain_id=chain_id, **totals)
    successor = submission.create(
        wanted.agent,
        wanted.arguments,
        run.policy.name,
        id=run.successor_id,
        chain_id=chain_id,
        link=run.link + 1,
        steps_before=steps,
        entries_before=run.stream_entries.aggregate(last=Max("number"))["last"] or run.entries_before,
        **run.whose,
        **{name: getattr(run, name) for name in CARRIED},
    )
    artifacts.admit_own(successor, submission.artifacts_in(wanted.arguments))
    addressing.pass_on(run, successor)
    run.signals.exclude(key="").update(chain_id=chain_id)
    if run.parent_id is None:
        secrets.pass_on(run.id, successor.id, quoted=codec.readable(codec.encode(wanted.arguments)))
        Terminal.objects.filter(tree_id=run.id).update(tree_id=successor.id)
    history.pass_on(run.id, successor.id)
    seam.above.handed_over(run, successor)
