"""A migrated database that exists for one test, and stands in for Django's default one meanwhile."""

import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, connections, transaction
from django.db.models import Model

from waypost.local.home import Home
from waypost.local.postgres import Postgres
from waypost.runs import conf
from waypost.runs.database import sql

PREFIX = "test_waypost_scratch_"
ABANDONED_AFTER_SECONDS = 3600
ENGINE = ("waypost.runs.", "waypost.approvals.", "waypost.tools.")
THROW_AWAY = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "32MB"}

Settings = dict[str, Any]

_migration: list[tuple[str, Any, bool]] = []


def configuration() -> list[Model]:
    """What admins set up: groups, and each row of the engine that has a unique name, such as a policy or a rule."""
    models = [apps.get_model("auth.Group")] + [
        model
        for model in apps.get_models()
        if model.__module__.startswith(ENGINE)
        and not model._meta.proxy
        and any(field.name == "name" and field.unique for field in model._meta.fields)
    ]
    return [_as_new(row) for model in models for row in model._base_manager.all()]


def _as_new(row: Model) -> Model:
    """Without what Waypost itself has noted on it, such as a provider's outage."""
    for field in row._meta.fields:
        if not field.editable and not field.primary_key and (field.has_default() or field.null):
            setattr(row, field.attname, field.get_default())
    return row


def _migrate() -> None:
    """Working out the statements takes Django far longer than running them, so a process does that once."""
    if _migration:
        for statement, values, many in _migration:
            with connection.cursor() as cursor:
                (cursor.executemany if many else cursor.execute)(statement, values)
        return
    executed = []

    def record(execute: Any, statement: str, values: Any, many: bool, context: Any) -> Any:
        result = execute(statement, values, many, context)
        if "SAVEPOINT" not in statement:
            executed.append((statement, values, many))
        return result

    with connection.execute_wrapper(record):
        call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
    _migration.extend(executed)


class Scratch:
    def __init__(self, rows: Sequence[Model] = (), fill: Callable[[], None] = lambda: None) -> None:
        _migrate()
        with transaction.atomic():
            for model in dict.fromkeys(type(row) for row in rows):
                sql.rows(f"DELETE FROM {connection.ops.quote_name(model._meta.db_table)}")
                model._base_manager.bulk_create([row for row in rows if type(row) is model])
            fill()
            self._align_sequences(apps.get_models())
        self._reset = self._record_baseline()

    def reset(self) -> None:
        """Back to how it began, so that no `once` identity, budget or row id outlives a run."""
        with transaction.atomic():
            sql.rows(self._reset)

    def take_back_unused_ids(self) -> None:
        """A write that is rolled back still uses up an id of the user's table, which would show as a difference."""
        self._align_sequences([model for model in apps.get_models() if not model.__module__.startswith(ENGINE)])

    def _align_sequences(self, models: Any) -> None:
        managed = [model for model in models if model._meta.managed]
        sql.rows("\n".join(connection.ops.sequence_reset_sql(no_style(), managed)))

    def _record_baseline(self) -> str:
        # On small tables, DELETE is many times quicker than TRUNCATE.
        tables = [connection.ops.quote_name(name) for name in connection.introspection.table_names()]
        filled = [table for table in tables if sql.rows(f"SELECT 1 FROM {table} LIMIT 1")]
        sql.rows("CREATE SCHEMA baseline")
        for table in filled:
            sql.rows(f"CREATE TABLE baseline.{table} AS TABLE {table}")
        sequences = sql.rows(
            "SELECT format('SELECT setval(%L, %s, %L)', format('%I.%I', schemaname, sequencename),"
            " coalesce(last_value, start_value), last_value IS NOT NULL) FROM pg_sequences"
        )
        return ";".join(
            ["SET LOCAL waypost.pruning = 'on'"]
            + [f"DELETE FROM {table}" for table in tables]
            + [f"INSERT INTO {table} TABLE baseline.{table}" for table in filled]
            + [statement for (statement,) in sequences]
        )


@contextmanager
def empty_database(*, private: bool = False) -> Iterator[None]:
    """For a `Scratch` to fill. On the default database's server where that is allowed, else on one of its own."""
    with ExitStack() as cleanup:
        found = None
        if not private:
            with suppress(psycopg.Error):
                found = cleanup.enter_context(_new_database(dict(connection.settings_dict)))
        if found is None:
            found = cleanup.enter_context(_new_database(cleanup.enter_context(_private_server()), drop=False))
        cleanup.enter_context(_as_default(found))
        yield


@contextmanager
def _private_server() -> Iterator[Settings]:
    with tempfile.TemporaryDirectory(prefix="waypost-scratch-", ignore_cleanup_errors=True) as folder:
        home = Home(Path(folder).resolve() / "home")
        home.create()
        postgres = Postgres(home, THROW_AWAY)
        try:
            postgres.start()
            yield connections.configure_settings({"default": conf.database(postgres.url)})["default"]
        finally:
            postgres.stop()


def _connect(database: Settings) -> psycopg.Connection[Any]:
    parameters = type(connections["default"])(database).get_connection_params()
    return psycopg.connect(**parameters, autocommit=True)


@contextmanager
def _new_database(server: Settings, *, drop: bool = True) -> Iterator[Settings]:
    server = server | {"OPTIONS": {name: value for name, value in server["OPTIONS"].items() if name != "pool"}}
    name = f"{PREFIX}{int(time.time())}_{secrets.token_hex(4)}"
    with _connect(server) as admin:
        _drop_abandoned(admin)
        admin.execute(f"CREATE DATABASE {name}")
        admin.execute(f"ALTER DATABASE {name} SET synchronous_commit = off")
    try:
        _connect(server | {"NAME": name}).close()  # A pooler may know only the one database.
        yield server | {"NAME": name}
    finally:
        if drop:
            with _connect(server) as admin:
                admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def _drop_abandoned(admin: psycopg.Connection[Any]) -> None:
    """Those that a killed test left behind."""
    unused = "SELECT datname FROM pg_database d WHERE NOT EXISTS (SELECT FROM pg_stat_activity WHERE datid = d.oid)"
    for (name,) in admin.execute(f"{unused} AND datname ~ '^{PREFIX}[0-9]+_[0-9a-f]+$'").fetchall():
        if int(name.split("_")[-2]) < time.time() - ABANDONED_AFTER_SECONDS:
            with suppress(psycopg.Error):
                admin.execute(f"DROP DATABASE {name}")


@contextmanager
def _as_default(database: Settings) -> Iterator[None]:
    """The earlier connection is left as it is: a test may have a transaction open on it."""
    before, settings_before = connections["default"], connections.settings["default"]
    content_types: Any = apps.get_model("contenttypes.ContentType")
    connections.settings["default"] = database
    connections["default"] = connections.create_connection("default")
    content_types.objects.clear_cache()
    # Nothing would ever collect its files from the real storage.
    storages = settings.STORAGES
    settings.STORAGES = {alias: storage for alias, storage in storages.items() if alias != conf.STORAGE}
    try:
        yield
    finally:
        settings.STORAGES = storages
        connections["default"].close()
        connections["default"], connections.settings["default"] = before, settings_before
        content_types.objects.clear_cache()
