from django.db import models
from django.db.models import Q

from waypost.runs.models.run import Run


class Signal(models.Model):
    run = models.ForeignKey(Run, models.CASCADE, related_name="signals")
    name = models.TextField()
    key = models.TextField(blank=True, default="")
    payload = models.BinaryField()
    sent_at = models.DateTimeField()
    # The key of the `wait_for` that took it, or that turned it down for its schema.
    consumed_by = models.TextField(blank=True, default="")

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["run", "name", "key"], condition=~Q(key=""), name="wp_signal_once"),
        )
        indexes = (models.Index(fields=["run", "name", "id"], condition=Q(consumed_by=""), name="wp_signal_backlog"),)
