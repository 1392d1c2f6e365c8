"""Which events are told, to whom, and in what words."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.db import connection
from django.urls import reverse

from tests.agents.spending import one_question
from tests.notify.conftest import heard
from tests.support.in_process import make_user
from tests.support.model_server import Failure
from waypost import Fail, agent, ask, each, sleep, step, tool, wait_for
from waypost.approvals.models import Rule
from waypost.notify.models import Channel, Message, Notice
from waypost.runs.control import operating
from waypost.runs.models import BLOCKED_REASONS, WAITING_REASONS, BudgetPolicy, Event, Run
from waypost.runs.state import events, waits


def person(name, *groups):
    user = make_user(name, *groups)
    user.email = f"{name}@example.com"
    user.save()
    return user


def told(mail_server):
    found = sorted(one.recipients[0].partition("@")[0] for one in mail_server.kept)
    mail_server.kept.clear()
    return found


def test_a_request_is_told_once_with_a_link_and_without_its_secret(sandbox, deliver, paying, team, mail_server):
    run = sandbox.run(paying)
    deliver()
    deliver(3600)
    (mail,) = mail_server.kept
    # Python 3.13.0 doubles the space at which it folds a header.
    assert " ".join(mail["Subject"].split()) == "[Waypost] Decision needed in paying: Pay Example Bolts at ••••••"
    assert "pay with payee: Example Bolts, iban: ••••••\n" in mail.get_content()
    assert f"\nhttps://waypost.example.com/approvals/{run.approvals[0]['id']}/\n" in mail.get_content()


@pytest.mark.slow
def test_200_requests_make_one_digest(sandbox, deliver, paying, team, mail_server, hook, web):
    Channel.objects.update(quiet_time=timedelta(minutes=10))
    sandbox.run(paying, {"count": 150})
    deliver(300)
    sandbox.run(paying, {"count": 50})
    deliver(400)
    assert mail_server.kept == web.seen == []
    deliver(300)
    (mail,) = mail_server.kept
    assert mail["Subject"] == "[Waypost] 200 decisions needed"
    assert mail.get_content().endswith(f"And 180 more:\nhttps://waypost.example.com{reverse('waypost:inbox')}\n")
    assert (len(web.seen), len({item["request"] for item in heard(web)})) == (1, 200)
    assert b"SECRET" not in web.seen[0].body


@pytest.mark.slow
def test_a_steady_trickle_does_not_put_the_digest_off_for_ever(sandbox, deliver, paying, hook, web):
    Channel.objects.update(quiet_time=timedelta(minutes=10))
    for _ in range(23):
        sandbox.run(paying)
        deliver(540)
    assert (len(web.seen), len(heard(web))) == (1, 23)


def test_people_are_spared_what_is_already_settled(sandbox, deliver, paying, team, mail_server, hook, web):
    sandbox.run(paying).approve()
    deliver()
    assert (mail_server.kept, [item["open"] for item in heard(web)]) == ([], [False])


def test_a_request_goes_to_those_who_may_decide_it_and_then_to_those_called_in(sandbox, deliver, mail_server):
    Channel.objects.create(name="people", to_people=True)
    submitter = person("submitter", "reviewer", "finance")
    person("accountant", "reviewer", "finance")
    person("director", "reviewer", "directors")
    person("viewer", "viewer", "finance")
    User.objects.filter(id=person("leaver", "reviewer", "finance").id).update(is_active=False)
    finance, directors = (Group.objects.get(name=name) for name in ("finance", "directors"))
    escalation = {"deadline": timedelta(hours=1), "on_deadline": "escalate", "escalate_to": directors}
    Rule.objects.create(name="payments", tool="pay_by_rule", group=finance, **escalation)

    @tool
    def pay_by_rule():
        pass

    @agent
    def by_rule():
        pay_by_rule()

    sandbox.run(by_rule, user=submitter)
    deliver()
    assert told(mail_server) == ["accountant"]
    sandbox.advance(3600)
    deliver()
    assert "directors may decide too" in mail_server.kept[0].get_content()
    assert told(mail_server) == ["accountant", "director"]


def test_news_that_reaches_nobody_shows_as_a_failure(sandbox, deliver, paying, mail_server):
    Channel.objects.create(name="people", to_people=True)
    make_user("reviewer", "reviewer")
    sandbox.run(paying)
    deliver()
    assert "nobody was told" in Message.objects.get(status="failed").error


def test_each_blocked_branch_is_told_to_operators_while_others_wait(sandbox, deliver, mail_server):
    Channel.objects.create(name="people", to_people=True)
    person("operator", "operator")
    person("reviewer", "reviewer")

    @tool(secret=["token"])
    def send(token: str):
        raise ConnectionError(f"lost {token}")

    @agent
    def sending():
        each([0, 7200, 10**6], lambda seconds: (seconds and sleep(seconds), send("XX00SECRET")))

    run = sandbox.run(sending)
    for branch in ("[0]", "[1]"):
        sandbox.advance(5000)
        deliver()
        text = mail_server.kept[0].get_content()
        assert branch in text and "lost ••••••" in text and f"https://waypost.example.com/runs/{run.id}/" in text
        assert told(mail_server) == ["operator"]


def test_every_reason_for_a_block_but_a_pause_is_news_and_no_wait_is(sandbox, deliver, paying, hook, web):
    Channel.objects.update(on_request=False)
    run = Run.objects.get(id=sandbox.run(paying).id)
    for reason in BLOCKED_REASONS + WAITING_REASONS:
        waits.add(run.id, reason, reason, "Something.")
    operating.pause(run)
    deliver()
    assert [item["reason"] for item in heard(web)] == [reason for reason in BLOCKED_REASONS if reason != "paused"]


@pytest.mark.slow
def test_a_failed_probe_is_no_news_whatever_the_provider_says(sandbox, deliver, model_server, hook, web):
    model_server.add_model()
    model_server.respond = lambda request: Failure(429, f"No quota (request {request.number}).", "insufficient_quota")
    sandbox.run(one_question)
    for _ in range(3):
        deliver()
        sandbox.advance(600)
    assert len(model_server.requests) > 3
    assert [item["type"] for item in heard(web)] == ["run.blocked"]


def test_a_failed_run_is_told_and_other_endings_are_not(sandbox, deliver, team, mail_server, hook, web):
    @agent
    def ends(how: str):
        if how == "fail":
            raise Fail("out of stock")
        if how == "wait":
            wait_for("never")

    Channel.objects.create(name="quiet", addresses="quiet@example.com", on_failure=False)
    failed, late, _ = (sandbox.run(ends, {"how": how}) for how in ("fail", "wait", "return"))
    sandbox.run(ends, {"how": "wait"}).cancel()
    deliver()
    (mail,) = mail_server.kept
    assert mail["Subject"] == "[Waypost] Run failed in ends" and "out of stock" in mail.get_content()
    sandbox.advance(timedelta(days=91))
    deliver()
    assert [(item["type"], item["run"], item["reason"]) for item in heard(web)] == [
        ("run.failed", failed.id, "error"),
        ("run.failed", late.id, "deadline"),
    ]


def test_a_duplicate_comes_first_in_a_digest(sandbox, deliver, paying, team, mail_server):
    run = sandbox.run(paying, {"count": 2})
    events.log(run.id, "effect.duplicate", "pay", tool="pay", detail="attempt 1 landed late")
    deliver()
    assert mail_server.kept[0]["Subject"] == "[Waypost] 1 duplicate effect, 2 decisions needed"
    assert mail_server.kept[0].get_content().startswith("Duplicate effect in paying: pay may have acted twice")


def test_what_a_model_wrote_cannot_forge_a_line_or_a_header(sandbox, deliver, team, mail_server):
    @agent
    def asking():
        ask("Fine?\r\nBcc: x@example.com\nhttps://forged.example.com/ \u202e =?utf-8?q?=0A?= \0 \ud800")

    sandbox.run(asking)
    deliver()
    (mail,) = mail_server.kept
    assert mail.recipients == ["team@example.com"] and "[U+202E]" in mail["Subject"]
    links = [line for line in mail.get_content().splitlines() if line.startswith("http")]
    assert [link.split("/")[2] for link in links] == ["waypost.example.com"]


def test_steps_and_channels_that_are_off_leave_no_notice(sandbox, paying, hook):
    @step
    def work():
        return 1

    @agent
    def working():
        return work() + work()

    sandbox.run(working)
    Channel.objects.update(enabled=False)
    sandbox.run(paying)
    assert not Notice.objects.exists()


def test_a_notice_does_not_stand_in_the_way_of_pruning(sandbox, deliver, paying, hook, web):
    kept, pruned = sandbox.run(paying), sandbox.run(paying)
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL waypost.pruning = 'on'")
    run = Run.objects.get(id=pruned.id)
    Event.objects.filter(run=run).delete()
    run.requests.all().delete()
    run.delete()
    connection.check_constraints()
    deliver()
    assert ([item["run"] for item in heard(web)], Notice.objects.count()) == ([kept.id], 0)


@pytest.mark.slow
def test_admins_hear_once_of_each_cap_that_reaches_80_percent(sandbox, midday, deliver, mail_server, hook, web):
    Channel.objects.create(name="people", to_people=True)
    person("admin", "admin")
    person("operator", "operator")
    BudgetPolicy.objects.create(name="capped", max_cost_per_run=1, max_cost_per_day=2)

    @tool(cost="0.10")
    def buy():
        pass

    @agent(policy="capped")
    def buying(count: int):
        each(range(count), lambda _: buy())

    sandbox.run(buying, {"count": 7})
    assert not Notice.objects.exists()
    sandbox.run(buying, {"count": 10})
    deliver()
    assert [(item["cap"], item["summary"]) for item in heard(web)] == [
        ("cost_per_run", "Cost per run has reached $0.80 of $1.00 (policy capped)."),
        ("cost_per_day", "Cost per day of agent buying has reached $1.60 of $2.00 (policy capped)."),
    ]
    assert told(mail_server) == ["admin"]
