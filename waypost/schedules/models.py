from collections.abc import Callable
from datetime import datetime
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.db.models import Q

from waypost.approvals import roles, tenant_grants
from waypost.runs.control import artifacts, submission
from waypost.runs.database import clock
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.errors import Refused
from waypost.runs.models import BudgetPolicy, Run
from waypost.runs.models.tenant import tenant_choice
from waypost.schedules import cron


class Schedule(models.Model):
    class Overlap(models.TextChoices):
        SKIP = "skip", "Skip the tick"
        ALLOW = "allow", "Start another run"

    class Missed(models.TextChoices):
        LATEST = "latest", "Start one run, for the latest"
        SKIP = "skip", "Start nothing until the next tick"

    name = models.SlugField(max_length=100, unique=True)
    enabled = models.BooleanField(default=True, help_text="Ticks that pass while it is off are not made up for.")
    agent = models.CharField(max_length=200)
    tenant = tenant_choice("schedules", "Whose runs these are. Empty means no tenant’s.")
    input = models.JSONField(default=dict, blank=True, help_text='The agent’s arguments, as in {"inbox": "/srv/in"}.')
    policy = models.ForeignKey(
        BudgetPolicy,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="schedules",
        verbose_name="budget policy",
        help_text="Empty means the agent’s own.",
    )
    observe = models.BooleanField("observe only", default=False, help_text="Read for real, but write nothing.")
    # Who last chose what it runs. Its runs count as submitted by them, so somebody else approves.
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.PROTECT, null=True, blank=True, related_name="waypost_schedules"
    )

    cron = models.CharField(
        "cron line",
        max_length=200,
        help_text="Minute, hour, day of the month, month, day of the week. 0 7 * * mon-fri is 07:00 on weekdays.",
    )
    zone = models.CharField("time zone", max_length=100, default="UTC", help_text="Such as Europe/Berlin.")
    overlap = models.TextField("if its last run is still open", choices=Overlap, default=Overlap.SKIP)
    missed = models.TextField("after missed ticks", choices=Missed, default=Missed.LATEST)
    # The first tick that has not been dealt with; empty while it is off.
    next_at = models.DateTimeField(null=True, blank=True, editable=False)

    class Meta:
        indexes = (models.Index(fields=["next_at"], condition=Q(next_at__isnull=False), name="wp_schedule_due"),)

    def __str__(self) -> str:
        return self.name

    @transaction.atomic
    def save(self, *args: Any, **options: Any) -> None:
        stored = Schedule.objects.select_for_update(no_key=True).filter(pk=self.pk).first()
        if stored and (stored.cron, stored.zone, stored.enabled) == (self.cron, self.zone, self.enabled):
            self.next_at = stored.next_at  # A sweeper may have moved it since this object was loaded.
        else:
            self.next_at = self.tick_after(clock.now()) if self.enabled else None
        super().save(*args, **options)

    @property
    def is_orphaned(self) -> bool:
        """Whether its owner could no longer submit these runs in person."""
        if self.owner is None:
            return False
        return not (
            roles.has_role(self.owner, roles.OPERATOR) and tenant_grants.covers(self.owner, self.tenant_id or "")
        )

    def tick_after(self, moment: datetime) -> datetime | None:
        return next(cron.ticks_after(self.cron, self.zone, moment), None)

    def _definition(self) -> AgentDefinition:
        registry.load()
        return registry.agent(self.agent)

    def _check_input(self) -> None:
        artifacts.require_stored(submission.artifacts_in(submission.checked_input(self._definition(), self.input)))

    def clean(self) -> None:
        checks: dict[str, Callable[[], object]] = {
            "cron": lambda: cron.check_line(self.cron, clock.now()),
            "zone": lambda: cron.check_zone(self.zone),
        }
        # A schedule whose agent is gone can still be turned off.
        if self.enabled:
            checks |= {
                "agent": self._definition,
                "input": lambda: None if "agent" in errors else self._check_input(),
            }
        errors: dict[str, str] = {}
        self.input = {} if self.input is None else self.input
        for field, check in checks.items():
            try:
                check()
            except Refused as error:
                errors[field] = str(error)
        if errors:
            raise ValidationError(errors)


class Tick(models.Model):
    """What became of one tick, or of a stretch of missed ones."""

    class Outcome(models.TextChoices):
        STARTED = "started"
        SKIPPED = "skipped"
        MISSED = "missed"
        FAILED = "failed"

    schedule = models.ForeignKey(Schedule, models.CASCADE, related_name="ticks", db_index=False)
    at = models.DateTimeField()
    outcome = models.TextField(choices=Outcome)
    detail = models.TextField(blank=True, default="")
    run = models.ForeignKey(Run, models.SET_NULL, null=True, blank=True, related_name="+")

    class Meta:
        constraints = (models.UniqueConstraint(fields=["schedule", "at"], name="wp_tick_once"),)
