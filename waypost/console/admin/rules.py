"""Approval rules."""

from django.contrib import admin

from waypost.approvals import fields, roles, tenant_grants
from waypost.approvals.models import Rule
from waypost.console.admin.audited import Audited
from waypost.display.text import plural
from waypost.runs import conf
from waypost.runs.declarations import registry
from waypost.runs.durations import in_words


class RuleAdmin(Audited):
    purpose = "Which calls need a person’s approval, beyond what their tools ask for in code."
    reach = "A change reaches runs in flight at their next call. Requests that already wait keep their terms."
    aside_template = "waypost/admin/rule.html"

    ordering = ("tool", "name")
    list_display = ("name", "tenant", "applies_to", "needs", "then", "state")
    list_select_related = ("group", "escalate_to", "tenant")
    search_fields = ("name", "tool")
    fieldsets = (
        (None, {"fields": ("name", "tenant", "enabled")}),
        ("Which calls", {"fields": ("tool", "argument", "operator", "value")}),
        ("Who approves", {"fields": ("group", "approvers")}),
        ("If nobody decides", {"fields": ("deadline", "on_deadline", "escalate_to")}),
    )

    def applies_to(self, rule: Rule) -> str:
        tool = "any tool that writes" if rule.tool == Rule.ANY_TOOL else rule.tool
        return f"{tool}, when {rule.condition}" if rule.argument else f"Every call of {tool}"

    def needs(self, rule: Rule) -> str:
        return plural(rule.approvers, "reviewer") + (f" in {rule.group}" if rule.group else "")

    @admin.display(description="Deadline")
    def then(self, rule: Rule) -> str:
        outcomes = {"expire": "expires", "escalate": f"escalates to {rule.escalate_to}", "wait": "is marked overdue"}
        return f"After {in_words(rule.deadline or conf.human_timeout())} it {outcomes[rule.on_deadline]}"

    def state(self, rule: Rule) -> str:
        return "On" if rule.enabled else "Off"

    def aside(self, row: Rule) -> dict[str, str]:
        return {"applies_to": self.applies_to(row), "needs": self.needs(row), "then": self.then(row)}

    def warnings(self, row: Rule) -> list[str]:
        return [warning for warning in (_unknown_names(row), _no_value(row), _too_few(row)) if warning]


def _unknown_names(rule: Rule) -> str:
    every = list(registry.everything("tool"))
    if not (tools := [one for one in every if rule.tool in (one.name, Rule.ANY_TOOL)]) and rule.tool != Rule.ANY_TOOL:
        known = ", ".join(sorted({one.name for one in every})) or "none"
        return f"The console knows no tool named {rule.tool}, so this rule may never apply. It knows: {known}."
    lacking = [fields.lacks(tool.parameters.schema, rule.argument) for tool in tools if rule.argument]
    if not (lacking and all(lacking)):
        return ""
    if rule.tool == Rule.ANY_TOOL:
        return f"No tool has a parameter {rule.argument}, so every call that writes will need approval."
    return f"{rule.tool} has no parameter {lacking[-1]}, so every call of it will need approval."


def _no_value(rule: Rule) -> str:
    return (
        f"It has no value, so {rule.argument} is compared with empty text." if rule.argument and not rule.value else ""
    )


def _too_few(rule: Rule) -> str:
    able = [user for user in roles.holders(roles.REVIEWER) if user.is_active]
    if rule.tenant_id:
        able = [user for user in able if tenant_grants.covers(user, rule.tenant_id)]
    count = sum(rule.group is None or rule.group.name in roles.groups_of(user) for user in able)
    if count >= rule.approvers:
        return ""
    where = f" in {rule.group}" if rule.group else ""
    return f"This rule needs {plural(rule.approvers, 'reviewer')}{where}, and only {count} can decide today."
