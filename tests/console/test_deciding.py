import re
from datetime import timedelta

import pytest

from tests.console.desk import TOKEN, add_rule, bill, bills, filled, letter, negotiation, request_for, words
from tests.support.in_process import make_user
from waypost import Artifact, agent, spawn, tool
from waypost.approvals import decisions
from waypost.approvals.models import Decision, Request
from waypost.runs.control import operating
from waypost.runs.database import clock
from waypost.runs.models import Run, Worker
from waypost.tools.effects import holding


@pytest.fixture
def run(sandbox):
    return sandbox.run(bills, {"items": [bill()]})


def address(request=None):
    return f"/approvals/{(request or Request.objects.get(status='pending')).id}/"


def pretend_a_worker_serves(*agents):
    now = clock.now()
    times = {"started_at": now, "heartbeat_at": now, "expires_at": now + timedelta(hours=1)}
    Worker.objects.create(host="test", pid=1, concurrency=1, serves=list(agents), **times)


def test_the_page_shows_the_action_its_evidence_why_and_what_the_run_has_done(as_reviewer, sandbox):
    add_rule("large", 110)
    sandbox.run(bills, {"items": [bill("First", "5"), bill()]}).approve()
    text = words(as_reviewer.get(address()))
    assert "payee Example Ltd amount 120.00" in text
    assert "Payee Example Ltd Example Ltd Amount differs 120.00 100.00" in text
    assert "Rule large: bill.amount is at least 110." in text
    assert "Already sent 1 action settle_bill paid-First-5" in text
    assert "Budget Policy default" in text


@pytest.mark.slow
def test_an_approval_is_followed_from_no_worker_through_a_hold_to_done(as_reviewer, run, sandbox):
    page = address()
    assert "No worker can act on it" in words(as_reviewer.post(f"{page}approve/", {"note": "Fine"}, follow=True))
    pretend_a_worker_serves("bills@2")
    assert "No live worker serves version 1 of bills" in words(as_reviewer.get(page))

    pretend_a_worker_serves("bills@1")
    holding.hold(actor="admin", reason="bank trouble")
    sandbox.settle()
    assert "Approved, not yet sent" in (text := words(as_reviewer.get(page)))
    assert "bank trouble" in text

    holding.release(actor="admin")
    sandbox.settle()
    assert "Reference: paid-Example Ltd-120.00" in words(as_reviewer.get(page))
    assert Decision.objects.get().reason == "Fine"


def test_an_approval_whose_run_is_cancelled_was_never_sent(as_reviewer, run, sandbox):
    as_reviewer.post(f"{(page := address())}approve/")
    operating.cancel(Run.objects.get())
    sandbox.settle()
    assert "Never sent" in words(as_reviewer.get(page))


def test_an_unknown_outcome_is_not_called_done(as_reviewer, sandbox):
    @tool(approval=True)
    def wire() -> str:
        raise ConnectionError("hung up")

    @agent
    def wiring() -> str:
        return wire()

    waiting, page = sandbox.run(wiring), address()
    waiting.approve()
    assert "Sent, with an unknown outcome" in words(as_reviewer.get(page))


def test_a_rejection_needs_a_reason_and_the_agent_is_told_it(as_reviewer, run, sandbox):
    refused = as_reviewer.post(f"{address()}reject/", {"reason": "  "})
    assert (refused.status_code, "A rejection needs a reason" in words(refused)) == (400, True)
    as_reviewer.post(f"{address()}reject/", {"reason": "Not ours"})
    sandbox.settle()
    assert run.result == ["reviewer: Not ours"]


def test_a_late_decision_is_refused(as_reviewer, run):
    clock.offset += timedelta(days=8)
    answer = as_reviewer.post(f"{address()}approve/")
    assert (answer.status_code, "expired at" in words(answer), Decision.objects.count()) == (409, True, 0)


def test_whoever_submitted_the_run_can_reject_but_not_approve(as_reviewer, reviewer, sandbox):
    sandbox.run(bills, {"items": [bill()]}, user=reviewer)
    page = as_reviewer.get(address())
    assert ("/approve/" in page.text, "/edit/" in page.text, "/reject/" in page.text) == (False, False, True)
    assert "somebody else must approve it" in words(page)
    assert as_reviewer.post(f"{address()}approve/").status_code == 400


