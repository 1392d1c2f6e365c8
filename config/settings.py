"""Django settings. docs/settings.md describes those that come from the environment."""

import warnings
from pathlib import Path

from django.conf import global_settings
from django.core.exceptions import ImproperlyConfigured

from waypost.config import environment, security
from waypost.local.home import Home
from waypost.runs import conf
from waypost.runs.conf import environment as env
from waypost.telemetry import configuration

environment.load_file()

globals().update(_shared := conf.read({}))
WAYPOST_HOME: Path = _shared["WAYPOST_HOME"]
WAYPOST_REDIS_URL: str = _shared["WAYPOST_REDIS_URL"]
WAYPOST_AGENTS: list[str]
WAYPOST_MODEL: str
WAYPOST_URL: str
WAYPOST_WORKSPACE_DIR: str
WAYPOST_WORKSPACE_MAX_MB: int
WAYPOST_WORKSPACE_MAX_FILES: int
WAYPOST_WORKSPACE_CACHE_MB: int
WAYPOST_ALLOW_SELF_APPROVAL: bool
WAYPOST_LEASE_SECONDS: float
WAYPOST_TOOL_TIMEOUT_SECONDS: float
WAYPOST_STEP_TIMEOUT_SECONDS: float
WAYPOST_HUMAN_TIMEOUT_SECONDS: float
WAYPOST_RUN_TIMEOUT_SECONDS: float
WAYPOST_STANDALONE = True

_home = Home(WAYPOST_HOME)
_database_url = env.url(
    "DATABASE_URL", ("postgres", "postgresql", "psql", "pgsql"), "postgres://USER:PASSWORD@HOST/NAME"
)
_redis_url = WAYPOST_REDIS_URL or env.redis("REDIS_URL")
DATABASE_IS_PRIVATE = not _database_url
REDIS_IS_PRIVATE = not _redis_url
DATABASES = {"default": conf.database(_database_url or _home.database_url())}
REDIS_URL = _redis_url or _home.redis_url()  # Empty until the private Redis has been started once.
STORAGES = global_settings.STORAGES | environment.storage()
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
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.postgres",
    "django.contrib.sessions",
]

MIDDLEWARE = [
    "waypost.config.health.answer_health_checks",
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]

WAYPOST_SSO_HEADER, WAYPOST_SSO_PROXIES = environment.single_sign_on()
if WAYPOST_SSO_HEADER:
    MIDDLEWARE.append("waypost.config.sso.trust_proxy_header")
    AUTHENTICATION_BACKENDS.append("waypost.config.sso.ProxyBackend")

ROOT_URLCONF = "waypost.config.urls"
WSGI_APPLICATION = "waypost.config.wsgi.application"

LOGIN_URL = "waypost:login"
CSRF_FAILURE_VIEW = "waypost.console.problems.stale_form"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

USE_TZ = True
TIME_ZONE = "UTC"

DEFAULT_FROM_EMAIL = env.text("DEFAULT_FROM_EMAIL", "waypost@localhost")
# MAILERS, which replaces these, is not in Django 5.2.
warnings.filterwarnings("ignore", r"The EMAIL_\w+ setting is deprecated")
EMAIL_TIMEOUT = 20
globals().update(environment.mail(WAYPOST_HOME / "mail"))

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
