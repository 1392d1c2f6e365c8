"""The Django admin, inside the console's shell. Only settings are registered: the journal has no page here."""

from django.contrib.auth.models import Group, User

from waypost.api.models import Token
from waypost.approvals.models import Rule
from waypost.console.admin import (
    api_tokens,
    budgets,
    channels,
    mcp,
    notes,
    people,
    retries,
    routes,
    rules,
    schedules,
    services,
)
from waypost.console.admin.site import Site
from waypost.notes.models import Note
from waypost.notify.models import Channel
from waypost.runs.models import BudgetPolicy, RetryPolicy, Route
from waypost.schedules.models import Schedule
from waypost.tools.models import LanguageModel, McpTool, Provider

site = Site()
site.register(RetryPolicy, retries.RetryPolicyAdmin)
site.register(BudgetPolicy, budgets.BudgetPolicyAdmin)
site.register(Rule, rules.RuleAdmin)
site.register(Route, routes.RouteAdmin)
site.register(LanguageModel, services.ModelAdmin)
site.register(Provider, services.ProviderAdmin)
site.register(McpTool, mcp.McpToolAdmin)
site.register(Channel, channels.ChannelAdmin)
site.register(Schedule, schedules.ScheduleAdmin)
site.register(Note, notes.NoteAdmin)
site.register(User, people.UserAdmin)
site.register(Group, people.GroupAdmin)
site.register(Token, api_tokens.TokenAdmin)
