"""Fixtures for the test database, for subprocesses that share it, and for servers that a test may break."""

import shutil
import subprocess
import sys

import pytest
from django.db import connection
from psycopg.pq import TransactionStatus
from wrapt import wrap_function_wrapper

from tests.support.sandbox import Servers, shared_servers


def pytest_addoption(parser):
    parser.addoption("--pgbouncer", action="store_true", help="put workers and commands behind PgBouncer")


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    """pytest-django calls this before it creates the test database."""
    shared_servers().start()
    type(connection.ops).sql_flush = _delete_rows
    wrap_function_wrapper("django.db.backends.postgresql.base", "DatabaseWrapper.rollback", _keep_plans)


def _delete_rows(operations, style, tables, **_):
    """Empties the database after a test that commits. Django's TRUNCATE makes new files for every table and index."""
    tables = [operations.quote_name(table) for table in tables]
    # The lock waits for what a killed worker left in flight, and a replica fires no trigger.
    start = [f"LOCK {', '.join(tables)}", "SET LOCAL session_replication_role = replica"]
    return [";".join(start + [f"DELETE FROM {table}" for table in tables])]


def _keep_plans(rollback, database, *_):
    """psycopg forgets its prepared statements at a rollback that it sees, and each test would plan them all anew."""
    link = database.connection
    if link and link.prepare_threshold is None and link.pgconn.transaction_status == TransactionStatus.INTRANS:
        link.pgconn.exec_(b"ROLLBACK")
    rollback()


@pytest.fixture(scope="session")
def django_db_keepdb():
    return True  # The whole server is thrown away, so dropping the database first would only cost time.


@pytest.fixture
def waypost_env(transactional_db, request, monkeypatch):
    """The environment in which `python -m waypost ...` uses this test's database and an emptied Redis."""
    from waypost.runs.state import broker, celery_app

    servers = shared_servers()
    servers.redis.flush()
    # Some workers do not poll, so no message may be dropped for a slow Redis, in this test or the one before.
    monkeypatch.setattr(broker, "_silent_until", 0.0)
    for option in ("socket_timeout", "socket_connect_timeout"):
        monkeypatch.setitem(celery_app.PUBLISHER_OPTIONS, option, 30)
    pooled = request.config.getoption("pgbouncer") or request.node.get_closest_marker("pgbouncer")
    url = request.getfixturevalue("pgbouncer").url if pooled else servers.home.database_url
    return {**servers.env, "DATABASE_URL": url(connection.settings_dict["NAME"])}


@pytest.fixture(scope="session")
def migrated_data(made_once):
    """A stopped, migrated PostgreSQL data directory: copying it is much quicker than making another."""

    def migrate(folder):
        servers = Servers()
        try:
            servers.start()
            subprocess.run([sys.executable, "-P", "-m", "waypost", "migrate", "-v", "0"], env=servers.env, check=True)
            servers.postgres.stop()
            shutil.move(servers.postgres.data, folder / "postgres")
        finally:
            servers.remove()

    return made_once("migrated", migrate) / "postgres"


@pytest.fixture
def own_servers(migrated_data):
    """A running, migrated PostgreSQL and a Redis that this test alone uses. See `Servers`."""
    servers = Servers()
    try:
        shutil.copytree(migrated_data, servers.postgres.data)
        servers.start()
        yield servers
    finally:
        servers.remove()
