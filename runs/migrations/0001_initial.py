import datetime
import uuid

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Blob",
            fields=[
                ("digest", models.TextField(primary_key=True, serialize=False)),
                ("data", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="BudgetPolicy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(max_length=100, unique=True)),
                ("revision", models.PositiveIntegerField(default=1, editable=False)),
                (
                    "max_duration",
                    models.DurationField(
                        blank=True,
                        help_text="Calendar time from submission. Empty means WAYPOST_RUN_TIMEOUT_SECONDS.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=1)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=36500)),
                        ],
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "budget policies",
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
                ("kind", models.TextField()),
                ("name", models.TextField()),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("in_progress", "In Progress"),
                            ("verified", "Verified"),
                            ("failed", "Failed"),
                            ("skipped", "Skipped"),
                        ],
                        db_default="in_progress",
                    ),
                ),
                ("inputs", models.BinaryField()),
                ("fingerprint", models.TextField(blank=True)),
                ("versions", models.JSONField(blank=True, default=dict)),
                ("failures", models.PositiveIntegerField(db_default=0)),
                ("failures_forgiven", models.PositiveIntegerField(db_default=0)),
                ("last_error", models.TextField(blank=True, db_default="")),
                (
                    "marks",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), blank=True, db_default=[], size=None
                    ),
                ),
                ("folded", models.BooleanField(db_default=False)),
                ("started_at", models.DateTimeField()),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("agent", models.TextField()),
                ("version", models.PositiveIntegerField()),
                ("key", models.TextField(blank=True, default="")),
                ("input", models.BinaryField()),
                ("input_fingerprint", models.TextField()),
                ("observe", models.BooleanField(default=False)),
                ("policy_revision", models.PositiveIntegerField()),
                ("depth", models.PositiveSmallIntegerField(default=0)),
                ("detached", models.BooleanField(default=False)),
                (
                    "inherited_tools",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), blank=True, null=True, size=None
                    ),
                ),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("running", "Running"),
                            ("queued", "Queued"),
                            ("blocked", "Blocked"),
                            ("waiting", "Waiting"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="queued",
                    ),
                ),
                (
                    "reason",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("effect_unknown", "Effect Unknown"),
                            ("effect_conflict", "Effect Conflict"),
                            ("retries_exhausted", "Retries Exhausted"),
                            ("crash_loop", "Crash Loop"),
                            ("error", "Error"),
                            ("verification", "Verification"),
                            ("budget_exceeded", "Budget Exceeded"),
                            ("source_changed", "Source Changed"),
                            ("code_changed", "Code Changed"),
                            ("version_missing", "Version Missing"),
                            ("checkpoint_corrupt", "Checkpoint Corrupt"),
                            ("paused", "Paused"),
                            ("approval", "Approval"),
                            ("signal", "Signal"),
                            ("tool", "Tool"),
                            ("timer", "Timer"),
                            ("retry", "Retry"),
                            ("children", "Children"),
                            ("provider", "Provider"),
                            ("settling", "Settling"),
                            ("deadline", "Deadline"),
                        ],
                        default="",
                    ),
                ),
                ("detail", models.TextField(blank=True, default="")),
                ("result", models.BinaryField(null=True)),
                ("progress_done", models.BigIntegerField(blank=True, null=True)),
                ("progress_total", models.BigIntegerField(blank=True, null=True)),
                ("created_at", models.DateTimeField()),
                ("changed_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                ("deadline", models.DateTimeField()),
                ("woken", models.BooleanField(default=True)),
                ("paused", models.BooleanField(default=False)),
                (
                    "stop",
                    models.TextField(
                        blank=True,
                        choices=[("cancel", "Cancel"), ("undo", "Undo"), ("deadline", "Deadline")],
                        default="",
                    ),
                ),
                (
                    "cause",
                    models.TextField(
                        choices=[("start", "Start"), ("wait", "Wait"), ("crash", "Crash"), ("handback", "Handback")],
                        default="start",
                    ),
                ),
                ("priority", models.SmallIntegerField(default=1)),
                ("epoch", models.BigIntegerField(default=0)),
                ("writes", models.BigIntegerField(default=0)),
                ("owner", models.TextField(blank=True, default="")),
                ("lease_until", models.DateTimeField(blank=True, null=True)),
                ("crashes", models.PositiveIntegerField(default=0)),
                ("shared_crashes", models.PositiveIntegerField(default=0)),
                ("crashed_in", models.TextField(blank=True, default="")),
                ("had_neighbours", models.BooleanField(default=False)),
                ("isolated", models.BooleanField(default=False)),
                (
                    "timed_out_calls",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), blank=True, default=list, size=None
                    ),
                ),
                ("steps_done", models.BigIntegerField(default=0)),
                ("live_checkpoints", models.BigIntegerField(default=0)),
                ("journal_seconds", models.FloatField(default=0)),
                ("resume_seconds", models.FloatField(default=0)),
                (
                    "parent",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="children",
                        to="runs.run",
                    ),
                ),
                (
                    "policy",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="runs.budgetpolicy",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="descendants",
                        to="runs.run",
                    ),
                ),
                (
                    "submitted_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="submitted_runs",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("host", models.TextField()),
                ("pid", models.IntegerField()),
                ("concurrency", models.PositiveIntegerField()),
                ("serves", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), size=None)),
                ("started_at", models.DateTimeField()),
                ("heartbeat_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("swept_at", models.DateTimeField(blank=True, null=True)),
                ("stopped_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "step",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="checkpoint",
                        serialize=False,
                        to="runs.step",
                    ),
                ),
                ("output", models.BinaryField()),
                ("digest", models.BinaryField()),
                ("via", models.TextField(blank=True)),
                ("agent_version", models.PositiveIntegerField()),
                ("context", models.JSONField(blank=True, default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="RetryPolicy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(max_length=100, unique=True)),
                ("revision", models.PositiveIntegerField(default=1, editable=False)),
                (
                    "max_attempts",
                    models.PositiveIntegerField(
                        default=5,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(10000),
                        ],
                    ),
                ),
                (
                    "first_delay",
                    models.DurationField(
                        default=datetime.timedelta(seconds=1),
                        validators=[django.core.validators.MinValueValidator(datetime.timedelta(0))],
                    ),
                ),
                (
                    "multiplier",
                    models.FloatField(
                        default=2,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(100),
                        ],
                    ),
                ),
                (
                    "max_delay",
                    models.DurationField(
                        default=datetime.timedelta(seconds=600),
                        validators=[django.core.validators.MaxValueValidator(datetime.timedelta(days=365))],
                    ),
                ),
                (
                    "jitter",
                    models.FloatField(
                        default=0.2,
                        help_text="Each delay is shortened at random by up to this share.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1),
                        ],
                    ),
                ),
                (
                    "retry_on",
                    models.TextField(
                        blank=True,
                        default="",
                        help_text="Names of exception classes, separated by commas. Subclasses count. Empty means every error.",
                    ),
                ),
                (
                    "when_exhausted",
                    models.TextField(
                        choices=[
                            ("block", "Block the run for an operator"),
                            ("raise", "Raise StepFailed in the agent"),
                        ],
                        default="block",
                    ),
                ),
                (
                    "max_crashes",
                    models.PositiveIntegerField(
                        default=3,
                        help_text="A run is blocked after this many worker crashes with no step finished between them.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000),
                        ],
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "retry policies",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("jitter__gte", 0),
                            ("jitter__lte", 1),
                            ("max_attempts__gte", 1),
                            ("max_crashes__gte", 1),
                            ("multiplier__gte", 1),
                            ("first_delay__gte", datetime.timedelta(0)),
                            ("when_exhausted__in", ["block", "raise"]),
                        ),
                        name="retry_policy_in_range",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("max_delay__gte", models.F("first_delay"))),
                        name="retry_policy_delays_ordered",
                        violation_error_message="The longest delay cannot be shorter than the first.",
                    ),
                ],
            },
        ),
        migrations.AddField(
            model_name="step",
            name="run",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="steps", to="runs.run"
            ),
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("kind", models.TextField()),
                ("key", models.TextField(blank=True, db_default="")),
                ("actor", models.TextField(blank=True, db_default="")),
                ("data", models.JSONField(blank=True, default=dict)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="events",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="BlobUse",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField(blank=True, default="")),
                ("media_type", models.TextField(blank=True, default="")),
                ("size", models.BigIntegerField()),
                (
                    "blob",
                    models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, related_name="uses", to="runs.blob"),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="blob_uses",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Signal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("key", models.TextField(blank=True, default="")),
                ("payload", models.BinaryField()),
                ("sent_at", models.DateTimeField()),
                ("consumed_by", models.TextField(blank=True, default="")),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="signals", to="runs.run"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Wait",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
                (
                    "reason",
                    models.TextField(
                        choices=[
                            ("effect_unknown", "Effect Unknown"),
                            ("effect_conflict", "Effect Conflict"),
                            ("retries_exhausted", "Retries Exhausted"),
                            ("crash_loop", "Crash Loop"),
                            ("error", "Error"),
                            ("verification", "Verification"),
                            ("budget_exceeded", "Budget Exceeded"),
                            ("source_changed", "Source Changed"),
                            ("code_changed", "Code Changed"),
                            ("version_missing", "Version Missing"),
                            ("checkpoint_corrupt", "Checkpoint Corrupt"),
                            ("paused", "Paused"),
                            ("approval", "Approval"),
                            ("signal", "Signal"),
                            ("tool", "Tool"),
                            ("timer", "Timer"),
                            ("retry", "Retry"),
                            ("children", "Children"),
                            ("provider", "Provider"),
                            ("settling", "Settling"),
                            ("deadline", "Deadline"),
                        ]
                    ),
                ),
                ("topic", models.TextField(blank=True, default="")),
                ("detail", models.TextField()),
                ("data", models.JSONField(blank=True, default=dict)),
                ("opened_at", models.DateTimeField()),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("closed_at", models.DateTimeField(blank=True, null=True)),
                ("outcome", models.TextField(blank=True, default="")),
                (
                    "run",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="waits", to="runs.run"),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(condition=models.Q(("folded", False)), fields=["run"], name="step_replayed"),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("run", "key"), name="step_key_unique"),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("ended_at__isnull", True), ("status", "in_progress")),
                    models.Q(("ended_at__isnull", False), ("status__in", ["verified", "failed", "skipped"])),
                    _connector="OR",
                ),
                name="step_ended_only_when_final",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "queued")),
                fields=["agent", "version", "isolated", "priority", "changed_at"],
                name="run_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", True), ("stop", "")), fields=["deadline"], name="run_deadline"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["status", "reason", "-created_at"], name="run_by_status"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["-created_at"], name="run_newest"),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key", ""), _negated=True), fields=("agent", "key"), name="run_key_unique"
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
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
            constraint=models.CheckConstraint(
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
            constraint=models.CheckConstraint(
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
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("result__isnull", False), ("status", "succeeded")),
                    models.Q(models.Q(("status", "succeeded"), _negated=True), ("result__isnull", True)),
                    _connector="OR",
                ),
                name="run_result_only_on_success",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(fields=["run", "id"], name="event_by_run"),
        ),
        migrations.AddConstraint(
            model_name="blobuse",
            constraint=models.UniqueConstraint(fields=("run", "blob", "name"), name="blob_use_unique"),
        ),
        migrations.AddConstraint(
            model_name="blobuse",
            constraint=models.CheckConstraint(condition=models.Q(("size__gte", 0)), name="blob_use_size"),
        ),
        migrations.AddIndex(
            model_name="signal",
            index=models.Index(
                condition=models.Q(("consumed_by", "")), fields=["run", "name", "id"], name="signal_backlog"
            ),
        ),
        migrations.AddConstraint(
            model_name="signal",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key", ""), _negated=True), fields=("run", "name", "key"), name="signal_once"
            ),
        ),
        migrations.AddIndex(
            model_name="wait",
            index=models.Index(
                condition=models.Q(("closed_at", None), ("due_at__isnull", False)),
                fields=["due_at", "id"],
                name="wait_due",
            ),
        ),
        migrations.AddIndex(
            model_name="wait",
            index=models.Index(
                condition=models.Q(("closed_at", None)), fields=["reason", "topic"], name="wait_by_topic"
            ),
        ),
        migrations.AddConstraint(
            model_name="wait",
            constraint=models.UniqueConstraint(
                condition=models.Q(("closed_at", None)), fields=("run", "key"), name="wait_one_open_per_call"
            ),
        ),
        migrations.AddConstraint(
            model_name="wait",
            constraint=models.CheckConstraint(
                condition=models.Q(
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
                            "approval",
                            "signal",
                            "tool",
                            "timer",
                            "retry",
                            "children",
                            "provider",
                            "settling",
                        ],
                    )
                ),
                name="wait_known_reason",
            ),
        ),
        migrations.AddConstraint(
            model_name="wait",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("closed_at__isnull", True), ("outcome", "")),
                    models.Q(("closed_at__isnull", False), models.Q(("outcome", ""), _negated=True)),
                    _connector="OR",
                ),
                name="wait_outcome_only_when_closed",
            ),
        ),
    ]
