from django.db import models

from waypost.runs.models.run import Run
from waypost.runs.models.scoping import Scoped


class StreamEntry(models.Model):
    """One entry of a run's live output. It is a log beside the journal, and replay never reads it."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="stream_entries", db_index=False)
    # Without holes, so that a reader can tell what was dropped.
    number = models.BigIntegerField()
    kind = models.TextField()
    key = models.TextField()
    attempt = models.IntegerField()
    # As JSON, which may hold a NUL.
    data = models.BinaryField()
    # The size of all that the run has appended, up to and with this entry.
    total_bytes = models.BigIntegerField()
    at = models.DateTimeField()

    objects = Scoped()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["run", "number"], name="wp_stream_in_order"),)

    def __str__(self) -> str:
        return f"entry {self.number} of run {self.run_id}"
