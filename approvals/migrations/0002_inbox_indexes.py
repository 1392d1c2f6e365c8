import django.contrib.postgres.indexes
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0001_initial"),
        ("runs", "0007_checks_on_change"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="request",
            name="request_inbox",
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("status", "pending")), fields=["due_at", "created_at"], name="request_inbox"
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(condition=models.Q(("status", "pending")), fields=["created_at"], name="request_oldest"),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                condition=models.Q(("status", "pending")), fields=["amount", "created_at"], name="request_smallest"
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=models.Index(
                models.OrderBy(models.F("amount"), descending=True, nulls_last=True),
                models.F("created_at"),
                condition=models.Q(("status", "pending")),
                name="request_largest",
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("status", "pending")),
                fastupdate=False,
                fields=["requirements"],
                name="request_groups",
            ),
        ),
        migrations.AddIndex(
            model_name="request",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("status", "pending")),
                fastupdate=False,
                fields=["escalated_to"],
                name="request_called_in",
            ),
        ),
    ]
