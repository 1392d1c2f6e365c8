"""The Django admin, inside the console's shell. Only settings are registered: the journal has no page here."""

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
    tenants,
)
from waypost.console.admin.site import Site
from waypost.notes.models import Note
from waypost.notify.models import Channel
from waypost.runs.models import BudgetPolicy, RetryPolicy, Route, Tenant
from waypost.schedules.models import Schedule
from waypost.tools.models import LanguageModel, McpTool, Provider

site = Site(
    {
        RetryPolicy: retries.RetryPolicyAdmin,
        BudgetPolicy: budgets.BudgetPolicyAdmin,
        Rule: rules.RuleAdmin,
        Route: routes.RouteAdmin,
        LanguageModel: services.ModelAdmin,
        Provider: services.ProviderAdmin,
        McpTool: mcp.McpToolAdmin,
        Channel: channels.ChannelAdmin,
        Schedule: schedules.ScheduleAdmin,
        Note: notes.NoteAdmin,
        Tenant: tenants.TenantAdmin,
        **people.sections(),
        Token: api_tokens.TokenAdmin,
    }
)
