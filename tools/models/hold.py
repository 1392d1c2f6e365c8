from django.db import models
from django.db.models import Q


class Hold(models.Model):
    """While its one row exists, no tool writes."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    actor = models.TextField(blank=True)
    reason = models.TextField(blank=True)
    since = models.DateTimeField()

    class Meta:
        constraints = (models.CheckConstraint(condition=Q(id=1), name="hold_single_row"),)
