"""How far each MCP tool is trusted."""

import json
from typing import Any

from django import forms
from django.contrib import admin

from waypost.console.admin.audited import Audited
from waypost.console.tags import ago
from waypost.tools.models import McpTool


class McpToolForm(forms.ModelForm):
    safety = forms.ChoiceField(choices=McpTool.Safety, widget=forms.RadioSelect)


class McpToolAdmin(Audited):
    purpose = "Which tools of MCP servers may be called without approval, or repeated. Each schema starts untrusted."
    reach = "A change reaches runs in flight at their next call. Requests that already wait still need a decision."
    aside_template = "waypost/admin/mcp_tool.html"

    ordering = ("server", "name", "-first_seen")
    list_display = ("name", "approval", "repeating", "seen")
    search_fields = ("server", "name")
    fieldsets = ((None, {"fields": ("needs_approval", "safety")}),)
    can_add = False
    form = McpToolForm

    def approval(self, tool: McpTool) -> str:
        return "Needed" if tool.needs_approval else "Not needed"

    @admin.display(description="Safety")
    def repeating(self, tool: McpTool) -> str:
        return tool.get_safety_display().partition(":")[0]

    @admin.display(description="First seen")
    def seen(self, tool: McpTool) -> str:
        return ago(tool.first_seen)

    def aside(self, row: McpTool) -> dict[str, Any]:
        return {"schema": json.dumps(row.schema.get("input"), indent=2, ensure_ascii=False)}

    def warnings(self, row: McpTool) -> list[str]:
        found = []
        if McpTool.objects.filter(server=row.server, name=row.name, first_seen__gt=row.first_seen).exists():
            found.append("A newer schema of this tool has been seen since. What you set here does not apply to it.")
        if row.safety == McpTool.Safety.READ_ONLY and row.hints.get("readOnlyHint") is False:
            found.append("Its server says that this tool is not read-only.")
        return found
