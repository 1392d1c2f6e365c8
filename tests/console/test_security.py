import secrets
import subprocess
from datetime import timedelta

import pytest
from axes.models import AccessAttempt
from django.core.management import call_command
from django.db.models import F

from tests.support.console import PASSWORD
from tests.support.in_process import make_user
from tests.support.launch import WAYPOST
from tests.support.sandbox import clean_environment
from waypost.config import security

HTTPS = {"X-Forwarded-Proto": "https"}


@pytest.fixture
def production(settings):
    settings.WAYPOST_PRODUCTION = True
    for name, value in security.PRODUCTION.items():
        setattr(settings, name, value)


@pytest.fixture
def try_password(client, db):
    make_user("admin", "admin")

    def attempt(password, path="/login/", **options):
        return client.post(path, {"username": "admin", "password": password}, **options).status_code

    return attempt


def test_the_admin_has_no_sign_in_of_its_own_to_get_round_the_throttle(client, try_password):
    assert client.get("/admin/").url == "/login/?next=/admin/"
    assert try_password(PASSWORD, "/admin/login/") == 404


def test_five_wrong_passwords_lock_a_name_for_a_quarter_of_an_hour(try_password):
    assert [try_password("wrong") for _ in range(5)] == [200, 200, 200, 200, 429]
    assert try_password(PASSWORD) == 429
    for attempt in AccessAttempt.objects.all():
        AccessAttempt.objects.filter(id=attempt.id).update(attempt_time=F("attempt_time") - timedelta(minutes=16))
    assert try_password(PASSWORD) == 302


def test_a_lock_ignores_a_claimed_address_and_can_be_lifted(try_password):
    for number in range(5):
        try_password("wrong", headers={"X-Forwarded-For": f"192.0.2.{number}"})
    assert try_password(PASSWORD) == 429
    call_command("axes_reset_username", "admin")
    assert try_password(PASSWORD) == 302


def test_behind_a_proxy_a_lock_holds_only_the_address_that_the_proxy_saw(production, try_password):
    for number in range(5):
        try_password("wrong", headers=HTTPS | {"X-Forwarded-For": f"192.0.2.{number}, 198.51.100.7"})
    assert try_password(PASSWORD, headers=HTTPS | {"X-Forwarded-For": "198.51.100.7"}) == 429
    assert try_password(PASSWORD, headers=HTTPS | {"X-Forwarded-For": "198.51.100.8"}) == 302


def test_in_production_only_the_health_check_answers_plain_http(production, client, db):
    assert client.get("/healthz", headers={"Host": "10.0.0.5"}).status_code == 200
    assert client.get("/login/").url == "https://testserver/login/"
    secure = client.get("/login/", headers=HTTPS)
    assert "max-age=31536000" in secure.headers["Strict-Transport-Security"]
    assert secure.cookies["csrftoken"]["secure"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "code", "told"),
    [({}, 0, "no issues (0 silenced)"), ({"WAYPOST_DEBUG": "true"}, 2, "WAYPOST_PRODUCTION refuses it")],
)
def test_the_deployment_check_is_clean_in_production(tmp_path, extra, code, told):
    env = clean_environment() | {"WAYPOST_PRODUCTION": "true", "SECRET_KEY": secrets.token_urlsafe(50)} | extra
    command = [*WAYPOST, "check", "--deploy", "--fail-level=WARNING"]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
    assert (result.returncode, told in result.stdout + result.stderr) == (code, True), result.stderr
