"""Pages about a run cover its tree, and say what happened in a person's words and time."""

import csv
import io
import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.console.desk import Bill, bill, bills, request_for, settle_bill, words
from tests.support.console import sign_in, watch_for_errors
from tests.support.in_process import make_user
from tests.support.model_server import Answer
from tests.support.troubles import signed_in
from waypost import Artifact, Done, agent, generate, loop, sleep, spawn, submit, tool
from waypost.approvals import decisions
from waypost.console.ops.words import for_a_page
from waypost.runs.budgets import dollars
from waypost.runs.declarations import registry
from waypost.runs.models import Charge, Event, Run, Step
from waypost.runs.state import lifecycle
from waypost.runs.worker import recovery
from waypost.tools.effects import holding
from waypost.tools.models import Effect, LanguageModel

expect.set_options(timeout=30_000)


@pytest.fixture
def admin(db):
    return signed_in("admin")


@pytest.fixture
def family(troubles, sandbox):
    """Only the lowest of four levels acts: two charges, a mail, a request and a lost answer. So does a detached run."""
    charging = registry.find("agent", "charging").function

    @tool(repeatable=True)
    def mail() -> Artifact:
        return Artifact.create("Dear customer", name="letter.txt")

    @agent
    def worker():
        charging("A"), charging("B"), mail()
        sleep(60)
        charging("lost")

    @agent
    def asker():
        settle_bill(Bill("Imaginary Robotics", Decimal(48000)))

    @agent
    def loner():
        charging("apart", rest=86400)

    @agent
    def manager(levels: int):
        if levels:
            return spawn(manager, {"levels": levels - 1}).result()
        spawn(worker, {}), spawn(asker, {}), spawn(loner, {}, detach=True)

    troubles.world.up = True
    sandbox.run(manager, {"levels": 2})
    troubles.world.up = False
    sandbox.advance(3600)
    return list(Run.objects.filter(agent="manager").order_by("depth"))


def exported(client, address):
    return b"".join(client.get(f"/audit/export.{address}").streaming_content).decode("utf-8-sig")


@pytest.mark.slow
def test_each_ancestor_covers_all_below_it_and_nothing_beside(family, troubles, admin):
    stranger = troubles.unknown("elsewhere")
    for run in family:
        page = words(admin.get(f"/runs/{run.id}/?tab=requests"))
        assert re.search(r"Pay Imaginary Robotics by asker \w+ settle_bill 48,000.00 EUR", page)
        assert "Resolve 1 unknown outcome… Open its 1 request" in page and "3 × charge done" in page
        assert "letter.txt by worker" in words(admin.get(f"/runs/{run.id}/?tab=artifacts"))
        [case] = admin.get(f"/effects/?run={run.id}").context["cases"]
        assert case.arguments["order"] == "lost"
        runs = {json.loads(line)["run"] for line in exported(admin, f"jsonl?run={run.id}").splitlines()}
        assert runs == {str(one.id) for one in Run.objects.filter(depth__gte=run.depth).exclude(id=stranger.id)}
        page = words(admin.get(f"/runs/do/cancel/?run={run.id}"))
        assert f"{4 - run.depth} open child runs end too. 1 detached child run goes on." in page
        assert "5 actions already went out" in page
    assert "The agent has returned. Its result is" in words(admin.get(f"/runs/{family[-1].id}/?tab=data"))


