from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0005_routes_and_pinned_blobs"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="lost_from",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="lost_until",
            field=models.DateTimeField(blank=True, null=True),
        ),
    ]
