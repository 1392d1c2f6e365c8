"""A shop that has its own way of everything, and many of Waypost's names."""

import os
from pathlib import Path

import environ

import waypost

SECRET_KEY = "only-for-tests"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "config.urls"
DATABASES = {
    "default": environ.Env.db_url_config(os.environ["SHOP_DATABASE"])
    | {"ATOMIC_REQUESTS": True, "CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True}
}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
REDIS_URL = "unix:///the/shops/own"
AUTH_USER_MODEL = "accounts.Person"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
LOGIN_URL = "login"
TIME_ZONE = "Pacific/Auckland"
LANGUAGE_CODE = "de"
USE_THOUSAND_SEPARATOR = True
STATIC_URL = "https://cdn.invalid/"
MESSAGE_TAGS = {25: "alert-success"}

INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions", "messages")),
    *("accounts", "shop", "tools", "api", "notes"),
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [Path(__file__).parents[1] / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

WAYPOST_REDIS_URL = os.environ["SHOP_QUEUE"]
WAYPOST_URL = "https://shop.example.com"
WAYPOST_LEASE_SECONDS = 10

waypost.extend_settings(globals())
