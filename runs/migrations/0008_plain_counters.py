from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0007_checks_on_change"),
    ]

    operations = [
        migrations.AlterField(
            model_name="checkpoint",
            name="agent_version",
            field=models.IntegerField(),
        ),
        migrations.AlterField(
            model_name="run",
            name="crashes",
            field=models.IntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="run",
            name="depth",
            field=models.SmallIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="run",
            name="policy_revision",
            field=models.IntegerField(),
        ),
        migrations.AlterField(
            model_name="run",
            name="shared_crashes",
            field=models.IntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="run",
            name="slot",
            field=models.IntegerField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="version",
            field=models.IntegerField(),
        ),
        migrations.AlterField(
            model_name="step",
            name="failures",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AlterField(
            model_name="step",
            name="failures_forgiven",
            field=models.IntegerField(db_default=0),
        ),
    ]
