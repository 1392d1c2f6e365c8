"""With no DATABASES, the project takes CHAT_DATABASE_URL, or else Waypost's private PostgreSQL."""

import os
from pathlib import Path

import waypost

SECRET_KEY = os.environ.get("SECRET_KEY") or "only for trying this out on your own machine"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "support.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["support"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["stderr"]},
    # An open page asks for its stream twice a second.
    "loggers": {"django.server": {"level": "ERROR"}, "django.request": {"level": "ERROR"}},
}

# Tenants cannot be deleted, so the example keeps out of an installation that you may have.
os.environ["DATABASE_URL"] = os.environ.get("CHAT_DATABASE_URL", "")
os.environ["WAYPOST_HOME"] = str(Path(__file__).parents[1] / ".waypost")
waypost.extend_settings(globals())
