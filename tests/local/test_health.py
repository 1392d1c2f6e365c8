import pytest
from django.contrib.auth.models import User


@pytest.mark.django_db
def test_healthz_answers_a_stranger_under_any_host_name(client):
    response = client.get("/healthz", headers={"Host": "probe.invalid"})
    assert (response.status_code, response.content) == (200, b"ok\n")


def test_a_browser_reaches_healthz_and_the_orm_works_beside_it(page, live_server):
    page.goto(f"{live_server.url}/healthz")
    assert page.inner_text("body").strip() == "ok"
    assert User.objects.count() == 0


@pytest.mark.django_db
def test_search_ignores_the_case_of_non_ascii_letters():
    User.objects.create(username="PRÜFER")
    assert User.objects.filter(username__icontains="prüf").exists()
