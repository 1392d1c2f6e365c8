from django.db import models
from django.db.models import Q

from waypost.runs.models.run import Run
from waypost.runs.models.states import BLOCKED_REASONS, WAITING_REASONS, Reason


class Wait(models.Model):
    """Why one call of a run, or the whole run, cannot go on. A block is a wait for an operator."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="waits")
    # The call's key, or "!" and the reason for a wait that halts the whole run.
    key = models.TextField()
    reason = models.TextField(choices=Reason)
    # What it waits for, such as a signal's name, so that whoever brings that can find it.
    topic = models.TextField(blank=True, default="")
    detail = models.TextField()
    data = models.JSONField(default=dict, blank=True)
    opened_at = models.DateTimeField()
    due_at = models.DateTimeField(null=True, blank=True)
    closed_at = models.DateTimeField(null=True, blank=True)
    outcome = models.TextField(blank=True, default="")

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["run", "key"], condition=Q(closed_at=None), name="wp_wait_one_open_per_call"
            ),
            models.CheckConstraint(condition=Q(reason__in=BLOCKED_REASONS + WAITING_REASONS), name="wait_known_reason"),
            models.CheckConstraint(
                condition=Q(closed_at__isnull=True, outcome="") | (Q(closed_at__isnull=False) & ~Q(outcome="")),
                name="wait_outcome_only_when_closed",
            ),
        )
        indexes = (
            models.Index(
                fields=["due_at", "id"], condition=Q(closed_at=None, due_at__isnull=False), name="wp_wait_due"
            ),
            models.Index(fields=["reason", "topic"], condition=Q(closed_at=None), name="wp_wait_by_topic"),
        )

    @property
    def halts(self) -> bool:
        return self.key.startswith("!")

    @property
    def is_pause(self) -> bool:
        return self.reason == Reason.PAUSED and self.halts

    @property
    def is_hold(self) -> bool:
        """A write that waits for the hold on all writes to be lifted."""
        return self.reason == Reason.PAUSED and not self.halts

    @property
    def can_be_accepted(self) -> bool:
        return any(self.data.get(what) for what in ("changes", "tool", "reuses", "needs_acceptance"))

    @property
    def needs_acceptance(self) -> bool:
        """A block that no replay would find again, so that a plain `resume` leaves it."""
        return "needs_acceptance" in self.data

    @property
    def blocks(self) -> bool:
        return self.reason in BLOCKED_REASONS
