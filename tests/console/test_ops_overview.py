from datetime import timedelta
from decimal import Decimal

import pytest

from tests.support.troubles import queries, signed_in, text
from waypost import agent, ask
from waypost.console.ops import stuck, trends
from waypost.runs.database import clock
from waypost.runs.models import Charge, Event, Worker
from waypost.tools.effects import late
from waypost.tools.models import Effect, Provider


@pytest.fixture
def viewer(db):
    trends.settled_spend.clear()
    return signed_in("viewer")


def plots(client, period="24h"):
    return {plot.title: plot for plot in client.get(f"/overview/?period={period}").context["plots"]}


def add_worker(host, silent_for):
    beat = clock.now() - timedelta(seconds=silent_for)
    times = {"started_at": beat, "heartbeat_at": beat, "expires_at": beat + timedelta(seconds=15)}
    Worker.objects.create(host=host, pid=1, concurrency=4, serves=["syncing@1", "syncing@2"], **times)


@pytest.mark.slow
def test_unknown_effects_come_first_and_people_are_kept_apart_from_what_is_broken(troubles, sandbox, viewer):
    @agent
    def asking():
        return ask("Which one?")

    troubles.exhausted(), troubles.exhausted(), troubles.unknown(), troubles.resting(), sandbox.run(asking)
    page = viewer.get("/overview/")
    said = text(page)
    assert "3 Blocked 1 Waiting on people 1 Waiting otherwise" in said
    assert said.index("Did it happen?") < said.index("Outcome unknown") < said.index("Out of retries")
    assert [(cause.reason, cause.count.value) for cause, _ in page.context["blocked"]] == [
        ("effect_unknown", 1),
        ("retries_exhausted", 2),
    ]


def test_an_effect_that_is_still_settling_is_not_put_to_a_person(troubles, sandbox, viewer):
    assert sandbox.run("charging", {"order": "S"}).reason == "settling"
    assert "Did it happen?" not in text(viewer.get("/overview/"))


def test_it_warns_while_no_worker_is_alive(viewer):
    add_worker("gone", silent_for=600)
    said = text(viewer.get("/overview/"))
    assert "No worker is alive" in said and "gone:1 syncing@1, syncing@2 silent 4 10 min ago" in said
    add_worker("here", silent_for=0)
    assert "No worker is alive" not in text(viewer.get("/overview/"))


@pytest.mark.slow
def test_a_duplicate_is_loud_until_an_operator_has_checked_it_and_again_at_the_next(troubles, viewer):
    run, loud = troubles.resting(), "may have happened twice"
    late._report(effect := Effect.objects.get(), "attempt 1 landed late")
    assert all(loud in text(viewer.get(url)) for url in ("/overview/", f"/runs/{run.id}/", f"/effects/{effect.id}/"))

    operator = signed_in("operator")
    assert "Say why" in text(operator.post(f"/effects/{effect.id}/checked/", follow=True))
    operator.post(f"/effects/{effect.id}/checked/", {"check-reason": "Refunded the second"})
    assert loud not in text(viewer.get("/overview/"))
    assert "duplicate" in text(viewer.get(f"/runs/{run.id}/?tab=effects"))

    seen_at = operator.get(f"/effects/{effect.id}/").context["check_form"]["seen_at"].value()
    late._report(effect, "attempt 2 landed late")
    stale = operator.post(
        f"/effects/{effect.id}/checked/", {"check-reason": "Seen", "check-seen_at": seen_at}, follow=True
    )
    assert "Another duplicate landed" in text(stale)
    assert loud in text(viewer.get("/overview/"))


def test_a_provider_in_trouble_is_listed_first_with_its_cause(viewer):
    Provider.objects.create(name="a-fine-one")
    Provider.objects.create(name="mail", state="suspended", detail="bad key", since=clock.now())
    said = text(viewer.get("/overview/"))
    assert (
        said.index("Provider mail is suspended. Bad key")
        < said.index("mail bad key")
        < said.index("a-fine-one working")
    )


def test_an_operator_has_a_suspended_provider_tried_again(viewer):
    provider, operator = Provider.objects.create(name="mail", state="suspended"), signed_in("operator")
    assert (url := f"/providers/{provider.id}/resume/") in operator.get("/overview/").text
    assert "mail being tested" in text(operator.post(url, {"reason": "Paid the bill"}, follow=True))
    assert Event.objects.get(kind="provider.resumed").data["note"] == "Paid the bill"


def test_recovery_counts_the_crashes_that_needed_nobody(troubles, viewer):
    assert plots(viewer)["Recovery rate"].bars == []
    assert (troubles.crashed().status, troubles.crashed(times=3).reason) == ("succeeded", "crash_loop")
    drawn = plots(viewer)
    assert (drawn["Recovery rate"].figure, drawn["Recovery rate"].caption) == ("25%", "1 of 4 crashes needed nobody")
    assert drawn["Missed heartbeats"].figure == "4"


def test_the_wait_for_people_is_plotted_as_its_median(sandbox, viewer):
    @agent
    def asking():
        return ask("Which one?")

    for minutes in (10, 30, 200):
        run = sandbox.run(asking)
        sandbox.advance(minutes * 60)
        run.answer("That one")
    assert plots(viewer)["Time waiting for approval"].figure.startswith("30 min")


def test_spend_is_summed_by_period_and_takes_in_a_call_that_settles_late(viewer):
    def charge(hours_ago, **fields):
        at = clock.now() - timedelta(hours=hours_ago)
        return Charge.objects.create(attempt=1, epoch=1, policy_revision=1, kind="tool", at=at, **fields)

    settled = {"status": "settled", "outcome": "answered", "ended_at": clock.now()}
    for hours_ago, cost in ((0, "0.25"), (3, "1"), (30, "100")):
        charge(hours_ago, cost=Decimal(cost), **settled)
    slow = charge(5)
    assert (plots(viewer)["Spend"].figure, plots(viewer, "7d")["Spend"].figure) == ("$1.25", "$101.25")
    Charge.objects.filter(id=slow.id).update(cost=2, **settled)
    assert [bar.size for bar in plots(viewer)["Spend"].bars] == [100, 50, 12.5]


def test_counts_stop_at_the_cap(troubles, viewer, monkeypatch):
    monkeypatch.setattr(stuck, "COUNT_CAP", 2)
    monkeypatch.setattr("waypost.console.counting.COUNT_CAP", 2)
    for order in "ABCD":
        troubles.resting(order)
    assert [cause.count.value for cause in stuck.causes()] == [3]
    assert "2+ Waiting otherwise" in text(viewer.get("/overview/"))


@pytest.mark.slow
def test_no_page_takes_more_queries_with_more_to_show(troubles):
    admin = signed_in("admin")
    pages = ["/overview/", "/runs/", "/effects/", "/audit/?scope=all", "/runs/do/resume/?blocked_by=retries_exhausted"]
    pages += ["/admin/", "/admin/runs/budgetpolicy/"]
    counts = []
    for role in ("viewer", "operator"):
        troubles.exhausted(), troubles.unknown(), troubles.crashed(), troubles.over_budget(), signed_in(role)
        counts.append({page: len(queries(admin, page)) for page in pages})
    assert counts[0] == counts[1]
