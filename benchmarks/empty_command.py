"""A Django command that does nothing, in a project with Django's usual apps and PostgreSQL."""

import django
from django.conf import settings
from django.core.management import BaseCommand


class Command(BaseCommand):
    requires_system_checks = ()

    def handle(self, **options: object) -> None:
        pass


if __name__ == "__main__":
    apps = ["admin", "auth", "contenttypes", "sessions", "messages", "staticfiles"]
    settings.configure(
        INSTALLED_APPS=[f"django.contrib.{app}" for app in apps],
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "unused"}},
    )
    django.setup()
    Command().run_from_argv(["manage.py", "empty"])
