from django.conf import settings
from django.db import models


class Token(models.Model):
    """Lets a program act as a user. Only a hash of the secret is kept."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="waypost_tokens")
    name = models.TextField()
    # The start of the secret, by which people tell tokens apart.
    prefix = models.TextField(unique=True)
    digest = models.TextField(unique=True)
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True, blank=True)
    used_at = models.DateTimeField(null=True, blank=True)
    revoked_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name = "API token"

    def __str__(self) -> str:
        return f"{self.name} ({self.prefix})"
