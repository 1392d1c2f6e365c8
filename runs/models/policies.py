import random
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import F, Q

DEFAULT = "default"
YEAR = timedelta(days=365)


def money_field(label: str | None = None, **options: Any) -> Any:
    """US dollars, fine enough for one token of a cheap model."""
    return models.DecimalField(label, max_digits=21, decimal_places=9, validators=[MinValueValidator(0)], **options)


class Policy(models.Model):
    name = models.SlugField(max_length=100, unique=True)
    revision = models.PositiveIntegerField(default=1, editable=False)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.name

    def save(self, **options: Any) -> None:
        if not self._state.adding:
            self.revision += 1
            if options.get("update_fields"):
                options["update_fields"] = [*options["update_fields"], "revision"]
        super().save(**options)


class RetryPolicy(Policy):
    """Read at each failure, so a change reaches runs in flight."""

    class Then(models.TextChoices):
        BLOCK = "block", "Block the run for an operator"
        RAISE = "raise", "Raise StepFailed in the agent"

    max_attempts = models.PositiveIntegerField(default=5, validators=[MinValueValidator(1), MaxValueValidator(10_000)])
    first_delay = models.DurationField(default=timedelta(seconds=1), validators=[MinValueValidator(timedelta(0))])
    multiplier = models.FloatField(default=2, validators=[MinValueValidator(1), MaxValueValidator(100)])
    max_delay = models.DurationField(default=timedelta(minutes=10), validators=[MaxValueValidator(YEAR)])
    jitter = models.FloatField(
        default=0.2,
        validators=[MinValueValidator(0), MaxValueValidator(1)],
        help_text="Each delay is shortened at random by up to this share.",
    )
    retry_on = models.TextField(
        blank=True,
        default="",
        help_text="Names of exception classes, separated by commas. Subclasses count. Empty means every error.",
    )
    when_exhausted = models.TextField(choices=Then, default=Then.BLOCK)
    max_crashes = models.PositiveIntegerField(
        default=3,
        validators=[MinValueValidator(1), MaxValueValidator(1000)],
        help_text="A run is blocked after this many worker crashes with no step finished between them.",
    )

    class Meta:
        verbose_name_plural = "retry policies"
        constraints = (
            models.CheckConstraint(
                condition=Q(max_attempts__gte=1, max_crashes__gte=1, multiplier__gte=1, jitter__gte=0, jitter__lte=1)
                & Q(first_delay__gte=timedelta(0), when_exhausted__in=["block", "raise"]),
                name="retry_policy_in_range",
            ),
            models.CheckConstraint(
                condition=Q(max_delay__gte=F("first_delay")),
                name="retry_policy_delays_ordered",
                violation_error_message="The longest delay cannot be shorter than the first.",
            ),
        )

    def clean(self) -> None:
        if wrong := [name for name in self.error_names if not name.isidentifier()]:
            raise ValidationError({"retry_on": f"{wrong[0]!r} is not the name of an exception class."})

    @property
    def error_names(self) -> set[str]:
        return {name.rpartition(".")[2] for name in self.retry_on.replace(",", " ").split()}

    def covers(self, error: BaseException) -> bool:
        names = self.error_names
        return not names or any(cls.__name__ in names for cls in type(error).__mro__)

    def delay_after(self, failures: int) -> timedelta:
        """The delay before jitter."""
        seconds = self.first_delay.total_seconds() * self.multiplier ** min(failures - 1, 100)
        return timedelta(seconds=min(seconds, self.max_delay.total_seconds()))

    def jittered_delay_after(self, failures: int) -> timedelta:
        # Not the shared generator, which agent code may have seeded.
        return self.delay_after(failures) * (1 - self.jitter * random.SystemRandom().random())


def _count_cap(label: str, help_text: str) -> Any:
    return models.PositiveBigIntegerField(label, null=True, blank=True, help_text=help_text)


def _money_cap(label: str, help_text: str, **options: Any) -> Any:
    return money_field(label, null=True, blank=True, help_text=help_text, **options)


class BudgetPolicy(Policy):
    """Read before each metered call, so a change reaches runs in flight. An empty cap is no cap."""

    class Then(models.TextChoices):
        BLOCK = "block", "Block the run, so that an admin can raise the cap"
        FAIL = "fail", "Fail the run"

    max_cost_per_run = _money_cap(
        "cost per run", "US dollars for a run and all its descendants. Empty means no cap.", default=Decimal(10)
    )
    max_cost_per_day = _money_cap("cost per day", "US dollars for all runs of one agent in a calendar day (UTC).")
    max_cost_per_month = _money_cap("cost per month", "US dollars for all runs of one agent in a calendar month (UTC).")
    max_tokens_per_run = _count_cap("tokens per run", "Input and output tokens of a run and all its descendants.")
    max_tokens_per_step = _count_cap(
        "tokens per step", "Input and output tokens of one model call, its repairs and retries included."
    )
    max_steps = _count_cap("steps", "Finished durable calls of a run and all its descendants.")
    max_duration = models.DurationField(
        null=True,
        blank=True,
        validators=[MinValueValidator(timedelta(seconds=1)), MaxValueValidator(100 * YEAR)],
        help_text="Calendar time from submission. Empty means WAYPOST_RUN_TIMEOUT_SECONDS.",
    )
    when_exceeded = models.TextField(
        choices=Then, default=Then.BLOCK, help_text="What happens to a run whose next call would not fit a cap."
    )

    class Meta:
        verbose_name_plural = "budget policies"
        constraints = (
            models.CheckConstraint(
                condition=Q(max_cost_per_run__gte=0, max_cost_per_day__gte=0, max_cost_per_month__gte=0)
                & Q(when_exceeded__in=["block", "fail"]),
                name="budget_policy_in_range",
            ),
        )
