import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("waypost", "0016_chains")]

    operations = [
        migrations.AddField(
            model_name="request",
            name="workspace",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.CreateModel(
            name="Snapshot",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("step_key", models.TextField(blank=True)),
                ("before", models.TextField(blank=True)),
                ("after", models.TextField(blank=True)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="snapshots",
                        to="waypost.run",
                    ),
                ),
            ],
            options={"indexes": [models.Index(fields=["run", "id"], name="wp_snapshot_of_run")]},
        ),
    ]
