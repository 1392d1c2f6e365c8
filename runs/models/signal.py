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
    # Of one that was sent to a key, not to a run's id: a hash of that key with its agent and tenant.
    address = models.UUIDField(null=True, blank=True)
    # Of one with a key, once its run has handed over: the later runs of that chain do not take it again.
    chain_id = models.UUIDField(null=True, blank=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["run", "name", "key"], condition=~Q(key=""), name="wp_signal_once"),
        )
        indexes = (
            models.Index(fields=["run", "name", "id"], condition=Q(consumed_by=""), name="wp_signal_backlog"),
            models.Index(
                fields=["address", "name", "key"], condition=Q(address__isnull=False), name="wp_signal_by_key"
            ),
            models.Index(
                fields=["chain_id", "name", "key"], condition=Q(chain_id__isnull=False), name="wp_signal_by_chain"
            ),
        )
