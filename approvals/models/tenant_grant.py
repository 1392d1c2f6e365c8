from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models


class TenantGrant(models.Model):
    """Where a user's roles count. For a user with no such row, that is in the runs that have no tenant."""

    ALL = "*"

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="waypost_tenant_grant")
    # Names of tenants, the empty name for runs that have none, or ALL. With nothing here, the user sees nothing.
    tenants = ArrayField(models.TextField(blank=True), default=list, blank=True)
