from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = [
        migrations.CreateModel(
            name="Order",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("shop", models.TextField()),
                ("customer", models.TextField(db_index=True)),
                ("item", models.TextField()),
                ("paid", models.DecimalField(decimal_places=2, max_digits=8)),
                ("status", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Line",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("shop", models.TextField()),
                ("customer", models.TextField()),
                ("text", models.TextField()),
                ("message_id", models.UUIDField(null=True)),
            ],
            options={
                "ordering": ("id",),
                "constraints": [models.UniqueConstraint(fields=("shop", "customer", "message_id"), name="line_once")],
            },
        ),
    ]
