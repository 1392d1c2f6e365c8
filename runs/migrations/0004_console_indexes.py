from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0003_budgets_and_models"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddIndex(
            model_name="event",
            index=models.Index(condition=models.Q(("kind", "run.crashed")), fields=["at"], name="event_crashes"),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(condition=models.Q(("actor", ""), _negated=True), fields=["id"], name="event_by_people"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["agent", "status", "reason", "-created_at"], name="run_by_agent"),
        ),
    ]
