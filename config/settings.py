"""Django settings. docs/settings.md describes those that come from the environment."""

import os
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from waypost.console import security
from waypost.local.home import Home
from waypost.runs import env_file
from waypost.runs import environment as env
from waypost.telemetry import configuration

env_file.load()

WAYPOST_HOME = Path(os.path.expanduser(env.text("WAYPOST_HOME", ".waypost"))).resolve()
WAYPOST_AGENTS = env.names("WAYPOST_AGENTS")
WAYPOST_MODEL = env.text("WAYPOST_MODEL")
WAYPOST_URL = env.site("WAYPOST_URL", "http://127.0.0.1:8000")
WAYPOST_ALLOW_SELF_APPROVAL = env.flag("WAYPOST_ALLOW_SELF_APPROVAL")

_timeouts = env.timeouts()
WAYPOST_LEASE_SECONDS = _timeouts.lease
WAYPOST_TOOL_TIMEOUT_SECONDS = _timeouts.tool
WAYPOST_STEP_TIMEOUT_SECONDS = _timeouts.step
WAYPOST_HUMAN_TIMEOUT_SECONDS = _timeouts.human
WAYPOST_RUN_TIMEOUT_SECONDS = _timeouts.run

_home = Home(WAYPOST_HOME)
_database_url = env.url(
    "DATABASE_URL", ("postgres", "postgresql", "psql", "pgsql"), "postgres://USER:PASSWORD@HOST/NAME"
)
_redis_url = env.url("REDIS_URL", ("redis", "rediss"), "redis://:PASSWORD@HOST:6379/0")
DATABASE_IS_PRIVATE = not _database_url
REDIS_IS_PRIVATE = not _redis_url
DATABASES = {"default": env.database(_database_url or _home.database_url())}
REDIS_URL = _redis_url or _home.redis_url()  # Empty until the private Redis has been started once.
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

DEBUG = env.flag("WAYPOST_DEBUG")
SECRET_KEY = env.text("SECRET_KEY") or _home.secret_key()  # Only the web process needs one, and it makes it.
ALLOWED_HOSTS = env.names("ALLOWED_HOSTS", "localhost,127.0.0.1,[::1]")
CSRF_TRUSTED_ORIGINS = env.names("CSRF_TRUSTED_ORIGINS")
SESSION_COOKIE_NAME = "waypost_session"  # Browsers share cookies between all ports of localhost.

WAYPOST_PRODUCTION = env.flag("WAYPOST_PRODUCTION")
if WAYPOST_PRODUCTION and DEBUG:
    raise ImproperlyConfigured("WAYPOST_DEBUG shows source and settings to anyone, so WAYPOST_PRODUCTION refuses it.")
globals().update(security.THROTTLING | (security.PRODUCTION if WAYPOST_PRODUCTION else {}))

INSTALLED_APPS = [
    "waypost",
    "axes",
    "django_htmx",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
]

MIDDLEWARE = [
    "waypost.console.health.answer_health_checks",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "waypost.console.middleware.protect_pages",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.auth.middleware.LoginRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "waypost.console.middleware.sign_in_and_return",
    "axes.middleware.AxesMiddleware",
]

WAYPOST_SSO_HEADER, WAYPOST_SSO_PROXIES = env.single_sign_on()
if WAYPOST_SSO_HEADER:
    _place = MIDDLEWARE.index("django.contrib.auth.middleware.LoginRequiredMiddleware")
    MIDDLEWARE.insert(_place, "waypost.console.sso.trust_proxy_header")

ROOT_URLCONF = "waypost.config.urls"
WSGI_APPLICATION = "waypost.config.wsgi.application"

LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "login"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "waypost.console.access.role_context",
            ],
        },
    },
]

STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # No collectstatic step.

USE_TZ = True
TIME_ZONE = "UTC"

DEFAULT_FROM_EMAIL = env.text("DEFAULT_FROM_EMAIL", "waypost@localhost")
EMAIL_TIMEOUT = 20
globals().update(env.mail(WAYPOST_HOME / "mail"))

EXPORTS_TRACES = configuration.exports_traces()

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"lines": configuration.log_formatter()},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "lines"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "WARNING"},
        "django.request": {"level": "ERROR"},
        "waypost": {"level": "INFO"},
    },
}
