from datetime import timedelta

from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q

from waypost.approvals import conditions
from waypost.runs.models.tenant import tenant_choice


class Rule(models.Model):
    """Adds to what a tool's own `approval=` asks for. It applies to requests made after it was saved."""

    class OnDeadline(models.TextChoices):
        EXPIRE = "expire", "Expire: the agent gets TimedOut"
        ESCALATE = "escalate", "Escalate to another group, then keep waiting"
        WAIT = "wait", "Keep waiting, marked as overdue"

    ANY_TOOL = "*"

    name = models.CharField(max_length=100, unique=True)
    enabled = models.BooleanField(default=True)
    tenant = tenant_choice("rules", "Empty means every run, whatever its tenant.")
    tool = models.CharField(max_length=100, help_text="A tool's name, or * for every tool that writes.")
    argument = models.CharField(
        max_length=200, blank=True, default="", help_text="Such as amount or invoice.total. Empty means every call."
    )
    operator = models.TextField(choices=conditions.Operator, blank=True, default="")
    value = models.CharField(max_length=500, blank=True, default="")
    group = models.ForeignKey(
        Group,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="waypost_approval_rules",
        help_text="Empty means any reviewer.",
    )
    approvers = models.PositiveSmallIntegerField(default=1, validators=[MinValueValidator(1), MaxValueValidator(20)])
    deadline = models.DurationField(
        null=True,
        blank=True,
        validators=[MinValueValidator(timedelta(seconds=1)), MaxValueValidator(timedelta(days=3650))],
        help_text="Empty means WAYPOST_HUMAN_TIMEOUT_SECONDS.",
    )
    on_deadline = models.TextField(choices=OnDeadline, default=OnDeadline.EXPIRE)
    escalate_to = models.ForeignKey(
        Group, models.PROTECT, null=True, blank=True, related_name="waypost_escalation_rules"
    )

    class Meta:
        verbose_name = "approval rule"
        constraints = (
            models.CheckConstraint(condition=Q(approvers__gte=1), name="rule_needs_an_approver"),
            models.CheckConstraint(
                condition=~Q(on_deadline="escalate") | Q(escalate_to__isnull=False),
                name="rule_escalates_to_a_group",
                violation_error_message="Choose the group to escalate to.",
            ),
            models.CheckConstraint(
                condition=Q(argument="", operator="") | (~Q(argument="") & ~Q(operator="")),
                name="rule_condition_is_whole",
                violation_error_message="A condition needs both an argument and an operator.",
            ),
        )

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        problems = {}
        if self.operator in conditions.NUMERIC and conditions.number(self.value) is None:
            problems["value"] = "This operator needs a plain number, such as 10000 or 99.50."
        elif self.operator == conditions.Operator.CONTAINS and not self.value:
            problems["value"] = "Say what it must contain."
        if self.value and not (self.argument or self.operator):
            problem = "A value needs an argument and an operator. For every call, clear the value."
            problems |= dict.fromkeys(("argument", "operator"), problem)
        if self.escalate_to_id and self.on_deadline != self.OnDeadline.ESCALATE:
            problem = "The group would never be called in. Choose to escalate, or clear the group."
            problems |= dict.fromkeys(("on_deadline", "escalate_to"), problem)
        if problems:
            raise ValidationError(problems)

    @property
    def condition(self) -> str:
        if not self.argument:
            return "every call"
        return f"{self.argument} {conditions.Operator(self.operator).label} {self.value}"
