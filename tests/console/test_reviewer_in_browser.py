import re
import urllib.error
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.sessions.models import Session
from django.db import transaction
from django.test import Client
from playwright.sync_api import expect

from tests.console.desk import bill, bills, letter, negotiation, request_for
from tests.support.console import sign_in, watch_for_errors
from tests.support.in_process import make_user, wait_until_blocked
from waypost import submit
from waypost.approvals import decisions
from waypost.approvals.models import Request
from waypost.runs.state import blobs, lifecycle


@pytest.fixture
def inbox(page, live_server, sandbox, reviewer):
    """Signed in, with three requests waiting. The page's timers move only when `refresh` says so."""
    errors = watch_for_errors(page)
    sandbox.run(bills, {"items": [bill("First"), bill("Second"), bill("Third")]})
    page.clock.install(time=0)
    page.clock.pause_at(1)
    sign_in(page, live_server.url, "reviewer")
    page.wait_for_load_state()
    yield page
    assert errors == []


def refresh(page):
    page.evaluate("""() => { window.refreshed = new Promise(
        (done) => document.addEventListener("htmx:afterRequest", () => done(), {once: true})) }""")
    page.clock.run_for(3000)
    page.evaluate("window.refreshed")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_reviewer_approves_one_request_rejects_another_and_sees_the_run_finish(page, live_server, cluster, reviewer):
    errors = watch_for_errors(page)
    cluster.load("tests.console.desk").start_worker()
    sign_in(page, live_server.url, "reviewer")
    expect(page.get_by_text("Nothing waits for a decision")).to_be_visible()
    run = submit(bills, {"items": [bill("First"), bill("Second")]})
    cluster.wait(run, "waiting")

    page.get_by_role("link", name="Pay First").click()
    button(page, "Approve").click()
    expect(page.locator("#standing")).to_contain_text("Reference: paid-First-120.00")
    page.get_by_role("link", name="Next request").click()
    page.get_by_text("Reject…").click()
    page.get_by_label("Reason").fill("We never ordered this")
    button(page, "Reject").click()

    expect(page.locator("#so-far header")).to_contain_text("succeeded")
    assert blobs.readable(cluster.wait(run).result) == ["paid-First-120.00", "reviewer: We never ordered this"]
    assert errors == []


def test_approve_and_reject_sent_together_have_one_winner_and_the_loser_is_told_who(live_server, sandbox):
    run = sandbox.run(bills, {"items": [bill(f"Payee {number}") for number in range(4)]})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def sender(name, verdict):
        client, token = Client(), "t" * 32
        client.force_login(make_user(name, "reviewer"))
        cookies = {"Cookie": f"waypost_session={client.session.session_key}; csrftoken={token}"}
        form = urllib.parse.urlencode({"csrfmiddlewaretoken": token, "reason": "No"}).encode()

        def send(request_id):
            sending = urllib.request.Request(f"{live_server.url}/approvals/{request_id}/{verdict}/", form, cookies)
            try:
                with opener.open(sending, timeout=60) as answer:
                    return answer.status, answer.read().decode()
            except urllib.error.HTTPError as answer:
                return answer.status, answer.read().decode()

        return send

    senders = {"approved": sender("approver", "approve"), "rejected": sender("objector", "reject")}
    with ThreadPoolExecutor(2) as pool:
        for request, order in zip(Request.objects.all(), 2 * [list(senders), list(senders)[::-1]], strict=True):
            with transaction.atomic():  # Both have seen it pending before either can decide.
                lifecycle.lock(request.run_id)
                sent = {}
                for status in order:
                    sent[status] = pool.submit(senders[status], request.id)
                    wait_until_blocked(len(sent))
            answers = {status: answer.result() for status, answer in sent.items()}
            request.refresh_from_db()
            assert answers.pop(request.status)[0] == 200
            ((code, html),) = answers.values()
            assert (code, f"already {request.status} by {request.decisions.get().user}" in html) == (409, True)
    sandbox.settle()
    assert (run.status, len(run.effects)) == ("succeeded", Request.objects.filter(status="approved").count())


