from django.db import models

from waypost.runs.models.run import Run


class SecretValue(models.Model):
    """A value that was passed as a secret argument, and is masked wherever a run of that tree is shown."""

    tree = models.ForeignKey(Run, models.CASCADE, related_name="secret_values", db_index=False)
    # As JSON, since it may hold a NUL.
    value = models.TextField()
    # A value may be too long for an index.
    digest = models.BinaryField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["tree", "digest"], name="wp_secret_once_per_tree"),)
