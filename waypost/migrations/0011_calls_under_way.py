from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("waypost", "0010_terminals"),
    ]

    operations = [
        migrations.AddField(
            model_name="worker",
            name="under_way",
            field=models.JSONField(blank=True, db_default={}, default=dict),
        ),
    ]
