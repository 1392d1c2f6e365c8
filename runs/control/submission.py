"""Creates runs."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.db import IntegrityError, transaction

from waypost.runs import codec, conf, limits
from waypost.runs.codec import nesting
from waypost.runs.control import artifacts
from waypost.runs.database import clock
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.declarations.parameters import masked
from waypost.runs.declarations.secrets import masked_in, values_of
from waypost.runs.errors import Refused
from waypost.runs.labels import checked as checked_labels
from waypost.runs.models import BudgetPolicy, Run
from waypost.runs.state import blobs, chains, lifecycle, policies, secrets, tenants
from waypost.runs.text import require_label
from waypost.runs.values import Artifact


def checked_input(agent: AgentDefinition, given: Mapping[str, Any] | None) -> dict[str, Any]:
    if given is None:
        given = {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise Refused(f"The input of {agent.name} must map parameter names to values, not {given!r:.60}.")
    try:
        arguments = agent.parameters.parse(given, limits.INPUT_BYTES)
    except codec.Unstorable as error:
        raise Refused(f"The input of {agent.name} cannot be stored: {error}.") from None
    except codec.Mismatch as error:
        problem = masked_in(str(error), given, agent.secret)
        raise Refused(f"The input does not fit agent {agent.name}. {problem}.") from None
    if place := next(nesting.empty_paths(given, arguments), ""):
        raise Refused(f"{place:.200} is empty, and needs a path. `.` means the working directory.")
    return arguments


def artifacts_in(arguments: dict[str, Any]) -> list[Artifact]:
    return [] if codec.is_flat(arguments) else nesting.instances(arguments, Artifact)


def submit(
    agent: AgentDefinition,
    given: Mapping[str, Any] | None,
    *,
    key: str | None = None,
    user: Any = None,
    observe: bool = False,
    policy: str | None = None,
    tenant: str = "",
    labels: Mapping[str, str] | None = None,
    checked: bool = False,
    generation: int = 0,
) -> Run:
    """A new run, or the one that this agent and tenant have under this key. `checked` input is from `checked_input`.

    A run of an earlier `generation` does not count, and so loses the key to the new one.
    """
    arguments = dict(given or {}) if checked else checked_input(agent, given)
    labels = checked_labels(labels)
    if tenant:
        tenants.named(tenant)
    if key is not None:
        require_label(key, "A run's key")
        if (earlier := holder(agent.name, key, tenant)) and earlier.generation >= generation:
            same = _same_submission(earlier, agent, arguments, observe, policy, labels)
            # A caller who was told that it had failed might submit the same work under a new key.
            forks = Run.objects.filter(first_id=same.id, observe=observe, rehearsal=False)
            return forks.order_by("created_at").last() or same
    try:
        with transaction.atomic():
            actor = user.get_username() if user else ""
            keyed: dict[str, Any] = {"key": key or "", "generation": generation, "tenant": tenant, "labels": labels}
            run = create(agent, arguments, policy, actor=actor, submitted_by=user, observe=observe, **keyed)
            artifacts.admit(run.id, artifacts_in(arguments))
    except IntegrityError:
        if key is None or (rival := holder(agent.name, key, tenant)) is None or rival.generation < generation:
            raise
        return _same_submission(rival, agent, arguments, observe, policy, labels)
    return run


def holder(agent: str, key: str, tenant: str) -> Run | None:
    """The latest of the runs that have had this key."""
    return Run.objects.filter(agent=agent, key=key, tenant=tenant).order_by("generation").last()


def create(
    agent: AgentDefinition,
    arguments: dict[str, Any],
    policy: BudgetPolicy | str | None,
    *,
    actor: str = "",
    now: datetime | None = None,
    **fields: Any,
) -> Run:
    budget = policy if isinstance(policy, BudgetPolicy) else policies.named(BudgetPolicy, policy or agent.policy)
    now = now or clock.now()
    run = Run(
        agent=agent.name,
        version=agent.version,
        input_fingerprint=codec.fingerprint(arguments),
        secret=list(agent.secret),
        policy=budget,
        policy_revision=budget.revision,
        created_at=now,
        changed_at=now,
        deadline=now + (budget.max_duration or conf.run_timeout()),
        **{"tools": None if agent.tools is None else list(agent.tools)} | fields,
    )
    # The blob's reference to the run is checked at commit.
    run.input = blobs.pack(run.id, codec.encode(arguments), run.tenant)
    lifecycle.admit(run, actor=actor)
    if agent.secret:
        secrets.add(run.tree_id, values_of(agent.parameters.with_defaults(arguments), agent.secret))
    return run


def _same_submission(
    run: Run,
    agent: AgentDefinition,
    arguments: dict[str, Any],
    observe: bool,
    policy: str | None,
    labels: dict[str, str],
) -> Run:
    taken = f"The key {run.key!r} already belongs to run {run.id}"
    if run.observe != observe:
        raise Refused(f"{taken}, which {'only observes' if run.observe else 'is not in observe mode'}.")
    # Only one that is asked for: a deploy may change the agent's own between a submission and its retry.
    if policy and policies.named(BudgetPolicy, policy).id != run.policy_id:
        raise Refused(f"{taken}, which has the budget policy {run.policy.name!r}, not {policy!r}.")
    if labels and labels != run.labels:
        raise Refused(f"{taken}, which has other labels.")
    if (first := chains.first(run)).input_fingerprint != codec.fingerprint(arguments):
        parameters = agent.parameters
        new = parameters.completed(arguments)
        with suppress(codec.Mismatch):
            if codec.fingerprint(
                parameters.completed(parameters.restore(blobs.unpack(first.input)))
            ) == codec.fingerprint(new):
                return run
        old = codec.readable(codec.encode(parameters.completed({}))) | blobs.readable(first.input)
        mask, secret = secrets.mask(first.id), {*first.secret, *agent.secret}
        shown = (mask.data(masked(one, secret)) for one in (old, codec.readable(codec.encode(new))))
        changes = "; ".join(list(codec.differences(*shown))[:3])
        unseen = "in a secret or a type" if mask or secret else "of other types"
        raise Refused(f"{taken}, which has other input ({changes or unseen}).")
    return run