def test_an_operator_in_tokyo_follows_a_tree_from_its_payment_to_its_undo(family, troubles, browser, live_server):
    decisions.approve(request_for("Imaginary Robotics"), make_user("rita", "reviewer"), note="Checked by phone")
    troubles.sandbox.settle()
    crashed = crash(troubles.sandbox, recovery.Loss.PROCESS_DIED, ["each:double#0[0]/double#0"])
    make_user("operator", "operator")
    page = browser.new_page(timezone_id="Asia/Tokyo")
    errors = watch_for_errors(page)
    sign_in(page, live_server.url, "operator")

    page.goto(f"{live_server.url}/inbox/?tab=decided")
    page.get_by_label("Search").fill("48,000.00 rita phone")
    page.get_by_role("button", name="Apply").click()
    page.wait_for_url(re.compile("q=48"))
    expect(page.get_by_role("link", name="Pay Imaginary Robotics")).to_be_visible()

    page.goto(f"{live_server.url}/audit/?scope=people")
    page.get_by_label("Kind", exact=True).fill("effect.status")
    page.get_by_label("Search").fill("imaginary")
    page.get_by_role("button", name="Filter").click()
    row = page.get_by_role("row").filter(has_text="settle_bill is done, approved by rita")
    expect(row).to_contain_text("48,000.00 EUR")
    at = Event.objects.get(kind="effect.status", data__tool="settle_bill", data__status="done").at
    expect(row.locator("time")).to_have_text(f"{at.astimezone(ZoneInfo('Asia/Tokyo')):%Y-%m-%d %H:%M:%S} JST")
    expect(row.locator("time")).to_have_attribute("title", f"{at:%Y-%m-%d %H:%M:%S} UTC")

    page.goto(f"{live_server.url}/runs/{crashed.id}/?show=trouble")
    expect(page.get_by_text("Crashed in double (0): the process that ran it died")).to_be_visible()
    page.locator(".lane a").click()
    expect(page.get_by_text("1 ended by a crash")).to_be_visible()
    assert "finished" in page.inner_text("h1") and "Not metered" in page.inner_text("main")

    page.goto(f"{live_server.url}/runs/{family[0].id}/")
    page.get_by_role("link", name="Resolve 1 unknown outcome…").click()
    page.get_by_label("It happened, so go on").check()
    page.get_by_label("If it happened, its result").fill("ch_lost")
    page.get_by_label("Reason").fill("It is on the statement")
    page.get_by_role("button", name="Record and go on").click()
    expect(page.get_by_text("Resolved 1 effect.")).to_be_visible()

    page.goto(f"{live_server.url}/runs/{family[0].id}/")
    page.get_by_role("link", name="Cancel and undo…").click()
    expect(page.get_by_role("heading", name="3 actions will be undone, 2 actions will stay")).to_be_visible()
    page.get_by_label("Reason").fill("The wrong month")
    page.get_by_role("button", name="Cancel and undo").click()
    expect(page.get_by_text("Asked to cancel and undo 1 run.")).to_be_visible()
    troubles.sandbox.advance(60)
    assert (sorted(troubles.world.undone), errors) == (["ch_A", "ch_B", "ch_lost"], [])


def crash(sandbox, loss, keys=()):
    run_id = submit("counting", {"count": 2}).id
    run = lifecycle.claim("doomed", [("counting", 1)])
    recovery.revoke(run.id, run.epoch, loss, keys=keys)
    sandbox.settle()
    return Run.objects.get(id=run_id)


def step_page(client, step):
    return words(client.get(f"/runs/{step.run_id}/steps/{step.id}/"))


@pytest.mark.slow
def test_a_crash_counts_for_each_step_that_it_cut_short_and_a_guess_is_called_one(troubles, sandbox, admin):
    run = crash(sandbox, recovery.Loss.PROCESS_DIED, [f"each:double#0[{n}]/double#0" for n in range(2)])
    for step in run.steps.all():
        page = step_page(admin, step)
        assert "Failed attempts 1 1 ended by a crash" in page and "First started Before its crash" in page
        assert "Step finished" in page and "verified" not in page.lower()
    assert [bool(row.step) for row in admin.get(f"/runs/{run.id}/").context["timeline"].rows][:3] == [True, True, False]
    assert not any("verified" in words(admin.get(f"/runs/{run.id}/?tab={tab}")) for tab in ("timeline", "checkpoints"))

    run = crash(sandbox, recovery.Loss.LEASE_EXPIRED)
    first, second = (step_page(admin, step) for step in run.steps.order_by("id"))
    assert "Crashed in or just before double (0):" in words(admin.get(f"/runs/{run.id}/"))
    assert "And perhaps 1 more" in first and "Failed attempts 0 Cost Not metered" in second


def test_a_held_run_offers_no_resume_and_is_never_said_to_be_resumed(troubles, sandbox, admin):
    holding.hold(actor="admin", reason="Bank migration")
    run = sandbox.run("charging", {"order": "A"})
    assert "Resume…" not in words(admin.get(f"/runs/{run.id}/"))
    answer = words(admin.post("/runs/do/resume/", {"run": run.id, "reason": "Go on"}, follow=True))
    assert "Resumed" not in answer and f"Run {run.id[:8]} waits only for the hold" in answer


