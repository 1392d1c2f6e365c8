from django.conf import settings
from django.db import models
from django.db.models import Q

from waypost.runs.models import Run
from waypost.runs.models.tenant import tenant_name


class Note(models.Model):
    """One thing that is remembered for exactly one owner: a run, an agent or a submitter, within one tenant."""

    run = models.ForeignKey(Run, models.CASCADE, null=True, blank=True, related_name="notes", db_index=False)
    agent = models.TextField(blank=True, default="")
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, null=True, blank=True, related_name="waypost_notes", db_index=False
    )
    tenant = tenant_name()
    key = models.TextField()
    text = models.TextField()
    written_at = models.DateTimeField()

    class Meta:
        constraints = (
            models.CheckConstraint(
                condition=Q(run__isnull=False, agent="", user__isnull=True)
                | (Q(run__isnull=True, user__isnull=True) & ~Q(agent=""))
                | Q(run__isnull=True, agent="", user__isnull=False),
                name="note_has_one_owner",
            ),
            models.UniqueConstraint(fields=["run", "key"], name="wp_note_key_per_run"),
            models.UniqueConstraint(
                fields=["agent", "tenant", "key"], condition=~Q(agent=""), name="wp_note_key_per_agent"
            ),
            models.UniqueConstraint(fields=["user", "tenant", "key"], name="wp_note_key_per_submitter"),
        )

    def __str__(self) -> str:
        return self.key


def pass_on(run: Run, successor: Run) -> None:
    """A fork that only observes has read its original's, which must keep them."""
    notes = Note.objects.filter(run=run.known_id)
    if run.observe and run.first_id:
        Note.objects.bulk_create(
            Note(run=successor, **one) for one in notes.values("tenant", "key", "text", "written_at")
        )
    else:
        notes.update(run=successor)
