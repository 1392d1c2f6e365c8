"""Which tools a run may call: those that `tools=` allowed at its submission, as far as the code still allows them."""

from typing import Any

from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.engine.session import Session
from waypost.runs.errors import UsageError
from waypost.runs.models import Reason, Run

# None stands for any tool.
Tools = frozenset[str] | None


def _common(*limits: Any) -> Tools:
    sets = [frozenset(one) for one in limits if one is not None]
    return frozenset.intersection(*sets) if sets else None


def declared(run: Run, agent: AgentDefinition | None) -> Tools:
    """What the code at hand allows, that of the run's ancestors included. No operator can widen it."""
    limits, parent_id = [run.inherited_tools, agent and agent.tools], run.parent_id
    while parent_id:
        name, version, parent_id = Run.objects.values_list("agent", "version", "parent_id").get(id=parent_id)
        limits.append(getattr(registry.find("agent", name, version), "tools", None))
    return _common(*limits)


def granted(run: Run, by_code: Tools) -> Tools:
    """An inferred grant says which tools were in use, and not that there was any limit."""
    return None if run.tools_inferred and by_code is None else _common(run.tools)


def _declared(session: Session) -> Tools:
    if "declared tools" not in session.memo:
        run, agent = session.run, session.agent
        found = session.journal.read(lambda: declared(run, agent)) if run.parent_id else declared(run, agent)
        session.memo["declared tools"] = found
    return session.memo["declared tools"]


def offered(session: Session) -> Tools:
    """What a model may choose from. An inferred grant hides nothing: a run must not lose a tool without a word."""
    return _common(_declared(session), None if session.run.tools_inferred else session.run.tools)


def require(session: Session, tool: str) -> None:
    by_code = _declared(session)
    if by_code is not None and tool not in by_code:
        raise UsageError(
            f"This run may not call tool {tool}: tools= allows only {', '.join(sorted(by_code)) or 'none'}."
        )
    if (grant := granted(session.run, by_code)) is not None and tool not in grant:
        then = "is not known to have allowed" if session.run.tools_inferred else "did not allow"
        session.halt(
            Reason.CODE_CHANGED,
            f"It calls tool {tool}, which tools= {then} when the run was submitted. "
            "An operator can cancel the run, or let it call that tool: `resume --accept`.",
            tool=tool,
        )


def for_child(session: Session, agent: AgentDefinition) -> dict[str, Any]:
    """The child's fields."""
    return for_child_of(session.run, _declared(session), agent)


def for_child_of(parent: Run, by_code: Tools, agent: AgentDefinition) -> dict[str, Any]:
    grant = granted(parent, by_code)
    own = _common(grant, agent.tools)
    return {
        "inherited_tools": None if by_code is None else sorted(by_code),
        "tools": None if own is None else sorted(own),
        "tools_inferred": parent.tools_inferred and grant is not None,
    }
