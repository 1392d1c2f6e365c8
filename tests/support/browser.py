"""A real browser. Use `page` with pytest-django's `live_server`."""

import pytest
from django.db import connections

from tests.support import programs
from tests.support.find_browser import find_browser

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# No page lasts long enough to repay the optimising compilers.
FLAGS += ["--js-flags=--max-opt=1 --single-threaded-gc"]


@pytest.fixture
def browser(transactional_db, monkeypatch):
    """One per test: Playwright keeps an event loop running, and Django must not meet it in a later test."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    if (executable := find_browser()) is None:
        programs.missing("No Chrome or Chromium was found. Run scripts/test, or set WAYPOST_TEST_BROWSER.")
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        yield chromium
        chromium.close()
        connections.close_all()  # Django opens separate connections while a loop runs.


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.set_default_timeout(60_000)
    return page
