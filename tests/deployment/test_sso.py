from ipaddress import ip_network

import pytest
from django.contrib.auth import get_user
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured

from tests.support.in_process import make_user
from waypost.config import environment

PROXY = "10.1.0.7"


@pytest.fixture
def visit(client, settings, db):
    """Opens the console, and returns the status and who is signed in afterwards."""
    settings.WAYPOST_SSO_HEADER, settings.WAYPOST_SSO_PROXIES = "X-Forwarded-User", [ip_network("10.1.0.0/24")]
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "waypost.config.sso.trust_proxy_header"]
    settings.AUTHENTICATION_BACKENDS = [*settings.AUTHENTICATION_BACKENDS, "waypost.config.sso.ProxyBackend"]
    make_user("reviewer", "reviewer")
    make_user("admin", "admin")

    def visit(name, peer=PROXY, path="/", **headers):
        headers |= {"X-Forwarded-User": name} if name else {}
        return client.get(path, headers=headers, REMOTE_ADDR=peer).status_code, get_user(client).get_username()

    return visit


def test_the_header_means_nothing_by_default(client, db):
    make_user("admin", "admin")
    assert client.get("/", headers={"X-Forwarded-User": "admin", "Remote-User": "admin"}).url.startswith("/login/")


def test_the_session_follows_the_proxy(visit):
    assert [visit(name)[1] for name in ("reviewer", "admin", None)] == ["reviewer", "admin", ""]
    assert visit("admin", peer=f"::ffff:{PROXY}")[1] == "admin"


def test_the_header_counts_only_from_a_proxy(visit):
    assert visit("admin", peer="10.2.0.7", **{"X-Forwarded-For": PROXY})[1] == ""
    assert visit("admin", peer="")[1] == ""
    visit("admin")
    assert visit("admin", peer="10.2.0.7")[1] == ""


def test_a_password_still_works_where_the_proxy_names_nobody(visit, client):
    client.post("/login/", {"username": "admin", "password": "correct-horse-battery"})
    assert visit(None)[1] == "admin"


def test_a_newcomer_gets_an_account_with_no_role_and_no_password(visit):
    assert visit("neu.jörg@example.com".encode().decode("latin-1")) == (403, "neu.jörg@example.com")
    assert not User.objects.get(username__startswith="neu").has_usable_password()


@pytest.mark.parametrize("name", ["admin,reviewer", "a" * 151, "admin\x00", "\xff", "gone"])
def test_a_doubled_header_a_bad_name_and_a_deactivated_user_are_refused(visit, name):
    User.objects.create(username="gone", is_active=False)
    assert (visit(name), User.objects.count()) == ((403, ""), 3)


def test_a_namesake_gets_neither_a_new_account_nor_the_old_one_and_an_older_pair_still_signs_in(visit, client):
    assert (visit("Admin"), User.objects.count()) == ((403, ""), 2)
    assert "the proxy must send admin" in client.get("/", headers={"X-Forwarded-User": "ADMIN"}, REMOTE_ADDR=PROXY).text
    make_user("Admin", "viewer")
    assert [visit(name)[1] for name in ("Admin", "admin")] == ["Admin", "admin"]


def test_the_api_still_needs_a_token(visit):
    assert visit("admin", path="/api/v1/runs") == visit("admin", path="/metrics") == (401, "")


@pytest.mark.parametrize(
    ("header", "proxies", "cause"),
    [
        ("X-User", "", "needs both"),
        ("", "10.0.0.1", "needs both"),
        ("HTTP_X_USER", "10.0.0.1", "such as X-Forwarded-User"),
        ("X-User", "proxy.example.com", "addresses or networks"),
        ("X-User", "10.0.0.1,0.0.0.0/0", "every address"),
    ],
)
def test_an_unsafe_set_up_is_refused(monkeypatch, header, proxies, cause):
    monkeypatch.setenv("WAYPOST_SSO_HEADER", header)
    monkeypatch.setenv("WAYPOST_SSO_PROXIES", proxies)
    with pytest.raises(ImproperlyConfigured, match=cause):
        environment.single_sign_on()
