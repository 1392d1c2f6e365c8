from django.core.validators import MinValueValidator
from django.db import models
from django.db.models import Q

from waypost.runs import limits


class Provider(models.Model):
    """A service that models or tools call: its limits, and its health as all workers see it. Made at first use."""

    class State(models.TextChoices):
        OK = "ok", "Working"
        THROTTLED = "throttled", "Throttled"
        DOWN = "down", "Down"
        SUSPENDED = "suspended", "Needs an operator"

    name = models.CharField(
        max_length=limits.NAME_CHARACTERS, unique=True, help_text="What tools pass as provider=, or a model's service."
    )
    max_per_minute = models.PositiveIntegerField(
        "calls per minute",
        null=True,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="Calls that may start in any 60 seconds, over all workers. Empty means no limit.",
    )
    max_concurrent = models.PositiveIntegerField(
        "calls at once",
        null=True,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="Calls that may be under way at once, over all workers. Empty means no limit.",
    )

    state = models.TextField(choices=State, default=State.OK, editable=False)
    detail = models.TextField(blank=True, default="", editable=False)
    # Of the last change of state. What a call from before then reports is old news.
    since = models.DateTimeField(null=True, editable=False)
    retry_at = models.DateTimeField(null=True, editable=False)
    # Failures since the last success, and the latest call among them.
    failures = models.PositiveIntegerField(default=0, editable=False)
    last_failed_call = models.TextField(blank=True, default="", editable=False)
    # A passing limit on calls at once, which grows with each success after trouble.
    ramp = models.PositiveIntegerField(null=True, editable=False)

    class Meta:
        ordering = ("name",)
        constraints = (
            models.CheckConstraint(
                condition=Q(max_per_minute__gte=1, max_concurrent__gte=1), name="provider_limits_positive"
            ),
        )

    def __str__(self) -> str:
        return self.name
