"""When agents run, and what they remember."""

from itertools import islice
from typing import Any

from django import forms
from django.contrib import admin
from django.db import models
from django.http import HttpRequest

from runs import clock, codec
from waypost.console.admin.audited import Audited
from waypost.notes.models import Note
from waypost.schedules import cron
from waypost.schedules.models import Schedule
from waypost.templatetags.console import ago

TICKS_AHEAD, TICKS_BEHIND = 3, 10


class ScheduleAdmin(Audited):
    purpose = "Runs that start by the clock. They count as submitted by whoever last chose what they do."
    reach = "A change applies from the next tick. Runs that have started are not touched."
    aside_template = "console/admin/ticks.html"

    ordering = ("name",)
    list_display = ("name", "agent", "cron", "zone", "next_tick")
    fieldsets = (
        (None, {"fields": ("name", "enabled")}),
        ("What", {"fields": ("agent", "policy", "observe", "input")}),
        ("When", {"fields": ("cron", "zone", "overlap", "missed")}),
    )

    @admin.display(description="Next tick")
    def next_tick(self, schedule: Schedule) -> str:
        return ago(schedule.next_at) or "Off"

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        # Otherwise an admin could rewrite another's schedule and then approve its runs.
        if not change or {"agent", "input", "policy", "observe"} & set(form.changed_data):
            obj.owner = request.user
        super().save_model(request, obj, form, change)

    def aside(self, row: Schedule) -> dict[str, Any]:
        ahead = islice(cron.ticks_after(row.cron, row.zone, clock.now()), TICKS_AHEAD if row.enabled else 0)
        return {"ahead": list(ahead), "ticks": row.ticks.order_by("-at")[:TICKS_BEHIND]}


class NoteAdmin(Audited):
    purpose = "What agents remember between runs. A wrong note misleads every later run, so it can be put right."
    reach = "A run in flight sees a change when it next reads its notes. What it has already read stays recorded."

    ordering = ("-written_at",)
    list_display = ("key", "excerpt", "kept_for", "written")
    list_select_related = ("user",)
    search_fields = ("key", "text", "agent")
    fieldsets = ((None, {"fields": ("text",)}),)
    formfield_overrides = {models.TextField: {"widget": forms.Textarea}}

    @admin.display(description="Text")
    def excerpt(self, note: Note) -> str:
        return note.text if len(note.text) <= 140 else note.text[:139] + "…"

    @admin.display(description="Kept for")
    def kept_for(self, note: Note) -> str:
        return f"Run {str(note.run_id)[:8]}" if note.run_id else f"Agent {note.agent}" if note.agent else str(note.user)

    @admin.display(description="Written")
    def written(self, note: Note) -> str:
        return ago(note.written_at)

    def snapshot(self, row: Note) -> dict[str, str]:
        """Not the text itself: a note may be deleted for what it says, and the audit trail cannot forget."""
        return {"text": f"{len(row.text):,} characters, hash {codec.fingerprint(row.text)[2:10]}"}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False
