import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

from waypost.migrations._batched import BatchedMigration

NOTICES = """
CREATE OR REPLACE FUNCTION waypost_add_notices() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.kind = 'wait.opened' AND NEW.data ->> 'reason' NOT IN (
        'effect_unknown', 'effect_conflict', 'retries_exhausted', 'crash_loop', 'error', 'verification',
        'budget_exceeded', 'source_changed', 'code_changed', 'version_missing', 'checkpoint_corrupt'
    ) THEN
        RETURN NULL;
    END IF;
    INSERT INTO waypost_notice (channel_id, event_id, at)
    SELECT id, NEW.id, NEW.at FROM waypost_channel WHERE enabled AND CASE NEW.kind
        WHEN 'approval.requested' THEN on_request
        WHEN 'approval.escalated' THEN on_escalation
        WHEN 'wait.opened' THEN on_block
        WHEN 'budget.warning' THEN on_budget
        WHEN 'effect.duplicate' THEN on_duplicate
    END {hears};
    RETURN NULL;
END $$;
CREATE OR REPLACE FUNCTION waypost_add_failure_notices() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO waypost_notice (channel_id, event_id, at)
    SELECT id, NEW.id, NEW.at FROM waypost_channel WHERE enabled AND on_failure {hears};
    RETURN NULL;
END $$
"""
HEARS = "AND (all_tenants OR coalesce(tenant_id, '') = coalesce((SELECT tenant FROM waypost_run WHERE id = NEW.run_id), ''))"


class Migration(BatchedMigration):
    dependencies = [
        ("waypost", "0014_signals_by_key"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Tenant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        unique=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[a-z0-9][a-z0-9_-]*\\Z",
                                "A tenant's name has small letters, digits, - and _, and starts with a letter or digit.",
                            )
                        ],
                    ),
                ),
                (
                    "max_running",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Across all agents and workers. Runs that wait do not count. Empty means no limit.",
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
                "ordering": ("name",),
            },
        ),
        migrations.CreateModel(
            name="TenantGrant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "tenants",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(blank=True), blank=True, default=list
                    ),
                ),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="effect",
            name="wp_effect_once",
        ),
        migrations.RemoveConstraint(
            model_name="note",
            name="wp_note_key_per_agent",
        ),
        migrations.RemoveConstraint(
            model_name="note",
            name="wp_note_key_per_submitter",
        ),
        migrations.RemoveConstraint(
            model_name="run",
            name="wp_run_key_unique",
        ),
        migrations.RemoveIndex(
            model_name="run",
            name="wp_run_queue",
        ),
        migrations.AddField(
            model_name="channel",
            name="all_tenants",
            field=models.BooleanField(db_default=False, default=False, help_text="It hears of every run."),
        ),
        migrations.AddField(
            model_name="charge",
            name="tenant",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="effect",
            name="once_tenant",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="note",
            name="tenant",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="request",
            name="tenant",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="labels",
            field=models.JSONField(blank=True, db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="run",
            name="tenant",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="tenant_slot",
            field=models.IntegerField(blank=True, null=True),
        ),
        migrations.AddIndex(
            model_name="charge",
            index=models.Index(
                condition=models.Q(("tenant", ""), _negated=True), fields=["tenant", "at"], name="wp_charge_by_tenant"
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("status", "pending"), models.Q(("tenant", ""), _negated=True)),
                fields=["tenant", "due_at", "created_at"],
                name="wp_request_tenant_inbox",
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("closed_at__isnull", False), models.Q(("tenant", ""), _negated=True)),
                fields=["tenant", "-closed_at"],
                name="wp_request_tenant_decided",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "queued")),
                fields=["agent", "version", "isolated", "tenant", "priority", "changed_at"],
                name="wp_run_queue",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("key", ""), _negated=True), fields=["-created_at", "key"], name="wp_run_keyed"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("labels", {}), _negated=True),
                fields=["labels"],
                gin_pending_list_limit=128,
                name="wp_run_labels",
                opclasses=["jsonb_path_ops"],
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("tenant", ""), _negated=True),
                fields=["status", "reason", "tenant", "-created_at"],
                name="wp_run_tenant_by_status",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("tenant", ""), _negated=True),
                fields=["tenant", "-created_at"],
                name="wp_run_tenant_newest",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("tenant", ""), _negated=True),
                fields=["tenant", "agent"],
                name="wp_run_tenant_agents",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "queued"), ("tenant__regex", ".")),
                fields=["tenant"],
                name="wp_run_tenant_turns",
            ),
        ),
        migrations.AddConstraint(
            model_name="effect",
            constraint=models.UniqueConstraint(
                condition=models.Q(
                    ("status__in", ["proposed", "sending", "unknown", "pending", "done"]),
                    models.Q(("once", ""), _negated=True),
                ),
                fields=("once", "tool", "once_tenant"),
                name="wp_effect_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="note",
            constraint=models.UniqueConstraint(
                condition=models.Q(("agent", ""), _negated=True),
                fields=("agent", "tenant", "key"),
                name="wp_note_key_per_agent",
            ),
        ),
        migrations.AddConstraint(
            model_name="note",
            constraint=models.UniqueConstraint(fields=("user", "tenant", "key"), name="wp_note_key_per_submitter"),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key", ""), _negated=True),
                fields=("agent", "key", "tenant", "generation"),
                name="wp_run_key_unique",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("tenant_slot__isnull", False)),
                fields=("tenant", "tenant_slot"),
                name="wp_run_tenant_slot_unique",
            ),
        ),
        migrations.AddField(
            model_name="tenant",
            name="policy",
            field=models.ForeignKey(
                blank=True,
                help_text="Only its caps per day and per month apply, to all of this tenant’s runs together.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="tenants",
                to="waypost.budgetpolicy",
                verbose_name="budget policy",
            ),
        ),
        migrations.AddField(
            model_name="channel",
            name="tenant",
            field=models.ForeignKey(
                blank=True,
                help_text="It hears of this tenant’s runs only. Empty means the runs that have no tenant.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="channels",
                to="waypost.tenant",
                to_field="name",
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="tenant",
            field=models.ForeignKey(
                blank=True,
                help_text="Empty means every run, whatever its tenant.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="rules",
                to="waypost.tenant",
                to_field="name",
            ),
        ),
        migrations.AddField(
            model_name="schedule",
            name="tenant",
            field=models.ForeignKey(
                blank=True,
                help_text="Whose runs these are. Empty means no tenant’s.",
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="schedules",
                to="waypost.tenant",
                to_field="name",
            ),
        ),
        migrations.AddField(
            model_name="tenantgrant",
            name="user",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="waypost_tenant_grant",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddConstraint(
            model_name="tenant",
            constraint=models.CheckConstraint(condition=models.Q(("max_running__gte", 1)), name="tenant_lets_one_run"),
        ),
        migrations.RunSQL([NOTICES.format(hears=HEARS)], [NOTICES.format(hears="")]),
    ]
