from django.db import migrations, models

MARK = """
UPDATE waypost_meter SET awaited_until = latest FROM (
    SELECT topic, max(due_at) AS latest FROM waypost_wait WHERE closed_at IS NULL AND reason = 'settling' GROUP BY topic
) AS waiting WHERE key = topic
"""


class Migration(migrations.Migration):
    dependencies = [("waypost", "0019_large_artifacts")]

    operations = [
        migrations.AddField(
            model_name="meter", name="awaited_until", field=models.DateTimeField(blank=True, null=True)
        ),
        migrations.RunSQL(MARK),
    ]
