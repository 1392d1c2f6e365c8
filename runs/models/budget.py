from decimal import Decimal
from uuid import UUID

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from waypost.runs.models.policies import money_field
from waypost.runs.models.run import Run
from waypost.runs.models.scoping import Scoped
from waypost.runs.models.tenant import tenant_name


def run_meter(run_id: UUID) -> str:
    return f"run {run_id}"


class Meter(models.Model):
    """Running totals that caps are checked against: of a run and its descendants, or of a day or month.

    Meters are locked after runs and providers, in the order of their keys.
    """

    # "run ID", "day 2030-01-31 AGENT", "month 2030-01 AGENT", or one of those two as "tenant day 2030-01-31 NAME".
    key = models.TextField(primary_key=True)
    run = models.OneToOneField(Run, models.CASCADE, null=True, blank=True, related_name="meter")
    cost = money_field(db_default=Decimal(0))
    cost_reserved = money_field(db_default=Decimal(0))
    tokens = models.BigIntegerField(db_default=0)
    tokens_reserved = models.BigIntegerField(db_default=0)
    # Limits that an admin raised above the policy's, by the cap's name.
    raised = models.JSONField(db_default={}, blank=True)
    # A cap on cost that holds whatever the policy allows: what is left of the budget of `waypost rehearse`.
    max_cost = money_field(null=True, blank=True)
    # How far the run's own count of steps may go without asking again, while its lease has this epoch.
    steps_granted = models.BigIntegerField(db_default=0)
    granted_epoch = models.BigIntegerField(db_default=0)
    # Until then a call may be waiting for room here. A booking that had to wait for this row would not see its wait.
    awaited_until = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = (
            models.CheckConstraint(
                condition=Q(cost__gte=0, cost_reserved__gte=0, tokens__gte=0, tokens_reserved__gte=0),
                name="meter_never_negative",
            ),
        )


class Charge(models.Model):
    """One request to a model, or one attempt of a tool with `cost=` or `provider=`. Reserved first, booked once."""

    class Status(models.TextChoices):
        RESERVED = "reserved", "Under way"
        SETTLED = "settled", "Settled"
        ESTIMATED = "estimated", "Estimated at its worst case"

    class Kind(models.TextChoices):
        MODEL = "model"
        TOOL = "tool"

    class Outcome(models.TextChoices):
        ANSWERED = "answered"
        INVALID = "invalid", "Answered, but invalid"
        CUT_OFF = "cut_off", "Answered, but cut off"
        OVERFLOW = "overflow", "Too long for the model"
        THROTTLED = "throttled"
        OUTAGE = "outage"
        ACCOUNT = "account", "Bad key or empty account"
        FAILED = "failed"
        LOST = "lost", "Lost with its worker"
        UNSENT = "unsent", "Not sent"

    # Spend outlives a pruned run.
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="charges", db_index=False)
    agent = models.TextField()
    tenant = tenant_name()
    step_key = models.TextField()
    attempt = models.PositiveIntegerField()
    # A reservation whose run has moved past this epoch has lost its worker.
    epoch = models.BigIntegerField()
    meters = ArrayField(models.TextField(), default=list)
    policy_revision = models.PositiveIntegerField()

    kind = models.TextField(choices=Kind)
    # The tool's name, or the name of the model's entry and what that stood for, as "provider:model".
    name = models.TextField()
    model = models.TextField(blank=True, default="")
    provider = models.TextField(blank=True, default="")

    status = models.TextField(choices=Status, default=Status.RESERVED)
    outcome = models.TextField(choices=Outcome, blank=True, default="")
    detail = models.TextField(blank=True, default="")
    # An answer that was sent back for repair, kept so that a wait or a crash does not buy it again.
    refused_answer = models.TextField(blank=True, default="")

    cost_reserved = money_field(default=Decimal(0))
    tokens_reserved = models.BigIntegerField(default=0)
    # Zero until it is booked, so that a sum over any charges is what they spent.
    cost = money_field(default=Decimal(0))
    input_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)

    at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, blank=True)

    objects = Scoped()

    class Meta:
        constraints = (
            models.CheckConstraint(
                condition=Q(status="reserved", ended_at__isnull=True, outcome="", cost=0)
                | (Q(status__in=["settled", "estimated"], ended_at__isnull=False) & ~Q(outcome="")),
                name="charge_ended_only_when_settled",
            ),
        )
        indexes = (
            models.Index(fields=["run", "step_key"], name="wp_charge_by_step"),
            models.Index(fields=["run", "name", "id"], name="wp_charge_by_name"),
            models.Index(fields=["at"], name="wp_charge_by_time"),
            models.Index(fields=["tenant", "at"], condition=~Q(tenant=""), name="wp_charge_by_tenant"),
            models.Index(fields=["provider", "at"], name="wp_charge_by_provider"),
            models.Index(fields=["provider"], condition=Q(status="reserved"), name="wp_charge_under_way"),
            models.Index(fields=["agent"], condition=Q(status="estimated"), name="wp_charge_estimated"),
        )
