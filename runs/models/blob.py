from django.db import models
from django.db.models import Q

from waypost.runs.models.run import Run
from waypost.runs.models.scoping import Scoped


class Blob(models.Model):
    """A large value or an artifact's bytes, stored once under its SHA-256."""

    digest = models.TextField(primary_key=True)
    data = models.BinaryField()
    # Named by the result of a `once` effect, which outlives every run.
    pinned = models.BooleanField(db_default=False)


class BlobUse(models.Model):
    """Keeps a blob for as long as this run is kept. With a name, it is one of the run's artifacts."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="blob_uses", db_index=False)
    blob = models.ForeignKey(Blob, models.PROTECT, related_name="uses")
    name = models.TextField(blank=True, default="")
    media_type = models.TextField(blank=True, default="")
    size = models.BigIntegerField()

    objects = Scoped()

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["run", "blob", "name"], name="wp_blob_use_unique"),
            models.CheckConstraint(condition=Q(size__gte=0), name="blob_use_size"),
        )