def test_the_first_of_two_approvers_is_told_that_it_needs_another(as_reviewer, sandbox):
    add_rule("two", 1, approvers=2)
    sandbox.run(bills, {"items": [bill()]})
    text = words(as_reviewer.post(f"{address()}approve/", follow=True))
    assert "1 of 2 approvals" in text
    assert "It needs somebody else too" in text


def test_text_stays_text_and_hidden_characters_are_shown(as_reviewer, sandbox):
    sandbox.run(bills, {"items": [bill('<img src=x>"\u202e\u200b\x00\ud800')]})
    request = Request.objects.get()
    selection = f"/approvals/selection/?verdict=approve&id={request.id}"
    for path in ("/inbox/", address(), f"{address()}edit/", selection):
        html = as_reviewer.get(path).text
        assert "<img src=x" not in html
        assert not {"\u202e", "\u200b", "\x00"} & set(html)
        assert "U+202E" in html


@pytest.mark.slow
def test_an_edit_shows_its_difference_first_and_then_on_the_new_request(as_reviewer, run, sandbox):
    edit = f"{address()}edit/"
    data = filled(as_reviewer.get(edit).context["form"], amount="99.50", urgent="true", due="2030-01-31")
    difference = "bill.amount 120.00 99.50 bill.urgent false true bill.due none 2030-01-31"
    assert difference in words(as_reviewer.post(edit, data))
    assert Request.objects.get().status == "pending"

    new = as_reviewer.post(edit, data | {"step": "confirm"}, follow=True)
    assert f"What reviewer changed The earlier request Argument Before After {difference}" in words(new)
    sandbox.settle()
    assert run.result == ["paid-Example Ltd-99.50"]
    assert as_reviewer.post(edit, data | {"step": "confirm"}).status_code == 409


def test_an_edit_across_a_threshold_names_that_rule_and_waits_for_its_approvers(as_reviewer, sandbox):
    add_rule("large", 1000, "treasury")
    run, edit = sandbox.run(bills, {"items": [bill()]}), f"{address()}edit/"
    data = filled(as_reviewer.get(edit).context["form"], amount="5000")
    assert "Needs 1 approval from the group treasury" in words(as_reviewer.post(edit, data))
    as_reviewer.post(edit, data | {"step": "confirm"})
    sandbox.settle()
    assert (run.reason, run.effects) == ("approval", [])


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"amount": "1,200"}, "no thousands separator"),
        ({"amount": "NaN"}, "Enter a number"),
        ({"amount": ""}, "This needs a value"),
        ({"currency": '"GBP"'}, "Choose one of the options"),
        ({"due": "soon"}, "Enter a date"),
        ({}, "Nothing is changed"),
    ],
)
def test_a_bad_edit_names_its_fault_and_keeps_what_was_typed(as_reviewer, run, change, told):
    edit = f"{address()}edit/"
    data = filled(as_reviewer.get(edit).context["form"], **change)
    answer = as_reviewer.post(edit, data | {"step": "confirm"})
    assert (answer.status_code, told in words(answer)) == (400, True)
    assert filled(answer.context["form"]) == data
    assert Request.objects.get().status == "pending"


def test_a_secret_never_reaches_the_browser_and_survives_an_edit(as_reviewer, sandbox):
    run, page = sandbox.run(letter, {"body": "Dear customer,\n\nthank you. "}), address()
    form = as_reviewer.get(f"{page}edit/")
    data = filled(form.context["form"], to="c@example.com\r\n")
    data = {name: value.replace("\n\n", "\r\n\r\n") for name, value in data.items()}
    preview = as_reviewer.post(f"{page}edit/", data)
    assert [change.place for change in preview.context["changes"]] == ["to"]

    done = as_reviewer.post(f"{page}edit/", data | {"step": "confirm"}, follow=True)
    assert not any(TOKEN in answer.text for answer in (as_reviewer.get(page), form, preview, done))
    sandbox.settle()
    assert run.result == "letter-1-True"


