from django.contrib.postgres.fields import ArrayField
from django.db import models

from waypost.runs.models import Charge, Run
from waypost.runs.models.scoping import Scoped


class Transcript(models.Model):
    """What one request showed a model, and the reply, by the digests of passages. No run ever reads it."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="transcripts", db_index=False)
    step_key = models.TextField()
    # Its outcome, tokens and cost. In a fork's copy, the charge of the run that paid.
    charge = models.ForeignKey(Charge, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False)
    instructions = models.UUIDField(null=True)
    tools = models.UUIDField(null=True)
    messages = ArrayField(models.UUIDField())
    thinking = models.UUIDField(null=True)
    reply = models.UUIDField(null=True)

    objects = Scoped()

    class Meta:
        indexes = (models.Index(fields=["run", "charge"], name="wp_transcript_by_run"),)

    def __str__(self) -> str:
        return f"transcript of {self.step_key}"


class Passage(models.Model):
    """A message, instructions or a set of tools, kept once for each run. With `parts`, a stretch of other passages."""

    pk = models.CompositePrimaryKey("run", "digest")
    run = models.ForeignKey(Run, models.CASCADE, related_name="passages", db_index=False)
    digest = models.UUIDField()
    # JSON, as text since jsonb refuses NUL and reorders keys.
    body = models.TextField(blank=True)
    parts = ArrayField(models.UUIDField(), null=True)

    def __str__(self) -> str:
        return str(self.digest)
