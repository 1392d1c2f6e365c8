from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("waypost", "0009_transcripts")]

    operations = [
        migrations.CreateModel(
            name="Terminal",
            fields=[
                ("tree_id", models.UUIDField(primary_key=True, serialize=False)),
                ("owner", models.TextField()),
                ("expires_at", models.DateTimeField()),
            ],
        ),
    ]
