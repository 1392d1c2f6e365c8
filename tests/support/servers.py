"""Fixtures for the test database, for subprocesses that share it, and for servers that a test may break."""

import shutil
import subprocess
import sys

import pytest
from django.db import connection

from tests.support.sandbox import Servers, shared_servers


def pytest_addoption(parser):
    parser.addoption("--pgbouncer", action="store_true", help="put workers and commands behind PgBouncer")


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    """pytest-django calls this before it creates the test database."""
    shared_servers().start()


@pytest.fixture(scope="session")
def django_db_keepdb():
    return True  # The whole server is thrown away, so dropping the database first would only cost time.


@pytest.fixture
def waypost_env(transactional_db, request):
    """The environment in which `python -m waypost ...` uses this test's database and an emptied Redis."""
    servers = shared_servers()
    servers.redis.flush()
    pooled = request.config.getoption("pgbouncer") or request.node.get_closest_marker("pgbouncer")
    url = request.getfixturevalue("pgbouncer").url if pooled else servers.home.database_url
    return {**servers.env, "DATABASE_URL": url(connection.settings_dict["NAME"])}


@pytest.fixture(scope="session")
def migrated_data():
    """A stopped, migrated PostgreSQL data directory: copying it is much quicker than making another."""
    servers = Servers()
    try:
        servers.start()
        subprocess.run([sys.executable, "-P", "-m", "waypost", "migrate", "-v", "0"], env=servers.env, check=True)
        servers.postgres.stop()
        servers.redis.stop()
        yield servers.postgres.data
    finally:
        servers.remove()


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
