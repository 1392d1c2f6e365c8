import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("runs", "0003_budgets_and_models"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(max_length=100, unique=True)),
                (
                    "enabled",
                    models.BooleanField(default=True, help_text="Ticks that pass while it is off are not made up for."),
                ),
                ("agent", models.CharField(max_length=200)),
                (
                    "input",
                    models.JSONField(
                        blank=True, default=dict, help_text='The agent’s arguments, as in {"inbox": "/srv/in"}.'
                    ),
                ),
                (
                    "observe",
                    models.BooleanField(
                        default=False, help_text="Read for real, but write nothing.", verbose_name="observe only"
                    ),
                ),
                (
                    "cron",
                    models.CharField(
                        help_text="Minute, hour, day of the month, month, day of the week. 0 7 * * mon-fri is 07:00 on weekdays.",
                        max_length=200,
                        verbose_name="cron line",
                    ),
                ),
                (
                    "zone",
                    models.CharField(
                        default="UTC", help_text="Such as Europe/Berlin.", max_length=100, verbose_name="time zone"
                    ),
                ),
                (
                    "overlap",
                    models.TextField(
                        choices=[("skip", "Skip the tick"), ("allow", "Start another run")],
                        default="skip",
                        verbose_name="if its last run is still open",
                    ),
                ),
                (
                    "missed",
                    models.TextField(
                        choices=[
                            ("latest", "Start one run, for the latest"),
                            ("skip", "Start nothing until the next tick"),
                        ],
                        default="latest",
                        verbose_name="after missed ticks",
                    ),
                ),
                ("next_at", models.DateTimeField(blank=True, editable=False, null=True)),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="schedules",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "policy",
                    models.ForeignKey(
                        blank=True,
                        help_text="Empty means the agent’s own.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="schedules",
                        to="runs.budgetpolicy",
                        verbose_name="budget policy",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tick",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                (
                    "outcome",
                    models.TextField(
                        choices=[
                            ("started", "Started"),
                            ("skipped", "Skipped"),
                            ("missed", "Missed"),
                            ("failed", "Failed"),
                        ]
                    ),
                ),
                ("detail", models.TextField(blank=True, default="")),
                (
                    "run",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="runs.run",
                    ),
                ),
                (
                    "schedule",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="ticks",
                        to="schedules.schedule",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(condition=models.Q(("next_at__isnull", False)), fields=["next_at"], name="schedule_due"),
        ),
        migrations.AddConstraint(
            model_name="tick",
            constraint=models.UniqueConstraint(fields=("schedule", "at"), name="tick_once"),
        ),
    ]
