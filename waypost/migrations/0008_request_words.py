from typing import Any

import django.contrib.postgres.indexes
import django.contrib.postgres.search
from django.db import migrations, models

from waypost.approvals import search
from waypost.runs.masking import Mask


def index(apps: Any, schema_editor: Any) -> None:
    """With no mask: a search checks each match against its run's secrets."""
    requests = apps.get_model("waypost", "Request").objects.using(schema_editor.connection.alias)
    with_runs = requests.select_related("run").defer("schema", "run__input", "run__result").order_by("id")
    batch = list(with_runs[:1000])
    while batch:
        for request in batch:
            request.words = search.of_asking(request, Mask()) + (
                search.of_deciding(request) if request.closed_at else ""
            )
        requests.bulk_update(batch, ["words"])
        batch = list(with_runs.filter(id__gt=batch[-1].id)[:1000])


class Migration(migrations.Migration):
    dependencies = [("waypost", "0007_receipts")]

    operations = [
        migrations.AddField(
            model_name="request",
            name="words",
            field=django.contrib.postgres.search.SearchVectorField(db_default="", default="", editable=False),
        ),
        # PostgreSQL builds no index on a table with deferred checks outstanding.
        migrations.RunSQL("SET CONSTRAINTS ALL IMMEDIATE", migrations.RunSQL.noop),
        migrations.RunPython(index, migrations.RunPython.noop),
        migrations.AddIndex(
            model_name="request",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("status", "pending")),
                fields=["words"],
                gin_pending_list_limit=128,
                name="wp_request_words",
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("closed_at__isnull", False)),
                fields=["words"],
                gin_pending_list_limit=128,
                name="wp_request_decided_words",
            ),
        ),
    ]
