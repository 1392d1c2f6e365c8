import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("runs", "0002_append_only_events"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Note",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("agent", models.TextField(blank=True, default="")),
                ("key", models.TextField()),
                ("text", models.TextField()),
                ("written_at", models.DateTimeField()),
                (
                    "run",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to="runs.run",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="notes",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("agent", ""), ("run__isnull", False), ("user__isnull", True)),
                            models.Q(
                                ("run__isnull", True), ("user__isnull", True), models.Q(("agent", ""), _negated=True)
                            ),
                            models.Q(("agent", ""), ("run__isnull", True), ("user__isnull", False)),
                            _connector="OR",
                        ),
                        name="note_has_one_owner",
                    ),
                    models.UniqueConstraint(fields=("run", "key"), name="note_key_per_run"),
                    models.UniqueConstraint(
                        condition=models.Q(("agent", ""), _negated=True),
                        fields=("agent", "key"),
                        name="note_key_per_agent",
                    ),
                    models.UniqueConstraint(fields=("user", "key"), name="note_key_per_submitter"),
                ],
            },
        ),
    ]
