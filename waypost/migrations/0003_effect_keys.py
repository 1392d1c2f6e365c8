from typing import Any

from django.db import migrations, models


def mark_unrecorded(apps: Any, schema_editor: Any) -> None:
    """0.1.0 numbered an attempt's keys by position, and did not record which request had which."""
    unfinished = apps.get_model("waypost", "Effect").objects.filter(
        status__in=["proposed", "sending", "unknown"], attempt__gt=0
    )
    unfinished.update(keys=[{"value": "", "digest": "", "did": "unknown", "attempts": [], "failure_stored": False}])


class Migration(migrations.Migration):
    dependencies = [("waypost", "0002_triggers")]

    operations = [
        migrations.AddField("effect", "keys", models.JSONField(blank=True, db_default=[])),
        migrations.RunPython(mark_unrecorded, migrations.RunPython.noop),
    ]
