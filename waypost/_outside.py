"""What ordinary Django code calls. Each takes part in the caller's transaction."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from waypost._inside import agent_definition
from waypost.runs import conf, context, tenancy
from waypost.runs.awaiting import off_loop
from waypost.runs.errors import Refused, UsageError
from waypost.runs.values import Signal


@dataclass(frozen=True)
class Submitted:
    """A run as it was when `submit` returned."""

    id: str
    agent: str
    status: str

    def __str__(self) -> str:
        return self.id


@off_loop
def submit(
    agent: Callable[..., Any] | str,
    input: Mapping[str, Any] | None = None,
    key: str | None = None,
    *,
    user: Any = None,
    policy: str | None = None,
    observe: bool = False,
    signal: Signal | None = None,
    tenant: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> Submitted:
    """Starts a run, or returns the one that has this key and input. Raises Refused for bad input.

    A `signal` goes to the key's open run, and starts one if there is none.
    """
    _require_outside_or_in_tool("submit", "Use spawn")
    from waypost.approvals import roles, tenant_grants
    from waypost.runs.control import addressing

    submitter = roles.user_named(user) if isinstance(user, str) else user
    if not getattr(submitter, "is_authenticated", True):  # A visitor's `request.user`.
        submitter = None
    if tenant is not None and not tenant:
        raise Refused(f"tenant= is {tenant!r}. Give a tenant's name, or None for a run that has no tenant.")
    if (own := _own_tenant()) and tenant not in (None, own):
        raise Refused(f"A run of the tenant {own} can submit runs only for that tenant.")
    with within_own_tenant():
        run = addressing.submit(
            agent_definition(agent),
            input,
            key=key,
            user=submitter,
            observe=observe,
            policy=policy,
            signal=signal,
            tenant=tenant_grants.for_submission(submitter, own or tenant),
            labels=labels,
        )
    return Submitted(str(run.id), run.agent, str(run.status))


@off_loop
def fork(
    run: Any, from_step: str | None = None, *, observe: bool = False, user: Any = None, reason: str = ""
) -> Submitted:
    """Runs a run again from that step, with no write made twice. An open one is cancelled first. Raises Refused."""
    _require_outside_or_in_tool("fork", "Call it from a tool")
    from waypost.forks import starting
    from waypost.runs.control import lookup
    from waypost.runs.declarations import registry

    registry.load()
    actor = user.get_username() if hasattr(user, "get_username") else user or ""
    with within_own_tenant():
        new = starting.fork(lookup.run(getattr(run, "id", run)), from_step, observe=observe, actor=actor, note=reason)
    return Submitted(str(new.id), new.agent, str(new.status))


@off_loop
def signal(run: Any, name: str, payload: Any = None, key: str | None = None) -> bool:
    """Queues a signal for a run or a run's id. Returns False if one with this key was already sent."""
    _require_outside_or_in_tool("signal", "Call it from a tool")
    from waypost.runs.control import lookup, signals

    with within_own_tenant():
        return signals.send(lookup.run(getattr(run, "id", run)), name, payload, key=key)


@off_loop
def complete(key: str, result: Any = None) -> bool:
    """Answers a tool call that returned Pending. Returns False if it already has this answer."""
    _require_outside_or_in_tool("complete", "Call it from a tool")
    from waypost.runs.declarations import registry
    from waypost.tools.effects import resolving

    registry.load()
    with within_own_tenant():
        return resolving.complete(key, result)


def _own_tenant() -> str:
    """Of the run whose tool is calling, if any."""
    return session.run.tenant if (session := context.session()) else ""


def within_own_tenant() -> AbstractContextManager[None]:
    """A tool may have an id from a model or a customer, which must not lead to another tenant's run."""
    return tenancy.limited_to([own] if (own := _own_tenant()) else None)


def _require_outside_or_in_tool(what: str, advice: str) -> None:
    conf.require_django(what)
    place = context.place()
    if context.session() and not (isinstance(place, context.InCall) and place.may_write):
        raise UsageError(f"{what} changes something outside this run, and would do so again on replay. {advice}.")
