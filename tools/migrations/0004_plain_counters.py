from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tools", "0003_mcp_tool"),
    ]

    operations = [
        migrations.AlterField(
            model_name="effect",
            name="attempt",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AlterField(
            model_name="effect",
            name="fruitless_lookups",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AlterField(
            model_name="effect",
            name="lookups",
            field=models.IntegerField(db_default=0),
        ),
        migrations.AlterField(
            model_name="effect",
            name="tool_version",
            field=models.IntegerField(default=1),
        ),
    ]
