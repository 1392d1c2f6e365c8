from django.db import models


class Terminal(models.Model):
    """One `run` command. While this row stands, only that command claims the runs of its tree."""

    tree_id = models.UUIDField(primary_key=True)
    owner = models.TextField()
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.owner
