"""Schedules, with the ticks to come and what became of the last ones."""

from collections.abc import Sequence
from copy import copy
from datetime import datetime
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.db import models
from django.http import HttpRequest
from django.utils.crypto import salted_hmac

from waypost.console.admin.audited import Audited
from waypost.console.tags import ago
from waypost.json_input import parse_json
from waypost.runs.database import clock
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.masking import MASK
from waypost.runs.text import clean_json
from waypost.schedules import cron, firing
from waypost.schedules.models import Schedule

TICKS_AHEAD = 5
TICKS_BEHIND = 10


class InputField(forms.JSONField):
    def to_python(self, value: Any) -> Any:
        """Refuses what PostgreSQL's JSON would refuse or round."""
        try:
            parsed = parse_json(value, "The input") if value and value.strip() else {}
        except Refused as error:
            raise forms.ValidationError(str(error)) from None
        if clean_json(parsed) != parsed:
            raise forms.ValidationError("This cannot be kept exactly. Quote long numbers; leave out NUL and long text.")
        return parsed


class ScheduleAdmin(Audited):
    purpose = "Runs that start by the calendar."
    reach = "A change applies from the next tick, and not to runs that have started."
    aside_template = "waypost/admin/ticks.html"

    ordering = ("name",)
    list_display = ("name", "tenant", "agent", "when", "next_tick", "state")
    list_select_related = ("tenant",)
    formfield_overrides = Audited.formfield_overrides | {
        models.JSONField: {"form_class": InputField, "widget": forms.Textarea({"rows": 4})}
    }
    fieldsets = (
        (None, {"fields": ("name", "enabled")}),
        ("What it runs", {"fields": ("agent", "tenant", "input", "policy", "observe")}),
        ("When", {"fields": ("cron", "zone", "overlap", "missed")}),
    )

    def snapshot(self, row: Schedule) -> dict[str, str]:
        """Every viewer reads the audit trail. It shows that a secret changed, by a hash that none can check."""
        registry.load_if_possible()
        shown = copy(row)
        shown.input = row.input | {
            name: f"{MASK} {salted_hmac(__name__, repr(row.input[name]), algorithm='sha256').hexdigest()[:8]}"
            for name in getattr(registry.find("agent", row.agent), "secret", ())
            if name in row.input
        }
        return super().snapshot(shown)

    def prepare(self, rows: Sequence[Any]) -> None:
        models.prefetch_related_objects(list(rows), "owner")
        troubles = firing.troubles(rows)
        for row in rows:
            row.trouble = troubles[row.id]

    def when(self, schedule: Schedule) -> str:
        return f"{cron.in_words(schedule.cron)} ({schedule.zone})"

    def next_tick(self, schedule: Schedule) -> str:
        return ago(schedule.next_at)

    def state(self, schedule: Any) -> str:
        return schedule.trouble or ("On" if schedule.enabled else "Off")

    def warnings(self, row: Schedule) -> list[str]:
        if not row.enabled and registry.find("agent", row.agent) is None:  # One that is on is refused for that.
            return [f"The console knows no agent named {row.agent}, so this schedule cannot be turned on."]
        return [trouble] if (trouble := firing.trouble(row)) else []

    def aside(self, row: Schedule) -> dict[str, Any]:
        ahead = islice(cron.ticks_after(row.cron, row.zone, clock.now()), TICKS_AHEAD) if row.next_at else ()
        behind = row.ticks.select_related("run").defer("run__input", "run__result").order_by("-at")[:TICKS_BEHIND]
        return {
            "when": self.when(row),
            "ahead": [(_local(tick, row.zone), tick) for tick in ahead],
            "behind": behind,
        }

    def save_model(self, request: HttpRequest, obj: Schedule, form: Any, change: bool) -> None:
        # Otherwise an admin could rewrite another's schedule and then approve its runs.
        chose = {"agent", "tenant", "input", "policy", "observe"} & set(form.changed_data)
        if (chose or obj.is_orphaned) and obj.owner_id != request.user.pk:
            form.unseen_changes = [["owner", str(obj.owner or ""), request.user.get_username()]]
            obj.owner_id = request.user.pk
        obj.save()


def _local(tick: datetime, zone: str) -> str:
    return f"{tick.astimezone(ZoneInfo(zone)):%a %d %b %Y, %H:%M %Z}"
