import datetime
import uuid
from decimal import Decimal
from typing import Any

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.core.validators
import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models

import waypost.runs.models.constraints
from waypost.migrations import _release_0_1
from waypost.migrations._batched import BatchedMigration

REFUSE = """
CREATE FUNCTION waypost_refuse_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING CONSTRAINT = TG_NAME,
        MESSAGE = 'new row for relation "' || TG_TABLE_NAME || '" violates check constraint "' || TG_NAME || '"';
END $$
"""


class Migration(BatchedMigration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RunSQL([REFUSE], ["DROP FUNCTION waypost_refuse_row()"]),
        migrations.CreateModel(
            name="Blob",
            fields=[
                ("digest", models.TextField(primary_key=True, serialize=False)),
                ("data", models.BinaryField()),
                ("pinned", models.BooleanField(db_default=False)),
            ],
        ),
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
            name="BudgetPolicy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(max_length=100, unique=True)),
                ("revision", models.PositiveIntegerField(default=1, editable=False)),
                (
                    "max_cost_per_run",
                    models.DecimalField(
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
                (
                    "max_cost_per_day",
                    models.DecimalField(
                        blank=True,
                        decimal_places=9,
                        help_text="US dollars for all runs of one agent in a calendar day (UTC).",
                        max_digits=21,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="cost per day",
                    ),
                ),
                (
                    "max_cost_per_month",
                    models.DecimalField(
                        blank=True,
                        decimal_places=9,
                        help_text="US dollars for all runs of one agent in a calendar month (UTC).",
                        max_digits=21,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                        verbose_name="cost per month",
                    ),
                ),
                (
                    "max_tokens_per_run",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="Input and output tokens of a run and all its descendants.",
                        null=True,
                        verbose_name="tokens per run",
                    ),
                ),
                (
                    "max_tokens_per_step",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="Input and output tokens of one model call, its repairs and retries included.",
                        null=True,
                        verbose_name="tokens per step",
                    ),
                ),
                (
                    "max_steps",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="Finished durable calls of a run and all its descendants.",
                        null=True,
                        verbose_name="steps",
                    ),
                ),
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
                (
                    "when_exceeded",
                    models.TextField(
                        choices=[
                            ("block", "Block the run, so that an admin can raise the cap"),
                            ("fail", "Fail the run"),
                        ],
                        default="block",
                        help_text="What happens to a run whose next call would not fit a cap.",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "budget policies",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("max_cost_per_day__gte", 0),
                            ("max_cost_per_month__gte", 0),
                            ("max_cost_per_run__gte", 0),
                            ("when_exceeded__in", ["block", "fail"]),
                        ),
                        name="budget_policy_in_range",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("host", models.TextField()),
                ("pid", models.IntegerField()),
                ("concurrency", models.PositiveIntegerField()),
                ("pools", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list)),
                ("serves", django.contrib.postgres.fields.ArrayField(base_field=models.TextField())),
                ("started_at", models.DateTimeField()),
                ("heartbeat_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("swept_at", models.DateTimeField(blank=True, null=True)),
                ("stopped_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Bookmark",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                ("position", models.BigIntegerField()),
                ("gaps", models.JSONField(default=list)),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="bookmark_single_row")],
            },
        ),
        migrations.CreateModel(
            name="Hold",
            fields=[
                ("id", models.SmallIntegerField(default=1, primary_key=True, serialize=False)),
                ("actor", models.TextField(blank=True)),
                ("reason", models.TextField(blank=True)),
                ("since", models.DateTimeField()),
            ],
            options={
                "constraints": [models.CheckConstraint(condition=models.Q(("id", 1)), name="hold_single_row")],
            },
        ),
        migrations.CreateModel(
            name="McpTool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("server", models.TextField(editable=False)),
                ("name", models.TextField(editable=False)),
                ("digest", models.TextField(editable=False)),
                ("description", models.TextField(blank=True, editable=False)),
                ("schema", models.JSONField(default=dict, editable=False)),
                ("hints", models.JSONField(default=dict, editable=False)),
                (
                    "first_seen",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), editable=False),
                ),
                (
                    "needs_approval",
                    models.BooleanField(
                        default=True, help_text="Approval rules, and an approval= in the code, apply either way."
                    ),
                ),
                (
                    "safety",
                    models.TextField(
                        choices=[
                            ("unsafe", "Unsafe to repeat: a person settles a call whose outcome is unknown"),
                            ("repeatable", "Repeatable: it writes, and a second call changes nothing more"),
                            ("read_only", "Read-only: it changes nothing"),
                        ],
                        default="unsafe",
                    ),
                ),
            ],
            options={
                "verbose_name": "MCP tool",
                "constraints": [
                    models.UniqueConstraint(fields=("server", "name", "digest"), name="wp_mcp_tool_once_per_schema")
                ],
            },
        ),
        migrations.CreateModel(
            name="Provider",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        help_text="What tools pass as provider=, or a model's service.", max_length=200, unique=True
                    ),
                ),
                (
                    "max_per_minute",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Calls that may start in any 60 seconds, over all workers. Empty means no limit.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="calls per minute",
                    ),
                ),
                (
                    "max_concurrent",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Calls that may be under way at once, over all workers. Empty means no limit.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="calls at once",
                    ),
                ),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("ok", "Working"),
                            ("throttled", "Throttled"),
                            ("down", "Down"),
                            ("suspended", "Needs an operator"),
                        ],
                        default="ok",
                        editable=False,
                    ),
                ),
                ("detail", models.TextField(blank=True, default="", editable=False)),
                ("since", models.DateTimeField(editable=False, null=True)),
                ("retry_at", models.DateTimeField(editable=False, null=True)),
                ("failures", models.PositiveIntegerField(default=0, editable=False)),
                ("last_failed_call", models.TextField(blank=True, default="", editable=False)),
                ("ramp", models.PositiveIntegerField(editable=False, null=True)),
            ],
            options={
                "ordering": ("name",),
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("max_concurrent__gte", 1), ("max_per_minute__gte", 1)),
                        name="provider_limits_positive",
                    )
                ],
            },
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
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("max_running__gte", 1)), name="route_lets_one_run")
                ],
            },
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("prefix", models.TextField(unique=True)),
                ("digest", models.TextField(unique=True)),
                ("created_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("used_at", models.DateTimeField(blank=True, null=True)),
                ("revoked_at", models.DateTimeField(blank=True, null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="waypost_tokens",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "API token",
            },
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True)),
                ("enabled", models.BooleanField(default=True)),
                ("tool", models.CharField(help_text="A tool's name, or * for every tool that writes.", max_length=100)),
                (
                    "argument",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="Such as amount or invoice.total. Empty means every call.",
                        max_length=200,
                    ),
                ),
                (
                    "operator",
                    models.TextField(
                        blank=True,
                        choices=[
                            (">=", "is at least"),
                            (">", "is over"),
                            ("<=", "is at most"),
                            ("<", "is under"),
                            ("abs>=", "is, with either sign, at least"),
                            ("==", "is"),
                            ("!=", "is not"),
                            ("contains", "contains"),
                        ],
                        default="",
                    ),
                ),
                ("value", models.CharField(blank=True, default="", max_length=500)),
                (
                    "approvers",
                    models.PositiveSmallIntegerField(
                        default=1,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(20),
                        ],
                    ),
                ),
                (
                    "deadline",
                    models.DurationField(
                        blank=True,
                        help_text="Empty means WAYPOST_HUMAN_TIMEOUT_SECONDS.",
                        null=True,
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(seconds=1)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=3650)),
                        ],
                    ),
                ),
                (
                    "on_deadline",
                    models.TextField(
                        choices=[
                            ("expire", "Expire: the agent gets TimedOut"),
                            ("escalate", "Escalate to another group, then keep waiting"),
                            ("wait", "Keep waiting, marked as overdue"),
                        ],
                        default="expire",
                    ),
                ),
                (
                    "escalate_to",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="waypost_escalation_rules",
                        to="auth.group",
                    ),
                ),
                (
                    "group",
                    models.ForeignKey(
                        blank=True,
                        help_text="Empty means any reviewer.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="waypost_approval_rules",
                        to="auth.group",
                    ),
                ),
            ],
            options={
                "verbose_name": "approval rule",
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("approvers__gte", 1)), name="rule_needs_an_approver"),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("on_deadline", "escalate"), _negated=True),
                            ("escalate_to__isnull", False),
                            _connector="OR",
                        ),
                        name="rule_escalates_to_a_group",
                        violation_error_message="Choose the group to escalate to.",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("argument", ""), ("operator", "")),
                            models.Q(
                                models.Q(("argument", ""), _negated=True), models.Q(("operator", ""), _negated=True)
                            ),
                            _connector="OR",
                        ),
                        name="rule_condition_is_whole",
                        violation_error_message="A condition needs both an argument and an operator.",
                    ),
                ],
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
                        to="waypost.channel",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("status", "pending")), fields=["channel", "due_at"], name="wp_message_due"
                    ),
                    models.Index(fields=["channel", "-created_at"], name="wp_message_by_channel"),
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
                        to="waypost.channel",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["channel", "at"], name="wp_notice_by_channel")],
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("agent", models.TextField()),
                ("version", models.IntegerField()),
                ("key", models.TextField(blank=True, default="")),
                ("input", models.BinaryField()),
                ("input_fingerprint", models.TextField()),
                ("observe", models.BooleanField(default=False)),
                ("policy_revision", models.IntegerField()),
                ("depth", models.SmallIntegerField(default=0)),
                ("detached", models.BooleanField(default=False)),
                (
                    "inherited_tools",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), blank=True, null=True),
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
                ("lost_from", models.DateTimeField(blank=True, null=True)),
                ("lost_until", models.DateTimeField(blank=True, null=True)),
                ("woken", models.BooleanField(default=True)),
                ("paused", models.BooleanField(default=False)),
                (
                    "stop",
                    models.TextField(
                        blank=True,
                        choices=[
                            ("cancel", "Cancel"),
                            ("undo", "Undo"),
                            ("deadline", "Deadline"),
                            ("budget", "Budget"),
                        ],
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
                ("slot", models.IntegerField(blank=True, null=True)),
                ("crashes", models.IntegerField(default=0)),
                ("shared_crashes", models.IntegerField(default=0)),
                ("crashed_in", models.TextField(blank=True, default="")),
                ("had_neighbours", models.BooleanField(default=False)),
                ("isolated", models.BooleanField(default=False)),
                (
                    "timed_out_calls",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), blank=True, default=list),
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
                        to="waypost.run",
                    ),
                ),
                (
                    "policy",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="runs",
                        to="waypost.budgetpolicy",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="descendants",
                        to="waypost.run",
                    ),
                ),
                (
                    "submitted_by",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="waypost_submitted_runs",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("status", "queued")),
                        fields=["agent", "version", "isolated", "priority", "changed_at"],
                        name="wp_run_queue",
                    ),
                    models.Index(
                        condition=models.Q(("ended_at__isnull", True), ("stop", "")),
                        fields=["deadline"],
                        name="wp_run_deadline",
                    ),
                    models.Index(fields=["status", "reason", "-created_at"], name="wp_run_by_status"),
                    models.Index(fields=["agent", "status", "reason", "-created_at"], name="wp_run_by_agent"),
                    models.Index(fields=["-created_at"], name="wp_run_newest"),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("key", ""), _negated=True),
                        fields=("agent", "key"),
                        name="wp_run_key_unique",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("slot__isnull", False)), fields=("agent", "slot"), name="wp_run_slot_unique"
                    ),
                    waypost.runs.models.constraints.CheckOnChange(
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
                                    [
                                        "approval",
                                        "signal",
                                        "tool",
                                        "timer",
                                        "retry",
                                        "children",
                                        "provider",
                                        "settling",
                                    ],
                                ),
                                ("status", "waiting"),
                            ),
                            models.Q(
                                ("reason__in", ["error", "deadline", "budget_exceeded", "verification"]),
                                ("status", "failed"),
                            ),
                            _connector="OR",
                        ),
                        name="run_reason_fits_status",
                    ),
                    waypost.runs.models.constraints.CheckOnChange(
                        condition=models.Q(
                            models.Q(
                                ("lease_until__isnull", False),
                                ("status", "running"),
                                models.Q(("owner", ""), _negated=True),
                            ),
                            models.Q(
                                models.Q(("status", "running"), _negated=True),
                                ("lease_until__isnull", True),
                                ("owner", ""),
                            ),
                            _connector="OR",
                        ),
                        name="run_leased_only_while_running",
                    ),
                    waypost.runs.models.constraints.CheckOnChange(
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
                    waypost.runs.models.constraints.CheckOnChange(
                        condition=models.Q(
                            models.Q(("result__isnull", False), ("status", "succeeded")),
                            models.Q(models.Q(("status", "succeeded"), _negated=True), ("result__isnull", True)),
                            _connector="OR",
                        ),
                        name="run_result_only_on_success",
                    ),
                ],
            },
        ),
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
                        related_name="waypost_schedules",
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
                        to="waypost.budgetpolicy",
                        verbose_name="budget policy",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("next_at__isnull", False)), fields=["next_at"], name="wp_schedule_due"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="LanguageModel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(help_text="What agents pass as model=.", max_length=100, unique=True)),
                (
                    "provider",
                    models.TextField(
                        choices=[
                            ("openai", "OpenAI"),
                            ("anthropic", "Anthropic"),
                            ("ollama", "Ollama"),
                            ("vllm", "vLLM"),
                            ("openai-compatible", "Another OpenAI-compatible server, such as llama.cpp"),
                            ("openai-chat", "OpenAI, always through Chat Completions"),
                            ("openai-responses", "OpenAI, always through Responses"),
                        ]
                    ),
                ),
                (
                    "model_id",
                    models.CharField(
                        help_text="The provider's name for it, such as gpt-5-mini.",
                        max_length=200,
                        verbose_name="model id",
                    ),
                ),
                (
                    "base_url",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="Such as http://localhost:11434/v1. Empty means the provider's usual variable, or its own address.",
                        max_length=500,
                        verbose_name="base URL",
                    ),
                ),
                (
                    "api_key_env",
                    models.CharField(
                        blank=True,
                        default="",
                        help_text="The name of the workers' environment variable that holds the key, never the key itself. Empty means the provider's usual variable or, with a base URL here, no key.",
                        max_length=100,
                        verbose_name="key variable",
                    ),
                ),
                (
                    "context_size",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Tokens that fit in one request. Empty means the published figure, if there is one.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "max_tokens",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="The longest answer, where a call sets none. Empty means 8,192, or a quarter of a small context.",
                        null=True,
                        validators=[django.core.validators.MinValueValidator(1)],
                    ),
                ),
                (
                    "input_price",
                    models.DecimalField(
                        blank=True,
                        decimal_places=9,
                        help_text="US dollars per million input tokens; 0 for a local model. Empty means the published price.",
                        max_digits=21,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                (
                    "output_price",
                    models.DecimalField(
                        blank=True,
                        decimal_places=9,
                        help_text="US dollars per million output tokens.",
                        max_digits=21,
                        null=True,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
                (
                    "fallback",
                    models.ForeignKey(
                        blank=True,
                        help_text="Called while this one's service is down or refuses the account, or if only its context is enough.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="waypost.languagemodel",
                    ),
                ),
                (
                    "service",
                    models.ForeignKey(
                        blank=True,
                        help_text="Whose rate limits and outages it shares. Empty means those of models with its address and key.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="language_models",
                        to="waypost.provider",
                    ),
                ),
            ],
            options={
                "verbose_name": "model",
                "ordering": ("name",),
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("input_price__isnull", True), ("output_price__isnull", True)),
                            models.Q(
                                ("input_price__gte", 0),
                                ("input_price__isnull", False),
                                ("output_price__gte", 0),
                                ("output_price__isnull", False),
                            ),
                            _connector="OR",
                        ),
                        name="model_prices_both_or_neither",
                        violation_error_message="Give both prices, or neither. Neither can be negative.",
                    )
                ],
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
                ("failures", models.IntegerField(db_default=0)),
                ("failures_forgiven", models.IntegerField(db_default=0)),
                ("last_error", models.TextField(blank=True, db_default="")),
                (
                    "marks",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), blank=True, db_default=[]),
                ),
                ("folded", models.BooleanField(db_default=False)),
                ("started_at", models.DateTimeField()),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="steps",
                        to="waypost.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("folded", False)), fields=["run"], name="wp_step_replayed")
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("run", "key"), name="wp_step_key_unique"),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("ended_at__isnull", True), ("status", "in_progress")),
                            models.Q(("ended_at__isnull", False), ("status__in", ["verified", "failed", "skipped"])),
                            _connector="OR",
                        ),
                        name="step_ended_only_when_final",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Request",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                ("step_key", models.TextField()),
                (
                    "kind",
                    models.TextField(choices=[("approval", "Approval"), ("question", "Question")], default="approval"),
                ),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("answered", "Answered"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("withdrawn", "Withdrawn"),
                            ("edited", "Edited"),
                        ],
                        default="pending",
                    ),
                ),
                ("tool", models.TextField()),
                ("arguments", models.BinaryField()),
                ("digest", models.TextField()),
                ("secret", models.JSONField(blank=True, default=list)),
                ("schema", models.JSONField(blank=True, default=dict)),
                ("answer", models.BinaryField(null=True)),
                ("summary", models.TextField(blank=True, default="")),
                ("amount", models.DecimalField(blank=True, decimal_places=10, max_digits=40, null=True)),
                ("currency", models.TextField(blank=True, default="")),
                ("evidence", models.JSONField(blank=True, default=list)),
                ("requirements", models.JSONField(default=list)),
                ("deadlines", models.JSONField(blank=True, default=list)),
                ("escalated_to", models.JSONField(blank=True, default=list)),
                ("created_at", models.DateTimeField()),
                ("due_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("closed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "replaces",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="replacement",
                        to="waypost.request",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="requests", to="waypost.run"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("status", "pending")),
                        fields=["due_at", "created_at"],
                        name="wp_request_inbox",
                    ),
                    models.Index(
                        condition=models.Q(("status", "pending")), fields=["created_at"], name="wp_request_oldest"
                    ),
                    models.Index(
                        condition=models.Q(("status", "pending")),
                        fields=["amount", "created_at"],
                        name="wp_request_smallest",
                    ),
                    models.Index(
                        models.OrderBy(models.F("amount"), descending=True, nulls_last=True),
                        models.F("created_at"),
                        condition=models.Q(("status", "pending")),
                        name="wp_request_largest",
                    ),
                    django.contrib.postgres.indexes.GinIndex(
                        condition=models.Q(("status", "pending")),
                        fastupdate=False,
                        fields=["requirements"],
                        name="wp_request_groups",
                    ),
                    django.contrib.postgres.indexes.GinIndex(
                        condition=models.Q(("status", "pending")),
                        fastupdate=False,
                        fields=["escalated_to"],
                        name="wp_request_called_in",
                    ),
                    models.Index(
                        condition=models.Q(("closed_at__isnull", False)),
                        fields=["-closed_at"],
                        name="wp_request_decided",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("status__in", ["edited", "withdrawn"]), _negated=True),
                        fields=("run", "step_key"),
                        name="wp_request_one_per_call",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("closed_at__isnull", True), ("status", "pending")),
                            models.Q(models.Q(("status", "pending"), _negated=True), ("closed_at__isnull", False)),
                            _connector="OR",
                        ),
                        name="request_closed_unless_pending",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Note",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("agent", models.TextField(blank=True, default="")),
                ("key", models.TextField()),
                ("text", models.TextField()),
                ("written_at", models.DateTimeField()),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="waypost_notes",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="waypost.run",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("agent", ""), ("run__isnull", False), ("user__isnull", True)),
                            models.Q(
                                ("run__isnull", True), ("user__isnull", True), models.Q(("agent", ""), _negated=True)
                            ),
                            models.Q(("agent", ""), ("run__isnull", True), ("user__isnull", False)),
                            _connector="OR",
                        ),
                        name="note_has_one_owner",
                    ),
                    models.UniqueConstraint(fields=("run", "key"), name="wp_note_key_per_run"),
                    models.UniqueConstraint(
                        condition=models.Q(("agent", ""), _negated=True),
                        fields=("agent", "key"),
                        name="wp_note_key_per_agent",
                    ),
                    models.UniqueConstraint(fields=("user", "key"), name="wp_note_key_per_submitter"),
                ],
            },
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
                (
                    "run",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="meter",
                        to="waypost.run",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("cost__gte", 0), ("cost_reserved__gte", 0), ("tokens__gte", 0), ("tokens_reserved__gte", 0)
                        ),
                        name="meter_never_negative",
                    )
                ],
            },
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
                        to="waypost.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["run", "id"], name="wp_event_by_run"),
                    models.Index(condition=models.Q(("kind", "run.crashed")), fields=["at"], name="wp_event_crashes"),
                    models.Index(
                        condition=models.Q(("actor", ""), _negated=True), fields=["id"], name="wp_event_by_people"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Effect",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("step_key", models.TextField()),
                ("tool", models.TextField()),
                ("tool_version", models.IntegerField(default=1)),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("proposed", "Proposed"),
                            ("sending", "Sending"),
                            ("unknown", "Unknown"),
                            ("pending", "Pending"),
                            ("done", "Done"),
                            ("undone", "Undone"),
                            ("abandoned", "Abandoned"),
                            ("simulated", "Simulated"),
                        ]
                    ),
                ),
                ("arguments", models.BinaryField()),
                ("secret", models.JSONField(blank=True, default=list)),
                ("once", models.TextField(blank=True, db_default="")),
                ("fingerprints", models.JSONField(blank=True, db_default=[])),
                ("attempt", models.IntegerField(db_default=0)),
                ("first_sent_at", models.DateTimeField(blank=True, null=True)),
                ("sent_at", models.DateTimeField(blank=True, null=True)),
                ("quiet_at", models.DateTimeField(blank=True, null=True)),
                ("refused", models.BooleanField(db_default=False)),
                ("lookups", models.IntegerField(db_default=0)),
                ("fruitless_lookups", models.IntegerField(db_default=0)),
                ("result", models.BinaryField(null=True)),
                ("reference", models.TextField(blank=True, db_default="")),
                ("via", models.TextField(blank=True, db_default="")),
                ("note", models.TextField(blank=True, db_default="")),
                ("needed_approval", models.BooleanField(db_default=False)),
                ("duplicated", models.BooleanField(db_default=False)),
                ("created_at", models.DateTimeField()),
                (
                    "undoes",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="undo",
                        to="waypost.effect",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="effects",
                        to="waypost.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("status", "unknown")), fields=["sent_at"], name="wp_effect_unknown"
                    ),
                    models.Index(
                        condition=models.Q(("duplicated", True)), fields=["sent_at"], name="wp_effect_duplicated"
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(
                            ("status__in", ["proposed", "sending", "unknown", "pending", "done"]),
                            models.Q(("once", ""), _negated=True),
                        ),
                        fields=("tool", "once"),
                        name="wp_effect_once",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("status__in", ["proposed", "abandoned", "simulated"]),
                            models.Q(
                                ("attempt__gte", 1),
                                ("quiet_at__isnull", False),
                                ("sent_at__isnull", False),
                                ("status__in", ["sending", "unknown", "pending", "done", "undone"]),
                            ),
                            _connector="OR",
                        ),
                        name="effect_sent_has_an_attempt",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Charge",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("agent", models.TextField()),
                ("step_key", models.TextField()),
                ("attempt", models.PositiveIntegerField()),
                ("epoch", models.BigIntegerField()),
                ("meters", django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list)),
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
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="charges",
                        to="waypost.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["run", "step_key"], name="wp_charge_by_step"),
                    models.Index(fields=["run", "name", "id"], name="wp_charge_by_name"),
                    models.Index(fields=["at"], name="wp_charge_by_time"),
                    models.Index(fields=["provider", "at"], name="wp_charge_by_provider"),
                    models.Index(
                        condition=models.Q(("status", "reserved")), fields=["provider"], name="wp_charge_under_way"
                    ),
                ],
                "constraints": [
                    models.CheckConstraint(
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
                    )
                ],
            },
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
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="uses", to="waypost.blob"
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="blob_uses",
                        to="waypost.run",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("run", "blob", "name"), name="wp_blob_use_unique"),
                    models.CheckConstraint(condition=models.Q(("size__gte", 0)), name="blob_use_size"),
                ],
            },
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
                        on_delete=django.db.models.deletion.CASCADE, related_name="signals", to="waypost.run"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("consumed_by", "")), fields=["run", "name", "id"], name="wp_signal_backlog"
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("key", ""), _negated=True),
                        fields=("run", "name", "key"),
                        name="wp_signal_once",
                    )
                ],
            },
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
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="waits", to="waypost.run"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("closed_at", None), ("due_at__isnull", False)),
                        fields=["due_at", "id"],
                        name="wp_wait_due",
                    ),
                    models.Index(
                        condition=models.Q(("closed_at", None)), fields=["reason", "topic"], name="wp_wait_by_topic"
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("closed_at", None)), fields=("run", "key"), name="wp_wait_one_open_per_call"
                    ),
                    models.CheckConstraint(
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
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("closed_at__isnull", True), ("outcome", "")),
                            models.Q(("closed_at__isnull", False), models.Q(("outcome", ""), _negated=True)),
                            _connector="OR",
                        ),
                        name="wait_outcome_only_when_closed",
                    ),
                ],
            },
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
                        to="waypost.run",
                    ),
                ),
                (
                    "schedule",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="ticks",
                        to="waypost.schedule",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("schedule", "at"), name="wp_tick_once")],
            },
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
                        to="waypost.step",
                    ),
                ),
                ("output", models.BinaryField()),
                ("digest", models.BinaryField()),
                ("via", models.TextField(blank=True)),
                ("agent_version", models.IntegerField()),
                ("context", models.JSONField(blank=True, default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "verdict",
                    models.TextField(
                        choices=[("approve", "Approve"), ("reject", "Reject"), ("edit", "Edit"), ("answer", "Answer")]
                    ),
                ),
                ("reason", models.TextField(blank=True, default="")),
                ("counts_for", models.JSONField(blank=True, default=list)),
                ("at", models.DateTimeField()),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="waypost_decisions",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "request",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="decisions",
                        to="waypost.request",
                    ),
                ),
            ],
            options={
                "ordering": ("id",),
                "constraints": [
                    models.UniqueConstraint(fields=("request", "user", "verdict"), name="wp_decision_once_per_person"),
                    models.CheckConstraint(
                        condition=models.Q(("reason", ""), ("verdict", "reject"), _negated=True),
                        name="decision_rejection_has_reason",
                    ),
                ],
            },
        ),
    ]

    def apply(self, project_state: Any, schema_editor: Any, collect_sql: bool = False) -> Any:
        if collect_sql or not _release_0_1.is_there(schema_editor.connection):
            return super().apply(project_state, schema_editor, collect_sql)
        _release_0_1.take_over(schema_editor.connection)
        return self.mutate_state(project_state)
