"""Django system checks of the project that Waypost is part of. Each finding names its fix."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_user_model
from django.contrib.auth.models import PermissionsMixin
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connection, router
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch, reverse
from psycopg import IsolationLevel

from waypost.runs import conf
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.guard import source
from waypost.telemetry.configuration import exports_traces

TAG = "waypost"
EXTEND = "End the project's settings with waypost.extend_settings(globals())."


def register() -> None:
    checks.register(set_up, TAG)
    checks.register(agents_code)  # Untagged, so that Waypost's own commands do not repeat it.
    checks.register(addresses, checks.Tags.urls)


def set_up(**_: Any) -> list[checks.CheckMessage]:
    if not hasattr(settings, "WAYPOST_STANDALONE"):
        return [checks.Error("Waypost is installed without its settings.", EXTEND, id="waypost.E001")]
    return [*_settings(), *_database(), *_users()]


def agents_code(**_: Any) -> list[checks.CheckMessage]:
    """Only warnings, so that no fault of an agent keeps `migrate` or the project's own pages from starting."""
    if not hasattr(settings, "WAYPOST_STANDALONE"):
        return []
    try:
        registry.load()
    except Refused as error:
        return [checks.Warning(str(error), id="waypost.W101")]
    lines = (line for agent in registry.agents() for line in source.unrecorded(agent))
    return [checks.Warning(line, id="waypost.W102") for line in dict.fromkeys(lines)]


def _settings() -> Iterator[checks.CheckMessage]:
    given = {name: getattr(settings, name) for name in dir(settings) if name.startswith("WAYPOST_")}
    try:
        late = [name for name, value in conf.read(given).items() if value != given[name]]
    except ImproperlyConfigured as error:
        yield checks.Error(str(error), id="waypost.E002")
    else:
        for name in late:
            yield checks.Error(f"{name} was set too late for Waypost to read it.", EXTEND, id="waypost.E002")
    if not settings.USE_TZ:
        hint = "Set USE_TZ = True. TIME_ZONE may be any."
        yield checks.Error("Waypost's deadlines need times with a zone.", hint, id="waypost.E003")


def _database() -> Iterator[checks.CheckMessage]:
    if connection.vendor != "postgresql":
        hint = 'Make DATABASES["default"] a PostgreSQL database, or run Waypost by itself and use its HTTP API.'
        yield checks.Error(f"Waypost needs PostgreSQL, not {connection.display_name}.", hint, id="waypost.E004")
        return
    options = connection.settings_dict["OPTIONS"]
    unusable = {
        '"AUTOCOMMIT": False': not connection.settings_dict["AUTOCOMMIT"],
        '"isolation_level"': options.get("isolation_level") not in (None, IsolationLevel.READ_COMMITTED),
    }
    for option in filter(unusable.get, unusable):
        hint = f'Take {option} out of DATABASES["default"]. A second alias for the same database may have it.'
        yield checks.Error(f"Waypost's statements do not work with {option}.", hint, id="waypost.E005")
    ours = list(apps.get_app_config("waypost").get_models())
    if {choose(model) for model in ours for choose in (router.db_for_read, router.db_for_write)} != {DEFAULT_DB_ALIAS}:
        hint = 'Have DATABASE_ROUTERS answer "default" for every model whose app_label is "waypost".'
        yield checks.Error("A router sends Waypost's queries to another database.", hint, id="waypost.E006")


def _users() -> Iterator[checks.CheckMessage]:
    if not issubclass(get_user_model(), PermissionsMixin):
        hint = f"Derive {settings.AUTH_USER_MODEL} from PermissionsMixin too."
        yield checks.Error("Waypost's roles are groups, and this project's users have none.", hint, id="waypost.E007")


def addresses(**_: Any) -> list[checks.CheckMessage]:
    """Apart from the rest, since it loads every view."""
    found: list[checks.CheckMessage] = []
    try:
        exports_traces()
    except ImproperlyConfigured as error:
        found.append(checks.Warning("Waypost exports no traces.", str(error), id="waypost.W001"))
    try:
        if getattr(settings, "ROOT_URLCONF", None) and reverse("waypost:home"):
            found += _sign_in()
    except NoReverseMatch:
        hint = 'Add path("agents/", include("waypost.urls")) to the root URLconf, outside any namespace.'
        found.append(checks.Warning("Waypost's console and API are not served.", hint, id="waypost.W002"))
    return found


def _sign_in() -> Iterator[checks.CheckMessage]:
    try:
        resolve_url(settings.LOGIN_URL)
    except NoReverseMatch:
        hint = 'Set it to the project\'s sign-in page, or to "waypost:login".'
        yield checks.Error(f"LOGIN_URL is {settings.LOGIN_URL!r}, which names no page.", hint, id="waypost.E008")
