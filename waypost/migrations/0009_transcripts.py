import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("waypost", "0008_request_words"),
    ]

    operations = [
        migrations.AddField(
            model_name="languagemodel",
            name="transcripts",
            field=models.BooleanField(
                db_default=True,
                default=True,
                help_text="Keep what each request showed this model, and its reply, for as long as the run is kept.",
                verbose_name="keep transcripts",
            ),
        ),
        migrations.CreateModel(
            name="Passage",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run", "digest", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("digest", models.UUIDField()),
                ("body", models.TextField(blank=True)),
                ("parts", django.contrib.postgres.fields.ArrayField(base_field=models.UUIDField(), null=True)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="passages",
                        to="waypost.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Transcript",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("step_key", models.TextField()),
                ("instructions", models.UUIDField(null=True)),
                ("tools", models.UUIDField(null=True)),
                ("messages", django.contrib.postgres.fields.ArrayField(base_field=models.UUIDField())),
                ("thinking", models.UUIDField(null=True)),
                ("reply", models.UUIDField(null=True)),
                (
                    "charge",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="waypost.charge",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="transcripts",
                        to="waypost.run",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["run", "charge"], name="wp_transcript_by_run")],
            },
        ),
    ]
