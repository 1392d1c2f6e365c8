import datetime
import uuid

import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("runs", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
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
                        to="approvals.request",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="requests", to="runs.run"
                    ),
                ),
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
                        related_name="decisions",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "request",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="decisions",
                        to="approvals.request",
                    ),
                ),
            ],
            options={
                "ordering": ("id",),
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
                        related_name="escalation_rules",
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
                        related_name="approval_rules",
                        to="auth.group",
                    ),
                ),
            ],
            options={
                "verbose_name": "approval rule",
            },
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(condition=models.Q(("status", "pending")), fields=["due_at"], name="request_inbox"),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("closed_at__isnull", False)), fields=["-closed_at"], name="request_decided"
            ),
        ),
        migrations.AddConstraint(
            model_name="request",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status__in", ["edited", "withdrawn"]), _negated=True),
                fields=("run", "step_key"),
                name="request_one_per_call",
            ),
        ),
        migrations.AddConstraint(
            model_name="request",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("closed_at__isnull", True), ("status", "pending")),
                    models.Q(models.Q(("status", "pending"), _negated=True), ("closed_at__isnull", False)),
                    _connector="OR",
                ),
                name="request_closed_unless_pending",
            ),
        ),
        migrations.AddConstraint(
            model_name="decision",
            constraint=models.UniqueConstraint(fields=("request", "user", "verdict"), name="decision_once_per_person"),
        ),
        migrations.AddConstraint(
            model_name="decision",
            constraint=models.CheckConstraint(
                condition=models.Q(("reason", ""), ("verdict", "reject"), _negated=True),
                name="decision_rejection_has_reason",
            ),
        ),
        migrations.AddConstraint(
            model_name="rule",
            constraint=models.CheckConstraint(condition=models.Q(("approvers__gte", 1)), name="rule_needs_an_approver"),
        ),
        migrations.AddConstraint(
            model_name="rule",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("on_deadline", "escalate"), _negated=True),
                    ("escalate_to__isnull", False),
                    _connector="OR",
                ),
                name="rule_escalates_to_a_group",
                violation_error_message="Choose the group to escalate to.",
            ),
        ),
        migrations.AddConstraint(
            model_name="rule",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("argument", ""), ("operator", "")),
                    models.Q(models.Q(("argument", ""), _negated=True), models.Q(("operator", ""), _negated=True)),
                    _connector="OR",
                ),
                name="rule_condition_is_whole",
                violation_error_message="A condition needs both an argument and an operator.",
            ),
        ),
    ]