def test_a_cancelled_child_and_a_loop_that_keeps_its_turns_are_called_what_they_are(sandbox, admin):
    @agent
    def napping():
        sleep(60)

    @agent
    def busy():
        seen = []
        loop(lambda state: seen.append(state) or Done(state), 0)
        spawn(napping, {}).cancel()

    run = sandbox.run(busy)
    page = words(admin.get(f"/runs/{run.id}/"))
    assert "loop keeps all its turns" in page and "cancel child" in page and "result of" not in page
    assert "Give the result" not in step_page(admin, Step.objects.get(kind="loop"))


def test_a_step_shows_its_cost_and_a_model_the_price_that_it_has(sandbox, model_server, admin):
    @agent
    def greeting(model: str):
        return generate("Say hello", model=model)

    model_server.add_model()
    model_server.script.append(Answer("Hello", usage=(1200, 34)))
    run = sandbox.run(greeting, {"model": "default"})
    cost = dollars(Charge.objects.get().cost)
    assert f"Cost {cost} 1 metered call, 1,200 tokens in and 34 out" in step_page(admin, Step.objects.get(run=run.id))

    LanguageModel.objects.create(name="listed", provider="openai", model_id="gpt-5-mini")
    LanguageModel.objects.create(name="unlisted", provider="openai", model_id="home-made")
    blocked = admin.get(f"/runs/{sandbox.run(greeting, {'model': 'unlisted'}).id}/")
    assert "waypost models" not in words(blocked)
    page = words(admin.get(re.search(r'href="([^"]+)">Models<', blocked.text)[1]))
    assert re.search(r"gpt-5-mini \$[\d.]+ in, \$[\d.]+ out, as published", page) and "home-made No known price" in page


@pytest.mark.slow
def test_no_banner_has_a_key_or_a_command_beside_its_button(troubles, admin):
    runs = [troubles.unknown(), troubles.exhausted(), troubles.changed(), troubles.over_budget()]
    for address in ("/runs/", *(f"/runs/{run.id}/" for run in runs), f"/runs/do/cancel/?run={runs[0].id}"):
        assert not re.search(r"#0|\]/|--|`|waypost budget", words(admin.get(address))), address
    assert "check the receiver, then say whether it happened." in words(admin.get(f"/runs/{runs[0].id}/"))


def test_a_sentence_keeps_what_no_button_does():
    run = "1f0e2d3c-0000-4000-8000-000000000000"
    signal = f"It waits for the signal go, which `waypost signal {run} go` sends."
    assert for_a_page(signal) == signal.replace(run, run[:8])
    assert for_a_page("tool each#0[a b]/loop#1[3]/shop.pay#2 failed.") == "tool shop.pay #2 (a b / turn 3) failed."


def test_a_decision_and_its_effect_are_exported_with_sentence_amount_link_and_approver(sandbox, admin):
    run = sandbox.run(bills, {"items": [bill("=Credit", "-1200.5"), bill("Other")]})
    asked = request_for("=Credit")
    decisions.approve(asked, make_user("rita", "reviewer"))
    sandbox.settle()
    rows = list(csv.DictReader(io.StringIO(exported(admin, "csv?q=credit"))))
    about = {(row["sentence"], row["amount"], row["currency"], row["link"]) for row in rows}
    assert about == {("Pay =Credit", "-1200.50", "EUR", f"http://testserver/approvals/{asked.id}/")}
    assert [row["approved_by"] for row in rows if row["kind"] == "effect.status"] == ["rita", "rita"]
    assert "rita Approved the request for settle_bill Pay =Credit -1,200.50 EUR" in words(admin.get("/audit/"))
    for address in (f"/effects/{Effect.objects.get().id}/", f"/runs/{run.id}/?tab=effects"):
        assert "Approved by rita" in words(admin.get(address))
    assert admin.get("/audit/?q=nothing+credit").context["entries"] == []


@pytest.mark.slow
def test_days_and_the_times_in_sentences_are_the_viewers_and_a_bad_zone_means_utc(troubles, admin):
    run = troubles.resting()
    due = Step.objects.get(run=run.id, due_at__isnull=False).due_at
    Event.objects.create(at=datetime(2020, 1, 1, 20, tzinfo=UTC), kind="test.dated", actor="rita")
    for cookie, zone, day in (("Asia/Tokyo", "Asia/Tokyo", 2), ("../etc", "UTC", 1), ("Asia", "UTC", 1)):
        admin.cookies["waypost_zone"] = cookie
        assert f"{due.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M:%S %Z}" in words(admin.get(f"/runs/{run.id}/"))
        assert len(admin.get(f"/audit/?since=2020-01-0{day}&until=2020-01-0{day}").context["entries"]) == 1
