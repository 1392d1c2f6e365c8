"""examples/support_chat, started as its page in the manual says, with no model."""

import re
import sys
from pathlib import Path

import pytest
from django.db import connection
from playwright.sync_api import expect

from tests.support.console import findings, sign_in, watch_for_errors
from tests.support.launch import Launch, alive
from tests.support.sandbox import clean_environment, shared_servers
from waypost.runs.database import sql
from waypost.runs.models import Run
from waypost.tools.models import LanguageModel

MANAGE = Path(__file__).parents[2] / "examples" / "support_chat" / "manage.py"
PATIENCE = 120_000
ASKED = "I have asked a colleague to approve the refund, and will tell you here."
NOTE_DRAFTS = """
window.drafts = [];
new MutationObserver(changes => drafts.push(...changes.flatMap(one => [...one.addedNodes].map(node => node.data))))
    .observe(document.getElementById("draft"), {childList: true})
"""


@pytest.fixture
def shops(browser, tmp_path):
    database = shared_servers().home.database_url(connection.settings_dict["NAME"])
    env = clean_environment() | {"CHAT_DATABASE_URL": database, "WAYPOST_LEASE_SECONDS": "60"}
    launch = Launch([sys.executable, MANAGE, "serve", "--port=0"], tmp_path, env, tmp_path / "serve.log")
    yield launch
    launch.process.terminate()
    launch.process.wait(90)
    print(launch.output)
    sql.rows("DROP TABLE IF EXISTS support_line, support_order")
    sql.rows("DELETE FROM django_migrations WHERE app = 'support'")


def say(page, *texts):
    for text in texts:
        page.get_by_label("Message").fill(text)
        page.get_by_label("Message").press("Enter")


def expect_replies(page, *parts):
    replies = [re.compile(re.escape(part)) for part in parts]
    expect(page.locator("#lines .reply")).to_have_text(replies, timeout=PATIENCE)


def inbox_of(visitor, shops, name):
    """In the same browser, as somebody who tries the example would."""
    page = visitor.new_page()
    sign_in(page, f"{shops.url}/agents", name, re.search(r"Password: (\w+)", shops.output)[1])
    page.goto(f"{shops.url}/agents/inbox/")
    return page


def test_two_shops_answer_one_visitor_while_their_refunds_wait_for_their_own_reviewers(shops, browser):
    visitor = browser.new_context()
    tea, tools = visitor.new_page(), visitor.new_page()
    errors = watch_for_errors(tea)
    for page, name in ((tea, "Example Tea House"), (tools, "Sample Tool Shed")):
        page.goto(shops.ready().url)
        page.get_by_role("link", name=name).click()
        page.wait_for_url("**/shops/*/")
    tea.evaluate(NOTE_DRAFTS)

    say(tea, "My teapot is broken.", "<b>What</b> else did I order?")
    say(tools, "I want my money back.")
    expect_replies(tea, ASKED, "Sencha")
    expect_replies(tools, ASKED)
    expect(tea.locator(".own")).to_have_text(
        ["My teapot is broken.", "<b>What</b> else did I order?"], timeout=PATIENCE
    )

    reviewer = inbox_of(visitor, shops, "tea-reviewer")
    expect(reviewer.locator("a[data-row]")).to_have_text([re.compile("Refund Cast-iron teapot")], timeout=PATIENCE)
    reviewer.locator("a[data-row]").click()
    reviewer.get_by_role("button", name="Approve", exact=True).click()
    expect_replies(tea, ASKED, "Sencha", "Good news")
    assert any(draft.startswith("Good") for draft in tea.evaluate("drafts"))
    assert sql.rows("SELECT item FROM support_order WHERE status = 'refunded'") == [("Cast-iron teapot",)]

    reviewer.get_by_role("button", name="Sign out").click()
    reviewer.wait_for_url(lambda address: "/login/" in address)
    say(tea, "Thanks.")
    expect_replies(tea, ASKED, "Sencha", "Good news", "refunded")
    tea.reload()
    expect_replies(tea, ASKED, "Sencha", "Good news", "refunded")
    expect(tea.locator("#draft")).to_be_hidden(timeout=PATIENCE)
    expect_replies(tools, ASKED)
    runs = {run.tenant: run for run in Run.objects.all()}
    assert (runs["tea"].key, runs["tools"].reason, Run.objects.count()) == (runs["tools"].key, "approval", 2)
    streams = [f"{shops.url}/shops/tea/live/{runs[shop].id}" for shop in ("tea", "tools")]
    stranger = browser.new_context()
    stranger.request.get(f"{shops.url}/shops/tea/")
    assert [one.request.get(url).status for one in (visitor, stranger) for url in streams] == [200, 404, 404, 404]
    assert findings(tea) == errors == []

    started = shops.descendants()
    assert shops.stop() == 0 and not any(map(alive, started)) and not LanguageModel.objects.exists()
