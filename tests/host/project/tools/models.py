from django.conf import settings
from django.db import models


class Effect(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="effects")
