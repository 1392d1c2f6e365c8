import uuid

from django.contrib.auth.models import AbstractBaseUser, BaseUserManager, PermissionsMixin
from django.db import models


class Person(AbstractBaseUser, PermissionsMixin):
    """With no username, and with neither is_staff nor is_active as a column."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    mail = models.EmailField(unique=True)

    USERNAME_FIELD = EMAIL_FIELD = "mail"
    objects = BaseUserManager()

    @property
    def is_staff(self):
        return self.is_superuser
