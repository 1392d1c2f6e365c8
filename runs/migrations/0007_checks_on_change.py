from django.conf import settings
from django.db import migrations, models

import runs.models.constraints

REFUSE = """
CREATE FUNCTION runs_refuse_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING CONSTRAINT = TG_NAME,
        MESSAGE = 'new row for relation "' || TG_TABLE_NAME || '" violates check constraint "' || TG_NAME || '"';
END $$
"""


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0006_restores"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RunSQL([REFUSE], ["DROP FUNCTION runs_refuse_row()"]),
        migrations.RemoveConstraint(
            model_name="run",
            name="run_reason_fits_status",
        ),
        migrations.RemoveConstraint(
            model_name="run",
            name="run_leased_only_while_running",
        ),
        migrations.RemoveConstraint(
            model_name="run",
            name="run_ended_only_when_final",
        ),
        migrations.RemoveConstraint(
            model_name="run",
            name="run_result_only_on_success",
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=runs.models.constraints.CheckOnChange(
                condition=models.Q(
                    models.Q(("reason", ""), ("status__in", ["running", "queued", "succeeded", "cancelled"])),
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
            constraint=runs.models.constraints.CheckOnChange(
                condition=models.Q(
                    models.Q(
                        ("lease_until__isnull", False), ("status", "running"), models.Q(("owner", ""), _negated=True)
                    ),
                    models.Q(
                        models.Q(("status", "running"), _negated=True), ("lease_until__isnull", True), ("owner", "")
                    ),
                    _connector="OR",
                ),
                name="run_leased_only_while_running",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=runs.models.constraints.CheckOnChange(
                condition=models.Q(
                    models.Q(("ended_at__isnull", False), ("status__in", ["succeeded", "failed", "cancelled"])),
                    models.Q(
                        models.Q(("status__in", ["succeeded", "failed", "cancelled"]), _negated=True),
                        ("ended_at__isnull", True),
                    ),
                    _connector="OR",
                ),
                name="run_ended_only_when_final",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=runs.models.constraints.CheckOnChange(
                condition=models.Q(
                    models.Q(("result__isnull", False), ("status", "succeeded")),
                    models.Q(models.Q(("status", "succeeded"), _negated=True), ("result__isnull", True)),
                    _connector="OR",
                ),
                name="run_result_only_on_success",
            ),
        ),
    ]
