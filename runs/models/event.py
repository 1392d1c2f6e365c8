from typing import Any, Self

from django.db import models
from django.db.models import Q

from waypost.runs.models.run import Run
from waypost.runs.models.scoping import Scoped
from waypost.runs.text import without_credentials


class Event(models.Model):
    """The audit trail. A trigger refuses updates, and deletes outside pruning."""

    # Empty for what concerns no single run, such as a changed policy.
    run = models.ForeignKey(Run, models.DO_NOTHING, null=True, related_name="events", db_index=False)
    at = models.DateTimeField()
    kind = models.TextField()
    key = models.TextField(blank=True, db_default="")
    actor = models.TextField(blank=True, db_default="")
    data = models.JSONField(default=dict, blank=True)

    objects = Scoped()

    class Meta:
        indexes = (
            models.Index(fields=["run", "id"], name="wp_event_by_run"),
            # Partial, so that a step's events cost nothing here.
            models.Index(fields=["at"], condition=Q(kind="run.crashed"), name="wp_event_crashes"),
            models.Index(fields=["id"], condition=~Q(actor=""), name="wp_event_by_people"),
        )

    @classmethod
    def from_db(cls, *args: Any, **options: Any) -> Self:
        """0.1.0 took a model's address with a key in it, and a row cannot be changed."""
        event = super().from_db(*args, **options)
        loaded = vars(event)
        data = loaded.get("data") or {}
        if loaded.get("kind") == "model.changed" and (address := data.get("changes", {}).get("base_url")):
            data["changes"]["base_url"] = without_credentials(address)
        elif loaded.get("kind", "").startswith("setting.") and data.get("what") == "model":
            for change in data["changes"]:
                if change[0].lower() == "base url":
                    change[1:] = map(without_credentials, change[1:])
        return event
