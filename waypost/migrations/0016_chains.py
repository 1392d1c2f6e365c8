from django.conf import settings
from django.db import migrations, models

import waypost.runs.models.constraints
from waypost.migrations._batched import BatchedMigration


class Migration(BatchedMigration):
    dependencies = [
        ("waypost", "0015_tenants"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="run",
            name="run_reason_fits_status",
        ),
        migrations.RemoveConstraint(
            model_name="run",
            name="run_ended_only_when_final",
        ),
        migrations.AddField(
            model_name="run",
            name="chain_id",
            field=models.UUIDField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="link",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="steps_before",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="run",
            name="entries_before",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="signal",
            name="chain_id",
            field=models.UUIDField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="status",
            field=models.TextField(
                choices=[
                    ("running", "Running"),
                    ("queued", "Queued"),
                    ("blocked", "Blocked"),
                    ("waiting", "Waiting"),
                    ("succeeded", "Succeeded"),
                    ("failed", "Failed"),
                    ("cancelled", "Cancelled"),
                    ("handed_over", "Handed Over"),
                ],
                default="queued",
            ),
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(
                condition=models.Q(("status", "estimated")), fields=["agent"], name="wp_charge_estimated"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("chain_id__isnull", False)),
                fields=["chain_id", "link", "created_at"],
                name="wp_run_chain",
            ),
        ),
        migrations.AddIndex(
            model_name="signal",
            index=models.Index(
                condition=models.Q(("chain_id__isnull", False)),
                fields=["chain_id", "name", "key"],
                name="wp_signal_by_chain",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=waypost.runs.models.constraints.CheckOnChange(
                condition=models.Q(
                    models.Q(
                        ("reason", ""), ("status__in", ["running", "queued", "succeeded", "cancelled", "handed_over"])
                    ),
                    models.Q(
                        (
                            "reason__in",
                            [
                                "effect_unknown",
                                "effect_conflict",
                                "retries_exhausted",
                                "crash_loop",
                                "error",
                                "verification",
                                "budget_exceeded",
                                "source_changed",
                                "code_changed",
                                "version_missing",
                                "checkpoint_corrupt",
                                "paused",
                            ],
                        ),
                        ("status", "blocked"),
                    ),
                    models.Q(
                        (
                            "reason__in",
                            ["approval", "signal", "tool", "timer", "retry", "children", "provider", "settling"],
                        ),
                        ("status", "waiting"),
                    ),
                    models.Q(
                        ("reason__in", ["error", "deadline", "budget_exceeded", "verification"]), ("status", "failed")
                    ),
                    _connector="OR",
                ),
                name="run_reason_fits_status",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=waypost.runs.models.constraints.CheckOnChange(
                condition=models.Q(
                    models.Q(
                        ("ended_at__isnull", False), ("status__in", ["succeeded", "failed", "cancelled", "handed_over"])
                    ),
                    models.Q(
                        models.Q(("status__in", ["succeeded", "failed", "cancelled", "handed_over"]), _negated=True),
                        ("ended_at__isnull", True),
                    ),
                    _connector="OR",
                ),
                name="run_ended_only_when_final",
            ),
        ),
    ]
