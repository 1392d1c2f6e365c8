import django.contrib.postgres.fields
import django.core.validators
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0004_console_indexes"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Route",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "agent",
                    models.CharField(
                        help_text="The agent's name. This covers all its versions.", max_length=100, unique=True
                    ),
                ),
                (
                    "pool",
                    models.SlugField(
                        db_index=False,
                        default="default",
                        help_text="Only workers started with --pool and this name take its runs. Those with no --pool are in default.",
                        max_length=100,
                    ),
                ),
                (
                    "max_running",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Across all workers. Runs that wait do not count. Empty means no limit.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                        verbose_name="runs at once",
                    ),
                ),
            ],
            options={
                "verbose_name": "agent route",
            },
        ),
        migrations.AddField(
            model_name="blob",
            name="pinned",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="slot",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="pools",
            field=django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("slot__isnull", False)), fields=("agent", "slot"), name="run_slot_unique"
            ),
        ),
        migrations.AddConstraint(
            model_name="route",
            constraint=models.CheckConstraint(condition=models.Q(("max_running__gte", 1)), name="route_lets_one_run"),
        ),
    ]
