import datetime
import uuid

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Channel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(max_length=100, unique=True)),
                ("enabled", models.BooleanField(default=True)),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("mail", "Mail"),
                            ("apprise", "Apprise (Slack, Teams and others)"),
                            ("webhook", "Signed webhook"),
                        ],
                        default="mail",
                    ),
                ),
                ("on_request", models.BooleanField(default=True, verbose_name="approval or answer needed")),
                ("on_escalation", models.BooleanField(default=True, verbose_name="request escalated")),
                ("on_block", models.BooleanField(default=True, verbose_name="run blocked")),
                ("on_budget", models.BooleanField(default=True, verbose_name="budget at 80%")),
                ("on_duplicate", models.BooleanField(default=True, verbose_name="duplicate effect")),
                (
                    "quiet_time",
                    models.DurationField(
                        default=datetime.timedelta(seconds=15),
                        help_text="News is gathered into one message until none has come for this long, 20 times as long at most.",
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(0)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(seconds=3600)),
                        ],
                    ),
                ),
                (
                    "to_people",
                    models.BooleanField(
                        default=False,
                        help_text="Reviewers who may decide a request, operators for a block or a duplicate, admins for a budget.",
                        verbose_name="mail the people who can act",
                    ),
                ),
                (
                    "addresses",
                    models.TextField(blank=True, default="", help_text="Separated by commas. Each gets everything."),
                ),
                ("url", models.TextField(blank=True, default="", verbose_name="webhook URL")),
                (
                    "variable",
                    models.TextField(
                        blank=True,
                        default="",
                        help_text="Its name, on the workers. It holds the Apprise URL, or the webhook's signing secret (whsec_…).",
                        verbose_name="environment variable",
                    ),
                ),
                ("busy_until", models.DateTimeField(editable=False, null=True)),
            ],
            options={
                "verbose_name": "notification channel",
            },
        ),
        migrations.CreateModel(
            name="Message",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("recipient", models.TextField(blank=True, default="")),
                ("subject", models.TextField()),
                ("body", models.TextField()),
                ("created_at", models.DateTimeField()),
                (
                    "status",
                    models.TextField(
                        choices=[("pending", "Pending"), ("sent", "Sent"), ("failed", "Failed")], default="pending"
                    ),
                ),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("due_at", models.DateTimeField()),
                ("error", models.TextField(blank=True, default="")),
                (
                    "channel",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="messages",
                        to="notify.channel",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("status", "pending")), fields=["channel", "due_at"], name="message_due"
                    ),
                    models.Index(fields=["channel", "-created_at"], name="message_by_channel"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("event_id", models.BigIntegerField()),
                ("at", models.DateTimeField()),
                (
                    "channel",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notices",
                        to="notify.channel",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["channel", "at"], name="notice_by_channel")],
            },
        ),
    ]
