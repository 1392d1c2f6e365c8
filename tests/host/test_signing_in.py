"""Waypost's own sign-in page, in a project that has none and so lacks django-axes."""

from datetime import timedelta

import pytest

from tests.support.console import PASSWORD
from tests.support.in_process import make_user
from waypost.runs.database import clock
from waypost.runs.models import Event


@pytest.fixture
def signs_in(client, db, settings):
    settings.WAYPOST_STANDALONE, settings.AXES_ENABLED = False, False
    make_user("admin", "admin")

    def attempt(name, password, address="192.0.2.1"):
        return client.post("/login/", {"username": name, "password": password}, REMOTE_ADDR=address).status_code == 302

    return attempt


def test_five_wrong_passwords_lock_a_name_at_one_address_for_a_quarter_of_an_hour(signs_in, monkeypatch):
    assert not any(signs_in("admin", "wrong") for _ in range(4))
    assert signs_in("admin", PASSWORD)
    assert not any(signs_in("admin", password) for password in ("wrong", "wrong", PASSWORD))
    assert signs_in("admin", PASSWORD, "192.0.2.2")
    assert not signs_in("nobody", "wrong") and not signs_in("", "")
    assert Event.objects.filter(kind="user.wrong_password").count() == 5
    monkeypatch.setattr(clock, "offset", timedelta(minutes=16))
    assert signs_in("admin", PASSWORD)


def test_a_wrong_present_password_counts_towards_the_lock(signs_in, client):
    assert signs_in("admin", PASSWORD)
    for _ in range(5):
        assert client.post("/password/", {"old_password": "wrong"}, REMOTE_ADDR="192.0.2.1").status_code == 400
    assert not signs_in("admin", PASSWORD)
