from ipaddress import ip_network

import pytest
from django.contrib.auth.models import User

from tests.support.console import PASSWORD
from tests.support.troubles import signed_in, text
from waypost.runs.models import Event

NEW = "a longer phrase of mine"


def change(client, old=PASSWORD, new=NEW, again=None, **options):
    fields = {"old_password": old, "new_password1": new, "new_password2": again or new}
    return client.post("/password/", fields, follow=True, **options)


def is_unchanged():
    return User.objects.get(username="reviewer").check_password(PASSWORD)


def test_a_new_password_keeps_this_session_ends_the_others_and_is_audited(as_reviewer, reviewer):
    elsewhere = signed_in("reviewer")
    assert 'href="/password/"' in as_reviewer.get("/inbox/").text
    assert "Your password is changed" in text(change(as_reviewer))
    assert User.objects.get().check_password(NEW)
    assert [one.get("/inbox/").status_code for one in (as_reviewer, elsewhere)] == [200, 302]
    assert Event.objects.values_list("kind", "actor", "data").get() == ("user.password_changed", "reviewer", {})
    assert "Changed their own password" in text(signed_in("admin").get(f"/admin/auth/user/{reviewer.pk}/change/"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"old": "a guess"}, "not your present password"),
        ({"new": "k9#x"}, "too short"),
        ({"new": "password1"}, "too common"),
        ({"again": "another phrase"}, "didn’t match"),
    ],
)
def test_a_bad_change_is_refused_with_its_cause(as_reviewer, fields, cause):
    assert cause in text(change(as_reviewer, **fields))
    assert is_unchanged()


def test_guesses_at_the_present_password_are_throttled_as_signing_in_is(as_reviewer):
    assert [change(as_reviewer, old="a guess").status_code for _ in range(5)] == [400, 400, 400, 400, 429]
    assert change(as_reviewer).status_code == 429
    assert is_unchanged()


def test_whoever_the_proxy_signed_in_is_not_offered_a_password(client, reviewer, settings):
    settings.WAYPOST_SSO_HEADER, settings.WAYPOST_SSO_PROXIES = "X-Forwarded-User", [ip_network("127.0.0.1/32")]
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "waypost.config.sso.trust_proxy_header"]
    settings.AUTHENTICATION_BACKENDS = [*settings.AUTHENTICATION_BACKENDS, "waypost.config.sso.ProxyBackend"]
    by_proxy = {"headers": {"X-Forwarded-User": "reviewer"}}
    client.get("/", **by_proxy)
    inbox = client.get("/inbox/", **by_proxy)
    assert (inbox.status_code, "/password/" in inbox.text) == (200, False)
    assert "single sign-on" in text(change(client, **by_proxy))
    assert is_unchanged()
