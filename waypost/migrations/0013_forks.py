import django.core.validators
from django.conf import settings
from django.db import migrations, models

from waypost.migrations._batched import BatchedMigration

STEP_KEYS = """
UPDATE waypost_reuse AS reuse SET step_key = coalesce((
    SELECT key FROM waypost_event
    WHERE run_id = reuse.run_id AND kind = 'effect.reused' AND data ->> 'effect' = reuse.effect_id::text
    ORDER BY id LIMIT 1
), '')
"""


class Migration(BatchedMigration):
    dependencies = [
        ("waypost", "0012_checkpoint_position"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="effect",
            name="undo_by",
            field=models.UUIDField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="meter",
            name="max_cost",
            field=models.DecimalField(
                blank=True,
                decimal_places=9,
                max_digits=21,
                null=True,
                validators=[django.core.validators.MinValueValidator(0)],
            ),
        ),
        migrations.AddField(
            model_name="reuse",
            name="how",
            field=models.TextField(
                choices=[("once", "Once"), ("inherited", "Inherited"), ("repeated", "Repeated")], db_default="once"
            ),
        ),
        migrations.AddField(
            model_name="reuse",
            name="step_key",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="first_id",
            field=models.UUIDField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="forked_from",
            field=models.UUIDField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="rehearsal",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="undoes",
            field=models.UUIDField(blank=True, null=True),
        ),
        migrations.AddIndex(
            model_name="effect",
            index=models.Index(
                condition=models.Q(("undo_by__isnull", False)), fields=["undo_by"], name="wp_effect_undo_by"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("first_id__isnull", False)), fields=["first_id"], name="wp_run_forks"
            ),
        ),
        migrations.RunSQL([STEP_KEYS], migrations.RunSQL.noop),
    ]
