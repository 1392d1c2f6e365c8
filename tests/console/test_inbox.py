from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.console.desk import TOKEN, add_rule, bill, bills, letter, request_for, titles, words
from tests.support.in_process import make_user
from waypost.approvals import decisions
from waypost.approvals.models import Request


@pytest.fixture
def three(sandbox):
    items = [bill("Small", "9.50"), bill("Müller", "1200", "USD"), bill("Middle", "80")]
    return sandbox.run(bills, {"items": items})


def test_a_row_says_what_is_asked_with_its_amount(as_reviewer, three):
    assert "Pay Müller" in (text := words(as_reviewer.get("/inbox/")))
    assert "1,200.00 USD" in text


def test_a_tool_with_no_sentence_shows_its_arguments_but_not_its_secret(as_reviewer, sandbox):
    sandbox.run(letter)
    answer = as_reviewer.get("/inbox/")
    assert "Call send_letter" in words(answer)
    assert "body: Dear customer" in words(answer)
    assert TOKEN not in answer.text


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("sort=-amount", ["Müller", "Middle", "Small"]),
        ("sort=amount", ["Small", "Middle", "Müller"]),
        ("currency=USD", ["Müller"]),
        ("q=MÜLLER", ["Müller"]),
        ("q=pay+m&sort=amount&currency=EUR", ["Small", "Middle"]),
        ("q=usd", ["Müller"]),
        ("q=%25", []),
        ("agent=other", []),
        ("tool=%00&q=%00", []),
        ("tab=x&sort=x&page=-9", ["Small", "Müller", "Middle"]),
    ],
)
def test_search_filters_and_order_come_from_the_url(as_reviewer, three, query, expected):
    assert titles(as_reviewer.get(f"/inbox/?{query}")) == [f"Pay {payee}" for payee in expected]


def test_a_search_cannot_confirm_a_guess_at_a_secret(as_reviewer, sandbox):
    sandbox.run(letter)
    assert titles(as_reviewer.get("/inbox/?q=send_letter")) == ["Call send_letter"]
    assert titles(as_reviewer.get(f"/inbox/?q={TOKEN[:5]}")) == []


def test_mine_holds_exactly_what_this_reviewer_can_still_approve(as_reviewer, reviewer, sandbox):
    add_rule("two", 100, approvers=2)
    sandbox.run(bills, {"items": [bill("Open", "1"), bill("Voted", "100")]})
    sandbox.run(bills, {"items": [bill("Own", "1")]}, user=reviewer)
    decisions.approve(request_for("Voted"), reviewer)
    Request.objects.filter(id=sandbox.run(letter).approvals[0]["id"]).update(
        requirements=[{"why": "", "rule": "post", "group": "legal", "approvers": 1}]
    )

    assert titles(as_reviewer.get("/inbox/")) == ["Pay Open"]
    everything = as_reviewer.get("/inbox/?tab=all")
    assert [row.title for row in everything.context["rows"] if not row.cannot_approve] == ["Pay Open"]
    assert len(titles(everything)) == 4
    assert "needs 1 more approval" in words(everything)

    Request.objects.filter(tool="send_letter").update(escalated_to=["reviewer"])
    assert titles(as_reviewer.get("/inbox/")) == ["Pay Open", "Call send_letter"]


def test_the_soonest_deadline_comes_first_and_a_late_one_shows_its_escalation(as_reviewer, sandbox):
    add_rule("large", 1000, escalate_to="treasury", hours=1, on_deadline="escalate")
    sandbox.run(bills, {"items": [bill("Calm", "1"), bill("Late", "5000")]})
    assert titles(as_reviewer.get("/inbox/")) == ["Pay Late", "Pay Calm"]
    assert titles(as_reviewer.get("/inbox/?tab=overdue")) == []

    sandbox.advance(timedelta(hours=2))
    overdue = as_reviewer.get("/inbox/?tab=overdue")
    assert titles(overdue) == ["Pay Late"]
    assert "escalated to treasury" in words(overdue)


def test_a_decided_row_says_who_decided_and_what_came_of_it(as_reviewer, three):
    three.approve()
    text = words(as_reviewer.get("/inbox/?tab=decided"))
    assert "approved test-reviewer-1" in text
    assert "Done paid-Small-9.50" in text


def test_a_viewer_sees_all_that_waits_and_nothing_to_tick(client, three):
    client.force_login(make_user("viewer", "viewer"))
    answer = client.get("/inbox/")
    assert len(titles(answer)) == 3
    assert "data-select" not in answer.text


def test_next_follows_the_order_of_the_inbox_and_goes_round(as_reviewer, three):
    def after(payee):
        return as_reviewer.get(f"/approvals/{request_for(payee).id}/?sort=-amount").context["next_id"]

    assert (after("Müller"), after("Small")) == (request_for("Middle").id, request_for("Müller").id)
    three.approve({"id": request_for("Middle").id})
    assert after("Middle") == request_for("Small").id


def test_pages_take_the_same_number_of_queries_however_much_they_show(as_reviewer, reviewer, sandbox):
    def fill(count):
        sandbox.run(bills, {"items": [bill(f"Payee {count} {n}") for n in range(count)]})
        sandbox.run(letter, {"body": "long " * 5000})
        newest = list(Request.objects.filter(status="pending", tool="settle_bill").order_by("-created_at")[:count])
        for request in newest[: count // 2]:
            decisions.approve(request, reviewer)
        sandbox.settle()
        selection = "/approvals/selection/?" + "&".join(f"id={one.id}" for one in newest)
        pages = ["/inbox/", "/inbox/?tab=decided", selection, f"{selection}&verdict=approve"]
        return [queries(path) for path in (*pages, f"/approvals/{newest[0].id}/", f"/approvals/{newest[-1].id}/")]

    def queries(path):
        with CaptureQueriesContext(connection) as made:
            assert as_reviewer.get(path).status_code == 200
        return len(made)

    assert fill(4) == fill(40)


def test_a_long_inbox_is_paged_and_keeps_its_filters(as_reviewer, sandbox):
    sandbox.run(bills, {"items": [bill(f"Payee {n}", str(n)) for n in range(53)]})
    assert 'href="?sort=amount&amp;page=2"' in as_reviewer.get("/inbox/?sort=amount").text
    assert titles(as_reviewer.get("/inbox/?sort=amount&page=2")) == ["Pay Payee 50", "Pay Payee 51", "Pay Payee 52"]


def test_counts_stop_at_a_cap_and_every_page_can_still_be_reached(as_reviewer, sandbox, monkeypatch):
    monkeypatch.setattr("waypost.console.counting.COUNT_CAP", 3)
    monkeypatch.setattr("waypost.console.review.inbox.PAGE_SIZE", 2)
    sandbox.run(bills, {"items": [bill(f"Payee {n}", str(n)) for n in range(6)]})
    first, last = (as_reviewer.get(f"/inbox/?sort=amount&page={number}") for number in (1, 999))
    assert ">3+<" in first.text and "1–2 of 3 or more" in first.text and ">Last<" not in first.text
    assert titles(last) == ["Pay Payee 4", "Pay Payee 5"] and "5–6 of 6<" in last.text
