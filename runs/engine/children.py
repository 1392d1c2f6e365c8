"""Child runs: starting them and waiting for them."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, Optional, Protocol
from uuid import uuid5

from waypost.runs import codec, limits
from waypost.runs.control import submission
from waypost.runs.database import clock, prepared
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.engine import branching, grants
from waypost.runs.engine.interrupts import Suspend
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Session
from waypost.runs.engine.waiting import deadline
from waypost.runs.errors import ChildFailed, Refused, StepFailed, TimedOut, UsageError
from waypost.runs.models import BudgetPolicy, Reason, Run, Status, Wait
from waypost.runs.state import blobs, chains, lifecycle, policies, seam, waits
from waypost.runs.text import sentence

UNASKED = "children"
LET_GO = "failure accepted"

COUNT = "SELECT count(*) FROM waypost_run WHERE parent_id = %s AND link = 0"
# No index serves the last part. With one, PostgreSQL might search all the children for each.
KNOWN_AS = "(id = %(child)s::uuid OR first_id = %(child)s::uuid) AND parent_id IS NOT DISTINCT FROM %(parent)s"


class Child(Protocol):
    """`waypost.Child`, whose methods call this module."""

    @property
    def id(self) -> str: ...
    @property
    def agent(self) -> str: ...
    @property
    def version(self) -> int: ...


def spawn(
    scope: Scope,
    agent: AgentDefinition,
    given: Mapping[str, Any] | None,
    key: str | None,
    policy: str | None,
    detach: bool,
    handle: Callable[[str, str, int], Child],
) -> Any:
    """With a key, the child is found again by that key wherever in the scope the call moves to."""
    name = f"spawn:{agent.name}" + (f":{branching.label(key)}" if key is not None else "")
    arguments = submission.checked_input(agent, given)
    step = LiveStep(scope, "spawn", name, arguments, given=given, secret=agent.secret)
    if agent.secret:
        step.note_secrets(agent.parameters.with_defaults(arguments))
    if key is not None and not step.key.endswith("#0"):
        raise UsageError(f"Two children of {agent.name} were spawned with the key {key!r}. Each needs its own.")
    if step.finished:
        return step.outcome()
    step.require_earlier_actions_visited()
    step.go_live()
    parent, tools = scope.session.run, grants.for_child(scope.session, agent)
    try:
        budget = step.journal.read(lambda: policies.named(BudgetPolicy, policy or agent.policy or parent.policy.name))
    except Refused as error:
        step.wait(Reason.ERROR, f"{step} cannot start. {error} Then an operator can resume.")

    def create() -> bool:
        if step.journal.called_off:
            return False
        if problem := _over_limit(scope.session):
            step.fail(StepFailed(problem, step=step.key, error_type="SpawnLimit"))
            return True
        fork = seam.above.fork(scope.session) if parent.first_id else None
        child = submission.create(
            agent,
            arguments,
            budget,
            now=step.journal.now,
            # Derived, so that a child that is spawned again after a restore has the same effect keys.
            id=uuid5(parent.id, step.key),
            lost_from=parent.lost_from,
            lost_until=parent.lost_until,
            parent=parent,
            root_id=parent.tree_id,
            depth=parent.depth + 1,
            detached=detach,
            observe=parent.observe,
            **parent.whose,
            **tools,
            **(fork.child_fields(step.key, arguments, is_keyed=key is not None) if fork else {}),
        )
        if fork:
            fork.child_created(child)
        step.finish(codec.encode(handle(str(child.known_id), agent.name, agent.version)))
        return True

    if not step.journal.transaction(create):
        scope.session.hand_back()
    return step.conclude()


def _over_limit(session: Session) -> str:
    parent = session.run
    if parent.depth >= limits.SPAWN_DEPTH:
        return f"Children may be nested {limits.SPAWN_DEPTH} deep, and this run is at that limit."
    # Each child takes a step, so they need not be counted again before that many more steps are done.
    if session.steps_done < session.memo.get("room for children", 0):
        return ""
    [(children,)] = prepared.rows(COUNT, [parent.id])
    session.memo["room for children"] = session.steps_done + limits.CHILDREN_PER_RUN - children
    if children >= limits.CHILDREN_PER_RUN:
        return f"A run may have {limits.CHILDREN_PER_RUN:,} children, and this run is at that limit."
    return ""


def result(scope: Scope, child: Child, timeout: timedelta | None) -> Any:
    step = LiveStep(scope, "child", f"result:{child.id[:13]}")
    annotation = _annotation(child)
    if step.finished:
        return step.outcome(annotation)
    step.go_live()

    def took_result(run: Run) -> bool:
        if run.status == Status.SUCCEEDED and run.result is not None:
            stored = run.result
            step.finish(codec.pinned(step.journal.read(lambda: blobs.unpack(stored)), annotation))
        elif run.is_final:
            step.fail(ChildFailed(f"Child {run} {run.status}: {run.detail}", run=child.id))
        return run.is_final

    def take_or_wait() -> Wait | None:
        due = deadline(step, timeout)
        if took_result(run := _find(scope.session, child, "wait for")):
            return None
        if due and due <= step.journal.now:
            step.fail(TimedOut(f"Child {run} had not ended by {clock.in_words(due)}."))
            return None
        detail = f"It waits for its child {run.agent} {run.id}, and goes on when that ends."
        return step.add_wait(Reason.CHILDREN, detail, topic=str(run.id), due_at=due)

    # An end is for good, so only a child that is still open is looked at under the lock.
    if not took_result(_find(scope.session, child, "wait for")):
        step.decide(take_or_wait)
    return step.conclude(annotation)


def cancel(scope: Scope, child: Child) -> bool:
    step = LiveStep(scope, "child", f"cancel:{child.id[:13]}")
    if step.finished:
        return step.outcome()
    step.go_live()
    found = _find(scope.session, child, "cancel")

    def stop() -> None:
        run = chains.lock_current(found)
        if is_open := not run.is_final and not run.stop:
            lifecycle.stop(run, Run.Stop.CANCEL, "Cancelled by its parent.")
        step.finish(codec.encode(is_open))

    step.journal.transaction(stop)
    return step.conclude()


def await_unasked(session: Session) -> None:
    """As the agent returns. The attached children whose result it never asked for are still part of its work."""
    if not any(saved.kind in ("spawn", "turn") for saved in session.saved.values()):
        return
    run = session.run

    def must_wait() -> bool:
        left = list(
            run.children.filter(detached=False, link=0).exclude(status=Status.SUCCEEDED).defer(*lifecycle.BULKY)
        )
        steps = (
            list(run.steps.filter(kind__in=("spawn", "child")).values_list("kind", "key", "name", "marks"))
            if left
            else []
        )
        asked = {name.partition(":")[2] for kind, _, name, _ in steps if kind == "child"}
        spawns = {uuid5(run.id, key): key for kind, key, _, marks in steps if kind == "spawn" and LET_GO not in marks}
        left = [child for child in left if child.id in spawns and str(child.known_id)[:13] not in asked]
        left = [child for child in map(chains.current, left) if child.status != Status.SUCCEEDED]
        if failed := [child for child in left if child.is_final]:
            more = f" So did {len(failed) - 1} more." if failed[1:] else ""
            detail = (
                f"The agent has returned, but its child {failed[0].agent} {failed[0].id} ended as {failed[0].status}: "
                f"{sentence(failed[0].detail)}{more} An operator can end the run regardless: `resume --accept`."
            )
            waits.add(
                run.id,
                UNASKED,
                Reason.ERROR,
                detail,
                changes=[(spawns[child.chain_start_id], LET_GO) for child in failed],
            )
        elif left:
            # The newest is likely to end last, and each wake-up replays the agent.
            newest = max(left, key=lambda child: child.created_at)
            detail = f"The agent has returned. The run ends when its children have, such as {newest.agent} {newest.id}."
            waits.add(run.id, UNASKED, Reason.CHILDREN, detail, topic=str(newest.id))
        return bool(left)

    if session.journal.transaction(must_wait):
        raise Suspend


def _find(session: Session, child: Child, purpose: str) -> Run:
    values = {"child": child.id, "parent": session.run.id}
    for run in session.journal.read(lambda: prepared.select(Run, KNOWN_AS, values, defer=("input",))):
        return session.journal.read(partial(chains.current, run))
    raise UsageError(f"Run {child.id} is not a child of this run, so this run cannot {purpose} it.")


def _annotation(child: Child) -> Any:
    agent = registry.find("agent", child.agent, child.version) or registry.find("agent", child.agent)
    # A child that was skipped has the result None, whatever it is declared to return.
    return Optional[agent.returns] if agent and agent.returns is not Any else Any  # noqa: UP045
