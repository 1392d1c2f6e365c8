"""Fixtures for tests that run agents in their own process."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db import connection

from tests.support.launch import eventually
from waypost.approvals import roles
from waypost.checks import history
from waypost.runs.database import clock, sql
from waypost.runs.declarations import registry
from waypost.runs.models import RetryPolicy, Run
from waypost.testing import Sandbox


@pytest.fixture(autouse=True)
def forget_definitions(monkeypatch):
    """What a test defines inside itself goes with it, and meanwhile hides any other test module's of that name."""
    register, hidden = registry.register, []

    def register_over_others(definition):
        other = registry.find(definition.kind, definition.name, definition.version)
        if _is_local(definition) and other and not other.is_closure:
            hidden.append(registry._definitions[other.kind, other.name].pop(other.version))
        register(definition)

    monkeypatch.setattr(registry, "register", register_over_others)
    yield
    forget_local_definitions()
    for definition in hidden:
        register(definition)


def _is_local(definition):
    return definition.is_closure and definition.origin.startswith("tests.")


def forget_local_definitions():
    """Also serves as a deploy: afterwards, a test can define the same names with other code."""
    for versions in registry._definitions.values():
        for version, definition in list(versions.items()):
            if _is_local(definition):
                del versions[version]


@pytest.fixture
def sandbox(db):
    connection.ensure_connection()
    link = connection.connection
    link.prepare_threshold = 1  # As in an executor.
    with Sandbox() as sandbox:
        yield sandbox
    link.prepare_threshold = None
    assert_events_tell_the_truth()


@pytest.fixture
def long_backoff(db):
    """Real time passes in a sandbox too, so a test that looks at a run before its retry needs over a second."""
    RetryPolicy.objects.update(first_delay=timedelta(minutes=1))


@pytest.fixture
def midday(sandbox):
    """Moves the clock on to the next noon, so that no day or month ends during the test."""
    now = clock.now()
    clock.offset += (now.replace(hour=12, minute=0, second=0, microsecond=0) - now) % timedelta(days=1)


def assert_events_tell_the_truth():
    assert [problem for run in Run.objects.all() for problem in history.discrepancies(run)] == []


def wait_until_blocked(count=1):
    """Until that many rivals are waiting for a database lock."""
    eventually(lambda: sql.rows("SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0] >= count)


def make_user(name, *groups, password="correct-horse-battery"):
    user = User.objects.create_user(name, password=password)
    user.groups.set(map(roles.group_named, groups))
    return user
