from decimal import Decimal

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0002_append_only_events"),
    ]

    operations = [
        migrations.CreateModel(
            name="Charge",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("agent", models.TextField()),
                ("step_key", models.TextField()),
                ("attempt", models.PositiveIntegerField()),
                ("epoch", models.BigIntegerField()),
                (
                    "meters",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("policy_revision", models.PositiveIntegerField()),
                ("kind", models.TextField(choices=[("model", "Model"), ("tool", "Tool")])),
                ("name", models.TextField()),
                ("model", models.TextField(blank=True, default="")),
                ("provider", models.TextField(blank=True, default="")),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("reserved", "Under way"),
                            ("settled", "Settled"),
                            ("estimated", "Estimated at its worst case"),
                        ],
                        default="reserved",
                    ),
                ),
                (
                    "outcome",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("answered", "Answered"),
                            ("invalid", "Answered, but invalid"),
                            ("cut_off", "Answered, but cut off"),
                            ("overflow", "Too long for the model"),
                            ("throttled", "Throttled"),
                            ("outage", "Outage"),
                            ("account", "Bad key or empty account"),
                            ("failed", "Failed"),
                            ("lost", "Lost with its worker"),
                            ("unsent", "Not sent"),
                        ],
                        default="",
                    ),
                ),
                ("detail", models.TextField(blank=True, default="")),
                ("refused_answer", models.TextField(blank=True, default="")),
                (
                    "cost_reserved",
                    models.DecimalField(
                        decimal_places=9,
                        default=Decimal("0"),
                        max_digits=21,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                ("tokens_reserved", models.BigIntegerField(default=0)),
                (
                    "cost",
                    models.DecimalField(
                        decimal_places=9,
                        default=Decimal("0"),
                        max_digits=21,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                ("input_tokens", models.BigIntegerField(default=0)),
                ("output_tokens", models.BigIntegerField(default=0)),
                ("at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Meter",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                (
                    "cost",
                    models.DecimalField(
                        db_default=Decimal("0"),
                        decimal_places=9,
                        max_digits=21,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                (
                    "cost_reserved",
                    models.DecimalField(
                        db_default=Decimal("0"),
                        decimal_places=9,
                        max_digits=21,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                ("tokens", models.BigIntegerField(db_default=0)),
                ("tokens_reserved", models.BigIntegerField(db_default=0)),
                ("raised", models.JSONField(blank=True, db_default={})),
                ("steps_granted", models.BigIntegerField(db_default=0)),
                ("granted_epoch", models.BigIntegerField(db_default=0)),
            ],
        ),
        migrations.AddField(
            model_name="budgetpolicy",
            name="max_cost_per_day",
            field=models.DecimalField(
                blank=True,
                decimal_places=9,
                help_text="US dollars for all runs of one agent in a calendar day (UTC).",
                max_digits=21,
                null=True,
                validators=[django.core.validators.MinValueValidator(0)],
                verbose_name="cost per day",
            ),
        ),
        migrations.AddField(
            model_name="budgetpolicy",
            name="max_cost_per_month",
            field=models.DecimalField(
                blank=True,
                decimal_places=9,
                help_text="US dollars for all runs of one agent in a calendar month (UTC).",
                max_digits=21,
                null=True,
                validators=[django.core.validators.MinValueValidator(0)],
                verbose_name="cost per month",
            ),
        ),
        migrations.AddField(
            model_name="budgetpolicy",
            name="max_cost_per_run",
            field=models.DecimalField(
                blank=True,
                decimal_places=9,
                default=Decimal("10"),
                help_text="US dollars for a run and all its descendants. Empty means no cap.",
                max_digits=21,
                null=True,
                validators=[django.core.validators.MinValueValidator(0)],
                verbose_name="cost per run",
            ),
        ),
        migrations.AddField(
            model_name="budgetpolicy",
            name="max_steps",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="Finished durable calls of a run and all its descendants.",
                null=True,
                verbose_name="steps",
            ),
        ),
        migrations.AddField(
            model_name="budgetpolicy",
            name="max_tokens_per_run",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="Input and output tokens of a run and all its descendants.",
                null=True,
                verbose_name="tokens per run",
            ),
        ),
        migrations.AddField(
            model_name="budgetpolicy",
            name="max_tokens_per_step",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="Input and output tokens of one model call, its repairs and retries included.",
                null=True,
                verbose_name="tokens per step",
            ),
        ),
        migrations.AddField(
            model_name="budgetpolicy",
            name="when_exceeded",
            field=models.TextField(
                choices=[("block", "Block the run, so that an admin can raise the cap"), ("fail", "Fail the run")],
                default="block",
                help_text="What happens to a run whose next call would not fit a cap.",
            ),
        ),
        migrations.AlterField(
            model_name="run",
            name="stop",
            field=models.TextField(
                blank=True,
                choices=[("cancel", "Cancel"), ("undo", "Undo"), ("deadline", "Deadline"), ("budget", "Budget")],
                default="",
            ),
        ),
        migrations.AddConstraint(
            model_name="budgetpolicy",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("max_cost_per_day__gte", 0),
                    ("max_cost_per_month__gte", 0),
                    ("max_cost_per_run__gte", 0),
                    ("when_exceeded__in", ["block", "fail"]),
                ),
                name="budget_policy_in_range",
            ),
        ),
        migrations.AddField(
            model_name="charge",
            name="run",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="charges",
                to="runs.run",
            ),
        ),
        migrations.AddField(
            model_name="meter",
            name="run",
            field=models.OneToOneField(
                blank=True, null=True, on_delete=django.db.models.deletion.CASCADE, related_name="meter", to="runs.run"
            ),
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(fields=["run", "step_key"], name="charge_by_step"),
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(fields=["run", "name", "id"], name="charge_by_name"),
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(fields=["at"], name="charge_by_time"),
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(fields=["provider", "at"], name="charge_by_provider"),
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(
                condition=models.Q(("status", "reserved")), fields=["provider"], name="charge_under_way"
            ),
        ),
        migrations.AddConstraint(
            model_name="charge",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("cost", 0), ("ended_at__isnull", True), ("outcome", ""), ("status", "reserved")),
                    models.Q(
                        ("ended_at__isnull", False),
                        ("status__in", ["settled", "estimated"]),
                        models.Q(("outcome", ""), _negated=True),
                    ),
                    _connector="OR",
                ),
                name="charge_ended_only_when_settled",
            ),
        ),
        migrations.AddConstraint(
            model_name="meter",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("cost__gte", 0), ("cost_reserved__gte", 0), ("tokens__gte", 0), ("tokens_reserved__gte", 0)
                ),
                name="meter_never_negative",
            ),
        ),
    ]