def test_every_form_works_without_javascript(browser, live_server, sandbox, reviewer):
    run = sandbox.run(bills, {"items": [bill(payee) for payee in ("First", "Second", "Third", "Fourth")]})
    question, note = sandbox.run(negotiation), sandbox.run(letter, {"body": "\nDear customer,\n\nthanks.\n"})
    page = browser.new_context(java_script_enabled=False).new_page()
    sign_in(page, live_server.url, "reviewer")

    def open_request(words):
        page.goto(f"{live_server.url}/inbox/")
        page.get_by_label("Search").fill(words)
        button(page, "Apply").click()
        page.locator("[data-row]").click()

    open_request("first")
    button(page, "Approve").click()
    open_request("second")
    page.get_by_text("Reject…").click()
    page.get_by_label("Reason").fill("No")
    button(page, "Reject").click()
    open_request("send_letter")
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("to", exact=True).fill("c@example.com")
    button(page, "Review the change").click()
    button(page, "Back to the form").click()
    button(page, "Review the change").click()
    button(page, "Approve with this edit").click()
    open_request("terms")
    page.get_by_label("days").fill("14")
    page.get_by_label("method").select_option("transfer")
    page.get_by_label("notify").select_option("Yes")
    button(page, "Send the answer").click()
    page.goto(f"{live_server.url}/inbox/")
    for payee in ("Third", "Fourth"):
        page.get_by_label(f"Select: Pay {payee}").check()
    button(page, "Approve…").click()
    button(page, "Approve 2 requests").click()
    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

    sandbox.settle()
    assert run.result == ["paid-First-120.00", "reviewer: No", "paid-Third-120.00", "paid-Fourth-120.00"]
    assert (question.result.days, question.result.notify) == (14, True)
    sent = note.effects[0]["arguments"]
    assert (sent["to"], sent["body"]) == (["c@example.com"], "\nDear customer,\n\nthanks.\n")


def test_the_keyboard_alone_decides_and_no_single_key_does(inbox):
    def press(*keys, then_heading=None):
        for key in keys:
            inbox.keyboard.press(key)
        if then_heading:
            expect(inbox.get_by_role("heading", name=then_heading)).to_be_visible()
            inbox.wait_for_load_state()

    press("j", "j", "j", "k", "Enter", then_heading="Pay Second")
    press("a")
    expect(button(inbox, "Approve")).to_be_focused()
    assert request_for("Second").status == "pending"
    press("Enter", then_heading="No worker can act on it")
    press("n", then_heading="Pay Third")
    press("r", "a", "n", "Control+Enter", then_heading="Not carried out")
    assert (request_for("Second").status, request_for("Third").decisions.get().reason) == ("approved", "an")
    press("i", then_heading="Inbox")
    press("j", "x", "a", "Enter", then_heading="Approve 1 request?")


def test_a_refresh_never_moves_the_selection(inbox, sandbox):
    rows = inbox.locator("[data-row]")
    inbox.get_by_label("Select: Pay Second").check()
    inbox.get_by_label("Search").fill("half a wor")
    sandbox.run(bills, {"items": [bill("Newcomer")]})
    refresh(inbox)
    expect(inbox.locator("#tabs")).to_contain_text("Mine 4")
    assert (rows.count(), inbox.get_by_label("Select: Pay Second").is_checked()) == (3, True)

    inbox.get_by_label("Select: Pay Second").uncheck()
    inbox.keyboard.press("j")
    refresh(inbox)
    expect(inbox.get_by_role("link", name="Pay Third")).to_be_focused()
    assert (rows.count(), inbox.locator("#live-state").inner_text()) == (3, "Paused while you work")

    inbox.keyboard.press("Escape")
    refresh(inbox)
    assert (rows.count(), inbox.get_by_label("Search").input_value()) == (4, "half a wor")


def test_a_refresh_keeps_a_form_in_use_and_still_tells_of_a_rival_decision(inbox):
    inbox.get_by_role("link", name="Pay First").click()
    inbox.get_by_text("Reject…").click()
    inbox.get_by_label("Reason").fill("Half a thought")
    inbox.keyboard.press("Escape")
    decisions.approve(request_for("First"), make_user("rival", "reviewer"))
    refresh(inbox)
    expect(inbox.locator("#standing")).to_contain_text("Approved by rival")
    expect(inbox.get_by_label("Reason")).to_have_value("Half a thought")


def test_a_hidden_tab_asks_for_nothing_and_catches_up_when_shown(inbox):
    def set_hidden(hidden):
        inbox.evaluate(
            """(value) => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    inbox.evaluate("window.asked = 0; document.addEventListener('htmx:beforeRequest', () => window.asked++)")
    set_hidden(True)
    inbox.clock.run_for(60_000)
    assert inbox.evaluate("window.asked") == 0
    set_hidden(False)
    assert inbox.evaluate("window.asked") == 1


def test_a_page_says_when_it_is_stale_and_an_expired_login_leads_to_sign_in(inbox):
    inbox.route("**/inbox/", lambda route: route.abort(), times=1)
    refresh(inbox)
    expect(inbox.locator("#live-state")).to_have_text("Not updating")
    assert inbox.locator("[data-row]").count() == 3

    Session.objects.all().delete()
    inbox.clock.run_for(3000)
    expect(inbox).to_have_url(re.compile(r"/login/\?next=/inbox/$"))
    expect(inbox.get_by_role("heading", name="Sign in")).to_be_visible()
