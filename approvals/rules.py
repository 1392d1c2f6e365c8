"""Works out who must approve a call, and by when."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from django.db.models import Q

from waypost.approvals import conditions
from waypost.approvals.models import Rule
from waypost.runs import conf
from waypost.runs.database import prepared

KEPT = " It applied before the edit, and still counts."


@dataclass(frozen=True)
class Need:
    why: str
    rule: str = ""
    group: str = ""
    approvers: int = 1
    deadline: timedelta | None = None
    on_deadline: str = Rule.OnDeadline.EXPIRE
    escalate_to: str = ""

    def requirement(self) -> dict[str, Any]:
        return {"why": self.why, "rule": self.rule, "group": self.group, "approvers": self.approvers}


def enabled(tenant: str) -> list[Rule]:
    if not prepared.rows("SELECT FROM waypost_rule WHERE enabled LIMIT 1"):
        return []
    applying = Rule.objects.filter(Q(tenant=None) | Q(tenant=tenant), enabled=True)
    return list(applying.select_related("group", "escalate_to").order_by("id"))


def for_tool(rules: Iterable[Rule], tool: str, *, writes: bool = True) -> list[Rule]:
    return [rule for rule in rules if rule.tool == tool or (writes and rule.tool == Rule.ANY_TOOL)]


def needs(rules: Iterable[Rule], arguments: Any) -> list[Need]:
    return [_need(rule, why) for rule in rules if (why := _why(rule, arguments))]


def needs_after_edit(requirements: list[dict[str, Any]], tool: str, arguments: Any, tenant: str) -> list[Need]:
    """All that the call needed before, and what the rules ask of its new values."""
    new = needs(for_tool(enabled(tenant), tool), arguments)
    asked_anew = {(need.rule, need.group, need.approvers) for need in new}
    named = Rule.objects.filter(name__in=[old["rule"] for old in requirements]).select_related("group", "escalate_to")
    terms = {rule.name: _need(rule, "") for rule in named}
    kept = [
        replace(
            terms.get(old["rule"], Need("")),
            why=_why_kept(old),
            rule=old["rule"],
            group=old["group"],
            approvers=old["approvers"],
        )
        for old in requirements
        if (old["rule"], old["group"], old["approvers"]) not in asked_anew
    ]
    return kept + new


def _why_kept(requirement: dict[str, Any]) -> str:
    return requirement["why"].removesuffix(KEPT) + KEPT if requirement["rule"] else requirement["why"]


def deadlines(all_needs: list[Need]) -> list[tuple[timedelta, str, str]]:
    """Where a rule applies, its deadline replaces the default one that the tool's own `approval=` brings."""
    deciding = [need for need in all_needs if need.rule] or all_needs
    return sorted({(need.deadline or conf.human_timeout(), need.on_deadline, need.escalate_to) for need in deciding})


def _why(rule: Rule, arguments: Any) -> str:
    try:
        if rule.argument and not conditions.holds(arguments, rule.argument, rule.operator, rule.value):
            return ""
    except conditions.Undecidable as error:
        return f"Rule {rule.name} ({rule.condition}) could not be evaluated, because {error}."
    return f"Rule {rule.name}: {rule.condition}."


def _need(rule: Rule, why: str) -> Need:
    group, escalate_to = (one.name if one else "" for one in (rule.group, rule.escalate_to))
    return Need(why, rule.name, group, rule.approvers, rule.deadline, str(rule.on_deadline), escalate_to)
