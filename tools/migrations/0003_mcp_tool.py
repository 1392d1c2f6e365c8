import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("tools", "0002_budgets_and_models"),
    ]

    operations = [
        migrations.CreateModel(
            name="McpTool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("server", models.TextField(editable=False)),
                ("name", models.TextField(editable=False)),
                ("digest", models.TextField(editable=False)),
                ("description", models.TextField(blank=True, editable=False)),
                ("schema", models.JSONField(default=dict, editable=False)),
                ("hints", models.JSONField(default=dict, editable=False)),
                (
                    "first_seen",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), editable=False),
                ),
                (
                    "needs_approval",
                    models.BooleanField(
                        default=True, help_text="Approval rules, and an approval= in the code, apply either way."
                    ),
                ),
                (
                    "safety",
                    models.TextField(
                        choices=[
                            ("unsafe", "Unsafe to repeat: a person settles a call whose outcome is unknown"),
                            ("repeatable", "Repeatable: it writes, and a second call changes nothing more"),
                            ("read_only", "Read-only: it changes nothing"),
                        ],
                        default="unsafe",
                    ),
                ),
            ],
            options={
                "verbose_name": "MCP tool",
                "constraints": [
                    models.UniqueConstraint(fields=("server", "name", "digest"), name="mcp_tool_once_per_schema")
                ],
            },
        ),
    ]
