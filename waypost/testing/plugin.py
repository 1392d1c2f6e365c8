"""For a project's conftest.py: `pytest_plugins = ["waypost.testing.plugin"]`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import django
import pytest
from django.conf import settings

from waypost.apps import EXAMPLE
from waypost.runs.declarations import registry


def pytest_configure() -> None:
    if not settings.configured and not os.environ.get("DJANGO_SETTINGS_MODULE"):
        os.environ["DJANGO_SETTINGS_MODULE"] = "waypost.config.settings"
        # A test that forgets its fixture must not reach the project's real database.
        settings.DATABASES["default"].update(HOST="/use-the-sandbox-or-waypost_db-fixture", PORT="", OPTIONS={})
        settings.DATABASE_IS_PRIVATE = True
    django.setup()
    # A test imports the agents that it runs, and may have one with the example's name.
    registry.built_in_modules[:] = [module for module in registry.built_in_modules if module != EXAMPLE]


def _unblocked(request: pytest.FixtureRequest) -> ExitStack:
    """pytest-django, where it is installed, refuses every connection that it has not opened itself."""
    stack = ExitStack()
    if request.config.pluginmanager.has_plugin("django"):
        stack.enter_context(request.getfixturevalue("django_db_blocker").unblock())
    return stack


@pytest.fixture(scope="session")
def _waypost_scratch(request: pytest.FixtureRequest) -> Iterator[Any]:
    from waypost.testing.scratch import Scratch, empty_database

    with ExitStack() as cleanup:
        with _unblocked(request):
            cleanup.enter_context(empty_database(private=True))
            scratch = Scratch()
        yield scratch


@pytest.fixture
def waypost_db(request: pytest.FixtureRequest, _waypost_scratch: Any) -> Iterator[None]:
    """An empty Waypost database on a private PostgreSQL."""
    from waypost.runs.state import broker

    with _unblocked(request), pytest.MonkeyPatch.context() as patch:
        patch.setattr(broker, "muted", True)
        yield
        _waypost_scratch.reset()


@pytest.fixture
def sandbox(waypost_db: None) -> Iterator[Any]:
    """Runs agents in this process, with a clock to advance and approvals to script."""
    from waypost.testing.sandbox import Sandbox

    with Sandbox() as sandbox:
        yield sandbox
