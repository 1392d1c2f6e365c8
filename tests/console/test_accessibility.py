"""axe-core on every page. A template that no checked page renders fails the test, so a new page needs a visit."""

from pathlib import Path

import pytest
from django.test.signals import template_rendered

from tests.support.console import findings, serious_findings, sign_in, watch_for_errors
from waypost.console import repeats
from waypost.console.ops import stuck
from waypost.runs.models import Blob


@pytest.fixture
def unrendered():
    """The names of the console's templates, each until it is first rendered."""
    root = Path(__file__).parents[2] / "templates"
    names = {str(path.relative_to(root)) for path in root.rglob("*.html")}

    def strike(template, **others):
        names.discard(template.name)

    template_rendered.connect(strike)
    yield names
    template_rendered.disconnect(strike)


@pytest.mark.timeout(900)
def test_every_page_is_accessible_in_light_and_dark_and_fits_a_phone(page, live_server, tour, unrendered, monkeypatch):
    errors, found = watch_for_errors(page), []
    # A hidden tab is not refreshed, so nothing is replaced while axe-core reads it.
    page.add_init_script('Object.defineProperty(document, "hidden", {value: true})')

    def visit(path, status=200):
        assert page.goto(live_server.url + path).status == status, path
        found.extend(findings(page))

    def press(name, **fields):
        for label, value in fields.items():
            page.get_by_label(label).fill(value)
        with page.expect_navigation():
            page.get_by_role("button", name=name).click()

    visit("/login/")
    for _ in range(5):
        press("Sign in", Username="somebody", Password="wrong")
    found += findings(page)
    sign_in(page, live_server.url, "admin")
    for path in tour.pages:
        visit(path)

    page.goto(live_server.url + tour.edit)
    for amount in ("wrong", "7"):
        press("Review the change", amount=amount)
        found += findings(page)
    page.context.clear_cookies(name="csrftoken")
    press("Approve with this edit")
    found += findings(page)

    page.goto(live_server.url + tour.edit)
    with monkeypatch.context() as patch:
        patch.setattr(repeats, "PATIENCE_SECONDS", 0)
        press("Review the change", amount="7")
    found += findings(page)

    visit("/runs/do/resume/")  # It leads back to the list, with a message.
    visit("/admin/api/token/add/", 403)
    visit("/nowhere/", 404)
    Blob.objects.update(data=b"changed")
    visit(tour.artifact, 410)
    monkeypatch.delattr(stuck, "causes")
    visit("/overview/", 500)
    assert (found, errors, unrendered) == ([], [], set())


def test_the_check_notices_a_field_with_no_label_and_text_that_is_faint_only_on_its_ground(page):
    page.set_content('<html lang="en"><title>Form</title><input><p style="color: #444">Some words</p></html>')
    assert [": label: " in finding for finding in serious_findings(page)] == [True]
    page.evaluate("document.querySelector('input').remove(); document.body.style.background = '#555'")
    for _ in range(2):
        assert [": color-contrast: " in finding for finding in serious_findings(page)] == [True]
