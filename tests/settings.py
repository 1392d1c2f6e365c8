"""The real settings, pointed at this process's throw-away servers and blind to the developer's own."""

import gc

import pytest

gc.set_threshold(50_000)  # Imports make a million objects and no garbage.
pytest.register_assert_rewrite("tests.support")  # Here, because settings load before conftest.py.

from tests.support.sandbox import isolate_environment  # noqa: E402

isolate_environment()

from waypost.config.settings import *  # noqa: E402, F403

SECRET_KEY = "only-for-tests"
# The first hashes quickly; the second reads the passwords that real commands set.
PASSWORD_HASHERS = [
    "django.contrib.auth.hashers.MD5PasswordHasher",
    "django.contrib.auth.hashers.PBKDF2PasswordHasher",
]
STATIC_URL = "/static/"  # The live server wants one.
