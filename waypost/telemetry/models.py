from django.db import models
from django.db.models import Q


class Bookmark(models.Model):
    """How far the event log has been sent as spans. Whoever holds the lock on its one row is sending."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    position = models.BigIntegerField()
    # Ids below the position that were not there yet, as [first, last, when noticed]: see `exporting`.
    gaps = models.JSONField(default=list)

    class Meta:
        constraints = (models.CheckConstraint(condition=Q(id=1), name="bookmark_single_row"),)
