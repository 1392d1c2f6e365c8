from typing import Any

from django.db import models
from django.db.models import Q

from waypost.runs.declarations.parameters import masked
from waypost.runs.models import Run
from waypost.runs.models.scoping import Scoped
from waypost.runs.models.tenant import tenant_name
from waypost.runs.state import blobs

CLAIMING = ["proposed", "sending", "unknown", "pending", "done"]
OPEN = ["sending", "unknown"]
UNRESOLVED = [*OPEN, "pending"]
WENT_OUT = ["sending", "unknown", "pending", "done", "undone"]


class Effect(models.Model):
    """One action on the outside world. Its id is the idempotency key, the same for every attempt."""

    class Status(models.TextChoices):
        PROPOSED = "proposed"  # nothing has happened so far
        SENDING = "sending"  # an intent with no outcome yet
        UNKNOWN = "unknown"  # an attempt may have landed
        PENDING = "pending"  # it went out, and the answer comes later
        DONE = "done"
        UNDONE = "undone"
        ABANDONED = "abandoned"  # nothing happened, and nothing will
        SIMULATED = "simulated"  # observe mode

    id = models.UUIDField(primary_key=True, editable=False)
    # Empty once the run is pruned: a `once` identity outlives it.
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="effects")
    step_key = models.TextField()
    tool = models.TextField()
    tool_version = models.IntegerField(default=1)
    status = models.TextField(choices=Status)
    undoes = models.OneToOneField("self", models.SET_NULL, null=True, blank=True, related_name="undo")
    # A run that was ordered to undo it, though neither it nor a child of it made it.
    undo_by = models.UUIDField(null=True, blank=True)

    # As they are sent: with defaults, and after any edit.
    arguments = models.BinaryField()
    secret = models.JSONField(default=list, blank=True)
    once = models.TextField(blank=True, db_default="")
    # Whose identity that is.
    once_tenant = tenant_name()
    # Of the arguments as asked for and as sent. A rerun under the same `once` must match what was sent.
    fingerprints = models.JSONField(db_default=[], blank=True)

    attempt = models.IntegerField(db_default=0)
    first_sent_at = models.DateTimeField(null=True, blank=True)
    sent_at = models.DateTimeField(null=True, blank=True)
    # Until when an attempt may still land.
    quiet_at = models.DateTimeField(null=True, blank=True)
    # The keys that its requests went out with, as `effects.keys` keeps them.
    keys = models.JSONField(db_default=[], blank=True)
    # Resending settles nothing: it was refused while an earlier attempt was unknown, or it would only fail again.
    refused = models.BooleanField(db_default=False)
    lookups = models.IntegerField(db_default=0)
    fruitless_lookups = models.IntegerField(db_default=0)

    # Empty on a finished effect whose result could not be stored; `note` then says why.
    result = models.BinaryField(null=True)
    reference = models.TextField(blank=True, db_default="")
    via = models.TextField(blank=True, db_default="")
    note = models.TextField(blank=True, db_default="")
    needed_approval = models.BooleanField(db_default=False)
    # A frozen worker's attempt landed after another had been made.
    duplicated = models.BooleanField(db_default=False)
    created_at = models.DateTimeField()

    objects = Scoped()

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=["once", "tool", "once_tenant"],
                condition=Q(status__in=CLAIMING) & ~Q(once=""),
                name="wp_effect_once",
            ),
            models.CheckConstraint(
                condition=Q(status__in=["proposed", "abandoned", "simulated"])
                | Q(status__in=WENT_OUT, attempt__gte=1, sent_at__isnull=False, quiet_at__isnull=False),
                name="effect_sent_has_an_attempt",
            ),
        )
        indexes = (
            models.Index(fields=["sent_at"], condition=Q(status="unknown"), name="wp_effect_unknown"),
            models.Index(fields=["sent_at"], condition=Q(duplicated=True), name="wp_effect_duplicated"),
            models.Index(fields=["undo_by"], condition=Q(undo_by__isnull=False), name="wp_effect_undo_by"),
        )

    def __str__(self) -> str:
        return f"{self.tool} {self.handle}"

    @property
    def key(self) -> str:
        return str(self.id)

    @property
    def handle(self) -> str:
        """The id that people use. It names the attempt, so that a stale resolution cannot hit a later one."""
        return self.key if self.attempt <= 1 else f"{self.key}.{self.attempt}"

    @property
    def resolve_command(self) -> str:
        """For a sentence to an operator."""
        return f"`resolve {self.handle} --happened RESULT` or `--did-not-happen`"

    @property
    def shown_arguments(self) -> Any:
        return masked(blobs.readable(self.arguments), self.secret)
