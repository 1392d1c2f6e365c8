from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from waypost.runs.models.run import Run
from waypost.runs.models.scoping import Scoped

# The mark of a step that the code no longer makes, once an operator has accepted that.
UNVISITED = "unvisited"
# The mark of a step or source that the guard saw writing.
WROTE = "wrote"
# The mark of a model call that a fork has copied. It keeps its answer under a new prompt.
ANY_ARGUMENTS = "any arguments"
# In the context of a copied checkpoint: the run that made the call.
COPIED_FROM = "copied_from"
# In the `versions` of a loop's turn: the prefixes of the branches that it left open, by name.
LEFT_OPEN = "open branches"
# In the `versions` of a turn, if a task runs its loop: when that began, in seconds since 1970.
LOOP_STARTED = "loop started"
# The `via` of a call that was withdrawn because its task was cancelled.
CANCELLED = "cancelled"
# The mark of a call that finished after its task had been cancelled and had gone on without it.
ABANDONED = "abandoned"
# The mark of a rehearsed call for which its original asked a person, and which would now go out unasked.
UNASKED = "unasked"
# The kind of an asyncio timeout. It gets its row late, if at all.
TIMEOUT = "timeout"


class Step(models.Model):
    """One durable call of a run, found again on replay by its key."""

    class Status(models.TextChoices):
        IN_PROGRESS = "in_progress"
        VERIFIED = "verified"
        FAILED = "failed"
        SKIPPED = "skipped"

    run = models.ForeignKey(Run, models.CASCADE, related_name="steps", db_index=False)
    key = models.TextField()
    kind = models.TextField()
    name = models.TextField()
    status = models.TextField(choices=Status, db_default="in_progress")
    inputs = models.BinaryField()
    fingerprint = models.TextField(blank=True)
    versions = models.JSONField(default=dict, blank=True)

    failures = models.IntegerField(db_default=0)
    # An operator's `resume` grants a fresh round of attempts without erasing the earlier ones.
    failures_forgiven = models.IntegerField(db_default=0)
    last_error = models.TextField(blank=True, db_default="")
    # Facts that outlive a pass: changes that were accepted or already logged, a fallback under way.
    marks = ArrayField(models.TextField(), db_default=[], blank=True)
    # Part of a finished turn of a loop, which replay never enters.
    folded = models.BooleanField(db_default=False)

    started_at = models.DateTimeField()
    due_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    objects = Scoped()

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=["run", "key"], name="wp_step_key_unique"),
            models.CheckConstraint(
                condition=Q(status="in_progress", ended_at__isnull=True)
                | Q(status__in=["verified", "failed", "skipped"], ended_at__isnull=False),
                name="step_ended_only_when_final",
            ),
        )
        indexes = (models.Index(fields=["run"], condition=Q(folded=False), name="wp_step_replayed"),)

    def __str__(self) -> str:
        return self.key


class Checkpoint(models.Model):
    """What a finished step gave the agent: a value or an error. Written once."""

    step = models.OneToOneField(Step, models.CASCADE, primary_key=True, related_name="checkpoint")
    output = models.BinaryField()
    digest = models.BinaryField()
    # Empty for the call's own result; else fallback, lookup, person, completed, reused, late, simulated or cancelled.
    via = models.TextField(blank=True)
    agent_version = models.IntegerField()
    # The run's count of writes at this commit. Replay hands results to tasks in that order. Empty from release 0.1.0.
    position = models.BigIntegerField(null=True, blank=True)
    # Further facts of that moment, such as the budget left or the hash of a model's context.
    context = models.JSONField(default=dict, blank=True)

    def __str__(self) -> str:
        return f"checkpoint of step {self.pk}"
