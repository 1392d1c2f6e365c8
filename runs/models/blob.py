from django.db import models
from django.db.models import Q

from waypost.runs.models.run import Run
from waypost.runs.models.scoping import Scoped
from waypost.runs.models.tenant import tenant_name


class BlobCopy(models.Model):
    """One writing of a blob's bytes, in parts. It is recorded before its first byte, so that no crash can hide it."""

    id = models.UUIDField(primary_key=True)
    in_storage = models.BooleanField()
    size = models.BigIntegerField(db_default=0)
    # When it may be collected: its writer moves this on, and clears it as it commits.
    expires_at = models.DateTimeField(null=True)
    # It is being collected, and can never be committed.
    abandoned = models.BooleanField(db_default=False)


class BlobPart(models.Model):
    copy = models.ForeignKey(BlobCopy, models.CASCADE, related_name="parts", db_index=False)
    start = models.BigIntegerField()
    digest = models.TextField()
    # Its bytes, or else the name of the file that has them in the storage.
    data = models.BinaryField()
    name = models.TextField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["copy", "start"], name="wp_blob_part_unique"),)


class Blob(models.Model):
    """A large value or an artifact's bytes, stored once under its SHA-256: in `data`, or if that is empty in `copy`."""

    digest = models.TextField(primary_key=True)
    data = models.BinaryField()
    copy = models.ForeignKey(BlobCopy, models.PROTECT, null=True, related_name="blobs", db_index=False)

    class Meta:
        indexes = (models.Index(fields=["copy"], condition=Q(copy__isnull=False), name="wp_blob_copy"),)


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


class BlobPin(models.Model):
    """Keeps a tenant's artifact without a run: an upload for a while, the result of a `once` effect for good."""

    blob = models.ForeignKey(Blob, models.PROTECT, related_name="pins", db_index=False)
    tenant = tenant_name()
    expires_at = models.DateTimeField(null=True)

    objects = Scoped()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["blob", "tenant"], name="wp_blob_pin_unique"),)
