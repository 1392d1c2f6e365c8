"""No stored byte is read or moved: a blob's row stays a valid place for its bytes."""

import django.db.models.deletion
from django.db import migrations, models

# All that is pinned so far was pruned before there were tenants.
PIN = """
INSERT INTO waypost_blobpin (blob_id, tenant) SELECT digest, '' FROM waypost_blob WHERE pinned;
SET CONSTRAINTS ALL IMMEDIATE
"""


class Migration(migrations.Migration):
    dependencies = [("waypost", "0018_streams")]

    operations = [
        migrations.CreateModel(
            name="BlobCopy",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("in_storage", models.BooleanField()),
                ("size", models.BigIntegerField(db_default=0)),
                ("expires_at", models.DateTimeField(null=True)),
                ("abandoned", models.BooleanField(db_default=False)),
            ],
        ),
        migrations.CreateModel(
            name="BlobPart",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.BigIntegerField()),
                ("digest", models.TextField()),
                ("data", models.BinaryField()),
                ("name", models.TextField()),
                (
                    "copy",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parts",
                        to="waypost.blobcopy",
                    ),
                ),
            ],
            options={"constraints": [models.UniqueConstraint(fields=("copy", "start"), name="wp_blob_part_unique")]},
        ),
        migrations.CreateModel(
            name="BlobPin",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("tenant", models.TextField(blank=True, db_default="", default="")),
                ("expires_at", models.DateTimeField(null=True)),
                (
                    "blob",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="pins",
                        to="waypost.blob",
                    ),
                ),
            ],
            options={"constraints": [models.UniqueConstraint(fields=("blob", "tenant"), name="wp_blob_pin_unique")]},
        ),
        migrations.AddField(
            model_name="blob",
            name="copy",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="blobs",
                to="waypost.blobcopy",
            ),
        ),
        migrations.AddIndex(
            model_name="blob",
            index=models.Index(condition=models.Q(("copy__isnull", False)), fields=["copy"], name="wp_blob_copy"),
        ),
        migrations.RunSQL(PIN),
        migrations.RemoveField(model_name="blob", name="pinned"),
    ]
