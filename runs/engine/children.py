"""Child runs: starting them and waiting for them."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Optional
from uuid import uuid5

from waypost.runs import codec, limits
from waypost.runs.control import submission
from waypost.runs.database import clock
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.engine import branching
from waypost.runs.engine.call import Call
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.waiting import deadline
from waypost.runs.errors import ChildFailed, Refused, StepFailed, TimedOut, UsageError
from waypost.runs.models import BudgetPolicy, Reason, Run, Status, Wait
from waypost.runs.state import blobs, policies
from waypost.runs.values import Child


def spawn(
    scope: Scope,
    agent: AgentDefinition,
    given: Mapping[str, Any] | None,
    key: str | None,
    policy: str | None,
    detach: bool,
) -> Child:
    """With a key, the child is found again by that key wherever in the scope the call moves to."""
    name = f"spawn:{agent.name}" + (f":{branching.label(key)}" if key is not None else "")
    arguments = submission.checked_input(agent, given)
    call = Call(scope, "spawn", name, arguments, given=given)
    if key is not None and not call.key.endswith("#0"):
        raise UsageError(f"Two children of {agent.name} were spawned with the key {key!r}. Each needs its own.")
    if call.finished:
        return call.outcome()
    call.require_earlier_actions_visited()
    call.go_live()
    parent, allowed = scope.session.run, scope.session.allowed_tools
    try:
        budget = call.journal.read(lambda: policies.named(BudgetPolicy, policy or agent.policy or parent.policy.name))
    except Refused as error:
        call.wait(Reason.ERROR, f"{call} cannot start. {error} Then an operator can resume.")

    def create() -> bool:
        if call.journal.called_off:
            return False
        if problem := _over_limit(parent):
            call.fail(StepFailed(problem, step=call.key, error_type="SpawnLimit"))
            return True
        child = submission.create(
            agent,
            arguments,
            budget.name,
            # Derived, so that a child that is spawned again after a restore has the same effect keys.
            id=uuid5(parent.id, call.key),
            lost_from=parent.lost_from,
            lost_until=parent.lost_until,
            parent=parent,
            root_id=parent.tree_id,
            depth=parent.depth + 1,
            detached=detach,
            observe=parent.observe,
            submitted_by_id=parent.submitted_by_id,
            inherited_tools=None if allowed is None else sorted(allowed),
        )
        call.finish(codec.encode(Child(str(child.id), agent.name, agent.version)))
        return True

    if not call.journal.transaction(create):
        scope.session.hand_back()
    return call.conclude()


def _over_limit(parent: Run) -> str:
    if parent.depth >= limits.SPAWN_DEPTH:
        return f"Children may be nested {limits.SPAWN_DEPTH} deep, and this run is at that limit."
    if parent.children.count() >= limits.CHILDREN_PER_RUN:
        return f"A run may have {limits.CHILDREN_PER_RUN:,} children, and this run is at that limit."
    return ""


def result(scope: Scope, child: Child, timeout: timedelta | None) -> Any:
    call = Call(scope, "child", f"result:{child.id[:13]}")
    annotation = _annotation(child)
    if call.finished:
        return call.outcome(annotation)
    call.go_live()

    def take_or_wait() -> Wait | bool:
        run = Run.objects.defer("input").filter(id=child.id, parent=scope.session.run).first()
        if run is None:
            return False
        due = deadline(call, timeout)
        if run.status == Status.SUCCEEDED and run.result is not None:
            call.finish(codec.pinned(blobs.unpack(run.result), annotation))
        elif run.is_final:
            call.fail(ChildFailed(f"Child {run} {run.status}: {run.detail}", run=child.id))
        elif due and due <= call.journal.now:
            call.fail(TimedOut(f"Child {run} had not ended by {clock.in_words(due)}."))
        else:
            detail = f"It waits for its child {run.agent} {run.id}, and goes on when that ends."
            return call.add_wait(Reason.CHILDREN, detail, topic=child.id, due_at=due)
        return True

    if not call.decide(take_or_wait):
        raise UsageError(f"Run {child.id} is not a child of this run, so this run cannot wait for it.")
    return call.conclude(annotation)


def _annotation(child: Child) -> Any:
    agent = registry.find("agent", child.agent, child.version) or registry.find("agent", child.agent)
    # A child that was skipped has the result None, whatever it is declared to return.
    return Optional[agent.returns] if agent and agent.returns is not Any else Any  # noqa: UP045
