from django.db import models
from django.db.models.functions import Now


class McpTool(models.Model):
    """What admins say of one MCP tool with one schema. It is read at each call, so it reaches runs in flight."""

    class Safety(models.TextChoices):
        UNSAFE = "unsafe", "Unsafe to repeat: a person settles a call whose outcome is unknown"
        REPEATABLE = "repeatable", "Repeatable: it writes, and a second call changes nothing more"
        READ_ONLY = "read_only", "Read-only: it changes nothing"

    server = models.TextField(editable=False)
    name = models.TextField(editable=False)
    digest = models.TextField(editable=False)
    description = models.TextField(blank=True, editable=False)
    schema = models.JSONField(default=dict, editable=False)
    hints = models.JSONField(default=dict, editable=False)
    first_seen = models.DateTimeField(db_default=Now(), editable=False)

    needs_approval = models.BooleanField(
        default=True, help_text="Approval rules, and an approval= in the code, apply either way."
    )
    safety = models.TextField(choices=Safety, default=Safety.UNSAFE)

    class Meta:
        verbose_name = "MCP tool"
        constraints = (
            models.UniqueConstraint(fields=["server", "name", "digest"], name="wp_mcp_tool_once_per_schema"),
        )

    def __str__(self) -> str:
        return f"{self.server}: {self.name} (schema {self.digest[:8]})"