def test_a_question_is_answered_in_a_form_from_its_schema(as_reviewer, sandbox):
    run, page = sandbox.run(negotiation), address()
    form = as_reviewer.get(page).context["form"]
    wrong = as_reviewer.post(f"{page}answer/", filled(form, days="2.5", method='"card"'))
    assert {field.label: field.errors[0] for field in wrong.context["form"] if field.errors} == {
        "days": "Enter a whole number, with no separators.",
        "notify": "This needs a value.",
    }
    as_reviewer.post(f"{page}answer/", filled(form, days="30", method='"card"', notify="false"))
    sandbox.settle()
    assert vars(run.result) == {"days": 30, "method": "card", "notify": False, "remark": None}
    assert "The agent has the answer" in words(as_reviewer.get(page))


def test_a_selection_shows_totals_per_currency_and_decides_only_what_was_picked(as_reviewer, sandbox):
    items = [bill("A", "0.10"), bill("B", "0.20"), bill("C", "1000", "USD"), bill("D", "-5", "USD"), bill("Unpicked")]
    sandbox.run(bills, {"items": items})
    question = sandbox.run(negotiation).approvals[0]["id"]
    ids = [request_for(payee).id for payee in "ABCD"]
    text = words(as_reviewer.get("/approvals/selection/", {"id": [*ids, question], "verdict": "approve"}))
    assert "2 requests 0.30 EUR 2 requests 995.00 USD after credits of -5.00" in text
    assert "needs its own answer" in text

    decisions.reject(request_for("B"), make_user("other", "reviewer"), "Twice")
    text = words(as_reviewer.post("/approvals/selection/decide/", {"id": ids, "verdict": "approve"}, follow=True))
    assert "Approved 3 of 4." in text
    assert "already rejected by other: Twice" in text
    statuses = [request_for(payee).status for payee in (*"ABCD", "Unpicked")]
    assert statuses == ["approved", "rejected", "approved", "approved", "pending"]


@pytest.mark.parametrize(
    ("data", "told"),
    [
        ({"id": []}, "Tick between 1 and 50"),
        ({"id": "all"}, "not the id of a request"),
        ({"id": "0" * 32}, "no longer exists"),
        ({"verdict": "maybe"}, "Choose whether"),
        ({"verdict": "reject"}, "needs a reason"),
    ],
)
def test_a_bad_selection_decides_nothing(as_reviewer, run, data, told):
    data = {"id": Request.objects.get().id, "verdict": "approve"} | data
    assert told in words(as_reviewer.post("/approvals/selection/decide/", data, follow=True))
    assert not Decision.objects.exists()


@pytest.mark.slow
def test_a_selection_tells_what_needs_another_approver_and_leads_back_to_its_filters(sandbox, as_reviewer):
    add_rule("any", 0)
    add_rule("large", 1000, approvers=2)
    run = sandbox.run(bills, {"items": [bill("Large", "5000"), bill("Small")]})
    assert "It waits for 2 reviewers to" in words(as_reviewer.get(f"/runs/{run.id}/"))
    assert 'name="view" value="q=Pay&amp;sort=-amount"' in as_reviewer.get("/inbox/?q=Pay&sort=-amount").text
    chosen = {"id": [one["id"] for one in run.approvals], "verdict": "approve", "view": "q=Pay&sort=-amount"}
    assert 'name="view" value="q=Pay&amp;sort=-amount"' in as_reviewer.get("/approvals/selection/", chosen).text
    result = as_reviewer.post("/approvals/selection/decide/", chosen, follow=True)
    assert "Approved 2 of 2. 1 of them must also be approved by somebody else." in words(result)
    assert words(result).count("It still waits for a decision.") == 1
    assert 'href="/inbox/?q=Pay&amp;sort=-amount"' in result.text


def test_a_reviewer_can_download_the_files_of_a_call_but_not_a_secret_one(sandbox, as_reviewer):
    @tool(approval=True, secret=["key"])
    def file_away(files: list[Artifact], key: Artifact): ...

    @agent
    def clerk(files: list[Artifact]):
        file_away(files, Artifact.create("secret", name="key.pem"))

    @agent
    def office(given: Artifact):
        spawn(clerk, {"files": [given, Artifact.create("made", name="made.txt")]}).result()

    run = sandbox.run(office, {"given": Artifact.create("given", name="given.txt")})
    page = as_reviewer.get(f"/approvals/{run.approvals[0]['id']}/").text
    links = re.findall(r'href="([^"]+)" download', page)
    assert [as_reviewer.get(link).getvalue() for link in links] == [b"given", b"made"] and "key.pem" not in page
