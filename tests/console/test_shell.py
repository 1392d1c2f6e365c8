from tests.support.in_process import make_user


def test_an_expired_login_sends_htmx_to_the_sign_in_page(client, db):
    answer = client.get("/", headers={"HX-Request": "true", "HX-Current-URL": "http://testserver/inbox/?tab=all"})
    assert answer.headers["HX-Redirect"] == "/login/?next=/inbox/%3Ftab%3Dall"
    assert answer.content == b""


def test_somebody_with_no_role_is_told_so(client, db):
    client.force_login(make_user("newcomer"))
    answer = client.get("/")
    assert answer.status_code == 403
    assert "This needs a role" in answer.text


def test_the_sign_in_page_allows_nothing_inline(client, db):
    policy = client.get("/login/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
