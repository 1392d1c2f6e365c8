from django.db import migrations, models

from waypost.migrations._batched import BatchedMigration


class Migration(BatchedMigration):
    dependencies = [("waypost", "0013_forks")]

    operations = [
        migrations.AddField(model_name="run", name="generation", field=models.IntegerField(db_default=0, default=0)),
        migrations.RemoveConstraint(model_name="run", name="wp_run_key_unique"),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key", ""), _negated=True),
                fields=("agent", "key", "generation"),
                name="wp_run_key_unique",
            ),
        ),
        migrations.AddField(model_name="signal", name="address", field=models.UUIDField(blank=True, null=True)),
        migrations.AddIndex(
            model_name="signal",
            index=models.Index(
                condition=models.Q(("address__isnull", False)),
                fields=["address", "name", "key"],
                name="wp_signal_by_key",
            ),
        ),
    ]
