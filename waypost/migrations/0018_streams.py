import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("waypost", "0017_workspaces")]

    operations = [
        migrations.CreateModel(
            name="StreamEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.BigIntegerField()),
                ("kind", models.TextField()),
                ("key", models.TextField()),
                ("attempt", models.IntegerField()),
                ("data", models.BinaryField()),
                ("total_bytes", models.BigIntegerField()),
                ("at", models.DateTimeField()),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="stream_entries",
                        to="waypost.run",
                    ),
                ),
            ],
            options={"constraints": [models.UniqueConstraint(fields=("run", "number"), name="wp_stream_in_order")]},
        ),
    ]
