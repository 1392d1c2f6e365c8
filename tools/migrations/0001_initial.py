import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("runs", "0001_initial"),
    ]

    operations = [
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
            name="Effect",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("step_key", models.TextField()),
                ("tool", models.TextField()),
                ("tool_version", models.PositiveIntegerField(default=1)),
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
                ("attempt", models.PositiveIntegerField(db_default=0)),
                ("first_sent_at", models.DateTimeField(blank=True, null=True)),
                ("sent_at", models.DateTimeField(blank=True, null=True)),
                ("quiet_at", models.DateTimeField(blank=True, null=True)),
                ("refused", models.BooleanField(db_default=False)),
                ("lookups", models.PositiveIntegerField(db_default=0)),
                ("fruitless_lookups", models.PositiveIntegerField(db_default=0)),
                ("result", models.BinaryField(null=True)),
                ("reference", models.TextField(blank=True, db_default="")),
                ("via", models.TextField(blank=True, db_default="")),
                ("note", models.TextField(blank=True, db_default="")),
                ("needed_approval", models.BooleanField(db_default=False)),
                ("duplicated", models.BooleanField(db_default=False)),
                ("created_at", models.DateTimeField()),
                (
                    "run",
                    models.ForeignKey(
                        null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="effects", to="runs.run"
                    ),
                ),
                (
                    "undoes",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="undo",
                        to="tools.effect",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("status", "unknown")), fields=["sent_at"], name="effect_unknown"),
                    models.Index(
                        condition=models.Q(("duplicated", True)), fields=["sent_at"], name="effect_duplicated"
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(
                            ("status__in", ["proposed", "sending", "unknown", "pending", "done"]),
                            models.Q(("once", ""), _negated=True),
                        ),
                        fields=("tool", "once"),
                        name="effect_once",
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
    ]
