"""The operator's and the admin's main paths in a real browser."""

from playwright.sync_api import expect

from tests.effects.test_reliance import Shop
from tests.support.console import sign_in
from tests.support.in_process import make_user
from waypost.runs.models import RetryPolicy
from waypost.tools.effects import holding


def test_an_operator_clears_a_bad_day_without_javascript(browser, live_server, troubles, sandbox):
    unknown, exhausted = troubles.unknown(), [troubles.exhausted(), troubles.exhausted()]
    troubles.world.up = True
    make_user("operator", "operator")
    page = browser.new_page(java_script_enabled=False)
    sign_in(page, live_server.url, "operator")

    page.get_by_role("link", name="Resolve…").first.click()
    page.get_by_label("It happened, so go on").check()
    page.get_by_label("If it happened, its result").fill("ch_77")
    page.get_by_label("Reason").fill("It is on the statement")
    page.get_by_role("button", name="Record and go on").click()
    expect(page.get_by_text("Resolved 1 effect.")).to_be_visible()

    page.get_by_label("Main").get_by_role("link", name="Runs").click()
    for run in exhausted:
        page.get_by_label(f"Select syncing {run.id[:8]}").check()
    page.get_by_role("button", name="Resume…").click()
    page.get_by_label("Reason").fill("The supplier is back")
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_text("Resumed 2 runs.")).to_be_visible()

    sandbox.settle()
    assert [run.result for run in (unknown, *exhausted)] == ["ch_77", "prices", "prices"]


def test_an_operator_is_told_who_relies_on_an_action_before_it_is_undone(page, live_server, sandbox):
    shop = Shop()
    first, second = sandbox.run(shop.order), sandbox.run(shop.order)
    make_user("operator", "operator")
    sign_in(page, live_server.url, "operator")

    page.goto(f"{live_server.url}/runs/{first.id}/")
    page.get_by_role("link", name="Cancel and undo…").click()
    expect(page.get_by_label("Other runs rely on")).to_contain_text(f"order {second.id[:8]} (waiting)")
    page.get_by_label("Reason").fill("Paid by mistake")
    page.get_by_role("button", name="Cancel and undo").click()
    expect(page.get_by_role("link", name="Cancel…")).to_be_visible()
    page.get_by_role("link", name="Accept and resume…").click()
    page.get_by_label("Reason").fill("The other order is void too")
    page.get_by_role("button", name="Accept and resume").click()
    expect(page.get_by_text("Accepted the changes of 1 run.")).to_be_visible()

    sandbox.settle()
    page.goto(f"{live_server.url}/runs/{second.id}/")
    expect(page.get_by_role("link", name="Accept and resume…")).to_be_visible()
    assert shop.world == ["bill", "reversal"]


def test_an_admin_changes_a_policy_raises_a_cap_and_watches_the_run_finish(page, live_server, troubles, sandbox):
    RetryPolicy.objects.get_or_create(name="default")
    run = troubles.over_budget()
    make_user("admin", "admin")
    sign_in(page, live_server.url, "admin")

    page.get_by_role("link", name="Admin", exact=True).click()
    page.get_by_role("link", name="Retry policies").first.click()
    page.get_by_role("link", name="default").click()
    page.get_by_label("Max attempts").fill("6")
    page.get_by_label("First delay").fill("1 min")
    page.get_by_label("Max delay").fill("1 h")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("6 tries over 31 minutes, then a person")).to_be_visible()

    page.goto(f"{live_server.url}/runs/{run.id}/")
    page.get_by_role("link", name="Raise the cap…").click()
    page.get_by_label("New limit").fill("10")
    page.get_by_label("Reason").fill("Month end")
    page.get_by_role("button", name="Raise and continue").click()
    expect(page.get_by_text("Raised the cap for 1 run.")).to_be_visible()

    holding.hold(actor="another admin", reason="Bank migration")
    sandbox.settle()
    expect(page.locator("#explanation")).to_have_text("It finished.")
    expect(page.locator("#hold")).to_contain_text("Bank migration")


def test_an_operator_resumes_a_run_by_keyboard_alone(page, live_server, troubles):
    older, newer = troubles.exhausted(), troubles.exhausted()
    make_user("operator", "operator")
    sign_in(page, live_server.url, "operator")
    page.goto(f"{live_server.url}/runs/")
    with page.expect_navigation():
        for key in ("j", "j", "x", "a", "Enter"):
            page.keyboard.press(key)
    expect(page.get_by_label("Reason")).to_be_focused()
    page.keyboard.type("The supplier is back")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("Resumed 1 run.")).to_be_visible()
    assert (older.status, newer.status) == ("queued", "blocked")
