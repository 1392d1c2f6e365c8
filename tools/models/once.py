"""What the ledger knows about `once` identities, beside the effects that hold them."""

from django.db import models

from waypost.runs.models import Run
from waypost.tools.models.effect import Effect


class Reuse(models.Model):
    """A run took this effect's result in place of acting, and so relies on its staying done."""

    class How(models.TextChoices):
        ONCE = "once"
        INHERITED = "inherited"  # by a fork, from an earlier run of its family
        REPEATED = "repeated"  # a fork made the repeatable write again, and so does not rely on this one

    effect = models.ForeignKey(Effect, models.CASCADE, related_name="reuses", db_index=False)
    # Empty once the run is pruned: what it did on the strength of the result still stands.
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="reuses")
    step_key = models.TextField(db_default="")
    how = models.TextField(choices=How, db_default="once")
    at = models.DateTimeField()
    # Whether the run has been stopped for an undo of the effect.
    warned = models.BooleanField(db_default=False)

    class Meta:
        constraints = (models.UniqueConstraint(fields=["effect", "run"], name="wp_reuse_unique"),)

    def __str__(self) -> str:
        return f"{self.run.agent} {self.run.id} ({self.run.status})" if self.run else "a pruned run"


class RetiredTool(models.Model):
    """An operator's word on a tool that holds identities and is gone from the code."""

    name = models.TextField(primary_key=True)
    # Empty if no tool took its place.
    successor = models.TextField(blank=True)


class Restore(models.Model):
    """While a row exists, a run that the database has forgotten may have acted under any identity."""

    lost_from = models.DateTimeField()
    lost_until = models.DateTimeField()
