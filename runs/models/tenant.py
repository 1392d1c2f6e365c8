from typing import Any

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models import Q

from waypost.runs.models.policies import BudgetPolicy

NAME = RegexValidator(
    r"^[a-z0-9][a-z0-9_-]*\Z", "A tenant's name has small letters, digits, - and _, and starts with a letter or digit."
)


class Tenant(models.Model):
    """A customer whose runs are kept apart. Runs and charges hold its name, so it is never renamed or deleted."""

    name = models.CharField(max_length=100, unique=True, validators=[NAME])
    policy = models.ForeignKey(
        BudgetPolicy,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="tenants",
        verbose_name="budget policy",
        help_text="Only its caps per day and per month apply, to all of this tenant’s runs together.",
    )
    max_running = models.PositiveIntegerField(
        "runs at once",
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(10_000)],
        help_text="Across all agents and workers. Runs that wait do not count. Empty means no limit.",
    )

    class Meta:
        ordering = ("name",)
        constraints = (models.CheckConstraint(condition=Q(max_running__gte=1), name="tenant_lets_one_run"),)

    def __str__(self) -> str:
        return self.name


def tenant_name() -> Any:
    """The column of a row that belongs to a tenant for good. Empty if it has none."""
    return models.TextField(blank=True, default="", db_default="")


def tenant_choice(related_name: str, help_text: str) -> Any:
    """The field of a setting that an admin may give to one tenant. Its `tenant_id` is the name."""
    return models.ForeignKey(
        Tenant, models.PROTECT, to_field="name", null=True, blank=True, related_name=related_name, help_text=help_text
    )
