from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q

DEFAULT_POOL = "default"


class Route(models.Model):
    """Which workers run an agent, and how many of its runs at once. Read at each claim."""

    agent = models.CharField(max_length=100, unique=True, help_text="The agent's name. This covers all its versions.")
    pool = models.SlugField(
        max_length=100,
        default=DEFAULT_POOL,
        db_index=False,
        help_text="Only workers started with --pool and this name take its runs. Those with no --pool are in default.",
    )
    max_running = models.PositiveIntegerField(
        "runs at once",
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(10_000)],
        help_text="Across all workers. Runs that wait do not count. Empty means no limit.",
    )

    class Meta:
        verbose_name = "agent route"
        constraints = (models.CheckConstraint(condition=Q(max_running__gte=1), name="route_lets_one_run"),)

    def __str__(self) -> str:
        return self.agent
