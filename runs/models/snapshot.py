from django.db import models

from waypost.runs.models.run import Run
from waypost.runs.models.scoping import Scoped


class Snapshot(models.Model):
    """Committed with the checkpoint of a step that changed the workspace. A run's newest has its files."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="snapshots", db_index=False)
    # Empty for what the run took over from its predecessor.
    step_key = models.TextField(blank=True)
    # Each the digest of a tree, or empty for no files.
    before = models.TextField(blank=True)
    after = models.TextField(blank=True)

    objects = Scoped()

    class Meta:
        indexes = (models.Index(fields=["run", "id"], name="wp_snapshot_of_run"),)
