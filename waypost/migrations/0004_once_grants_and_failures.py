import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

from waypost.migrations._batched import BatchedMigration

# A trigger of its own, so that no other change of status calls a function.
FAILURES = """
CREATE FUNCTION waypost_add_failure_notices() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO waypost_notice (channel_id, event_id, at)
    SELECT id, NEW.id, NEW.at FROM waypost_channel WHERE enabled AND on_failure;
    RETURN NULL;
END $$;
CREATE TRIGGER add_failure_notices AFTER INSERT ON waypost_event FOR EACH ROW
WHEN (NEW.kind = 'run.status' AND NEW.data ->> 'status' = 'failed')
EXECUTE FUNCTION waypost_add_failure_notices();
"""


def serial() -> models.BigAutoField:
    return models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


class Migration(BatchedMigration):
    dependencies = [("waypost", "0003_effect_keys")]

    operations = [
        migrations.AddField("channel", "on_failure", models.BooleanField(default=True, verbose_name="run failed")),
        migrations.AlterField(
            "channel",
            "to_people",
            models.BooleanField(
                default=False,
                help_text="Reviewers who may decide a request, admins for a budget, operators for the rest.",
                verbose_name="mail the people who can act",
            ),
        ),
        migrations.RunSQL([FAILURES], ["DROP FUNCTION waypost_add_failure_notices() CASCADE"]),
        migrations.AddField(
            "run", "tools", django.contrib.postgres.fields.ArrayField(models.TextField(), blank=True, null=True)
        ),
        migrations.AddField("run", "tools_inferred", models.BooleanField(default=False)),
        migrations.RemoveConstraint("effect", "wp_effect_once"),
        migrations.AddConstraint(
            "effect",
            models.UniqueConstraint(
                fields=("once", "tool"),
                condition=models.Q(status__in=["proposed", "sending", "unknown", "pending", "done"])
                & ~models.Q(once=""),
                name="wp_effect_once",
            ),
        ),
        migrations.CreateModel(
            "Restore", [("id", serial()), ("lost_from", models.DateTimeField()), ("lost_until", models.DateTimeField())]
        ),
        migrations.CreateModel(
            "RetiredTool",
            [
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("successor", models.TextField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            "Reuse",
            [
                ("id", serial()),
                ("at", models.DateTimeField()),
                ("warned", models.BooleanField(db_default=False)),
                (
                    "effect",
                    models.ForeignKey(
                        "waypost.effect", django.db.models.deletion.CASCADE, related_name="reuses", db_index=False
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        "waypost.run", django.db.models.deletion.SET_NULL, related_name="reuses", null=True
                    ),
                ),
            ],
            options={"constraints": [models.UniqueConstraint(fields=("effect", "run"), name="wp_reuse_unique")]},
        ),
    ]
