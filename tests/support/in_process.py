"""Fixtures for tests that run agents in their own process."""

import pytest
from django.contrib.auth.models import Group, User

from runs import history, registry, sql
from runs.models import Run
from tests.support.launch import eventually
from waypost.testing import Sandbox


@pytest.fixture(autouse=True)
def forget_definitions():
    """Agents and tools that a test defines inside itself go with it, so names can be reused."""
    yield
    forget_local_definitions()


def forget_local_definitions():
    """Also serves as a deploy: afterwards, a test can define the same names with other code."""
    for versions in registry._definitions.values():
        for version, definition in list(versions.items()):
            if definition.is_closure and definition.origin.startswith("tests."):
                del versions[version]


@pytest.fixture
def sandbox(db):
    with Sandbox() as sandbox:
        yield sandbox
    assert_events_tell_the_truth()


def assert_events_tell_the_truth():
    assert [problem for run in Run.objects.all() for problem in history.discrepancies(run)] == []


def wait_until_blocked(count=1):
    """Until that many rivals are waiting for a database lock."""
    eventually(lambda: sql.rows("SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0] >= count, 30)


def make_user(name, *groups, password="correct-horse-battery"):
    user = User.objects.create_user(name, password=password, is_staff="admin" in groups)
    user.groups.set([Group.objects.get_or_create(name=group)[0] for group in groups])
    return user
