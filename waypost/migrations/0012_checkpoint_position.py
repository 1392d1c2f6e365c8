from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("waypost", "0011_calls_under_way")]

    operations = [
        migrations.AddField(
            model_name="checkpoint",
            name="position",
            field=models.BigIntegerField(blank=True, null=True),
        ),
    ]
