from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("waypost", "0006_secret_values")]

    operations = [
        migrations.CreateModel(
            name="Receipt",
            fields=[
                ("key", models.TextField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
                ("outcome", models.JSONField(null=True)),
            ],
        ),
    ]
