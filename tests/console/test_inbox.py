import re
from datetime import timedelta
from decimal import Decimal
from html import unescape
from importlib import import_module
from itertools import pairwise

import pytest
from django.apps import apps
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.console.desk import (
    TOKEN,
    Bill,
    add_rule,
    bill,
    bills,
    letter,
    negotiation,
    request_for,
    send_letter,
    settle_bill,
    titles,
    words,
)
from tests.support.in_process import make_user
from waypost import agent, each, sleep, spawn
from waypost.approvals import decisions
from waypost.approvals.models import Request
from waypost.console.review import bulk, finding, inbox, listing
from waypost.runs.models import Run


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
        ("q=pay+m&sort=amount&currency=EUR", ["Middle"]),
        ("q=usd", ["Müller"]),
        ("q=%25", []),
        ("agent=other", []),
        ("tool=%00&q=%00", []),
        ("tab=x&sort=x&after=-9", ["Small", "Müller", "Middle"]),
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


@pytest.mark.slow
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


@pytest.fixture
def short_pages(monkeypatch):
    for module in (inbox, bulk):
        monkeypatch.setattr(module, "PAGE_SIZE", 2)


def follow(client, answer, link):
    found = re.search(rf'rel="{link}" href="([^"]+)"', answer.text)
    return found and client.get(f"/inbox/{unescape(found[1])}")


@pytest.mark.slow
@pytest.mark.parametrize(("typed", "count"), [("", 7), ("bills", 4)])
@pytest.mark.usefixtures("short_pages")
def test_paging_meets_every_request_once_in_each_order_and_both_ways(as_reviewer, sandbox, monkeypatch, typed, count):
    monkeypatch.setattr(finding, "HORIZON", 3)
    sandbox.run(negotiation)
    sandbox.run(bills, {"items": [bill(f"Example {n}", amount) for n, amount in enumerate("5595")]})
    for _ in range(2):
        sandbox.run(letter)
    Request.objects.filter(amount=5).update(created_at=Request.objects.first().created_at)
    for sort in ("due", "amount", "-amount", "-asked"):
        wanted = Request.objects.filter(run__agent__startswith=typed).order_by(*listing.SORTS[sort].columns)
        assert len(expected := list(wanted.values_list("id", flat=True))) == count
        pages = [as_reviewer.get(f"/inbox/?sort={sort}&q={typed}")]
        while following := follow(as_reviewer, pages[-1], "next"):
            pages.append(following)
        assert [id for page in pages for id in page.context["page"].ids] == expected
        for earlier, later in pairwise(pages):
            assert follow(as_reviewer, later, "prev").context["page"] == earlier.context["page"]


@pytest.mark.usefixtures("short_pages")
def test_the_next_page_passes_over_nothing_when_rows_above_are_decided(as_reviewer, reviewer, three, monkeypatch):
    monkeypatch.setattr("waypost.console.counting.COUNT_CAP", 2)
    first = as_reviewer.get("/inbox/?sort=amount")
    assert ">2+<" in first.text
    for payee in ("Small", "Middle"):
        decisions.approve(request_for(payee), reviewer)
    assert titles(follow(as_reviewer, first, "next")) == ["Pay Müller"]


@pytest.mark.slow
def test_search_finds_what_a_row_shows_however_it_is_typed_also_after_an_upgrade(as_reviewer, sandbox):
    @agent
    def deep(levels: int):
        if levels:
            return spawn(deep, {"levels": levels - 1}).result()
        return each(
            [Bill("Zürich\u200b Tools INV-2207x", Decimal(48000)), Bill("東京商事's", Decimal(480))], settle_bill
        )

    sandbox.run(deep, {"levels": 3})
    sandbox.run(letter)
    large, small = Request.objects.get(amount=48000), Request.objects.get(amount=480)
    decisions.reject(small, make_user("rita", "reviewer"), "Doubled invoice")

    def found(typed, tab="all"):
        return as_reviewer.get("/inbox/", {"q": typed, "tab": tab}).context["page"].ids

    def check():
        for typed in (
            "48,000.00",
            "48000",
            "€48.000,00",
            "48,000.00 EUR",
            "ZURICH & tools",
            "inv-2207",
            str(large.id)[:8],
        ):
            assert found(typed) == [large.id], typed
        for typed in ("rita", "doubled", "rejected 480.00", "京商", "商事's"):
            assert (found(typed, "decided"), found(typed)) == ([small.id], []), typed
        for typed in ("8,000.00", "2207-inv", "48,000.01", "':* | !", "\\"):
            assert found(typed) == [], typed
        assert [found(run.id) for run in Run.objects.filter(agent="deep")] == [[large.id]] * 4
        assert len(found("dear customer")) == 1

    check()
    Request.objects.update(words="")
    import_module("waypost.migrations.0008_request_words").index(apps, connection.schema_editor())
    check()


@pytest.mark.slow
def test_a_value_that_becomes_a_secret_later_is_no_longer_found(as_reviewer, sandbox):
    @agent
    def late():
        def branch(is_bill):
            return settle_bill(Bill(TOKEN, Decimal(1))) if is_bill else (sleep(60), send_letter([], "Hello", TOKEN))

        each([True, False], branch)

    def found(typed):
        answers = [as_reviewer.get(f"/inbox/?q={typed}"), as_reviewer.get(f"/audit/?q={typed}")]
        counts = [count.value for _, _, count in answers[0].context["tabs"] if count]
        return len(titles(answers[0])), counts, len(answers[1].context["entries"])

    sandbox.run(late)
    assert found("hunter2") == (1, [1, 1], 1)
    sandbox.advance(61)
    assert found("hunter2") == found("hunt") == found("hunter3") == (0, [], 0)
    assert found("settle_bill+1.00") == (1, [1, 1], 1)
