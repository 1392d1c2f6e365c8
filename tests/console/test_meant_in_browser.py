"""In a real browser, what is done is what the person meant."""

import re
from decimal import Decimal
from typing import Literal

import pytest
from django.contrib.sessions.models import Session
from django.test import Client
from playwright.sync_api import expect
from pydantic import BaseModel, field_validator

from tests.console.desk import add_rule, bill, bills, request_for
from tests.console.test_ops_admin import address
from tests.support.console import PASSWORD, sign_in, watch_for_errors
from tests.support.in_process import make_user
from waypost import Artifact, Description, agent, ask, spawn, tool
from waypost.approvals import decisions
from waypost.approvals.models import Rule
from waypost.notify.models import Channel, Message
from waypost.runs.control import operating
from waypost.runs.models import BudgetPolicy, RetryPolicy, Route, Run
from waypost.tools.effects import holding
from waypost.tools.models import Effect, LanguageModel


class Person:
    def __init__(self, page, url):
        self.page, self.url = page, url

    def open(self, path):
        self.page.goto(self.url + path)

    def press(self, name):
        with self.page.expect_navigation():
            self.page.get_by_role("button", name=name).click()

    def press_twice(self, name):
        """As a double click does when the first answer is slow: both arrive, and the second one's is shown."""

        def send(route):
            if route.request.method == "POST":
                route.fetch(max_redirects=0)
            route.continue_()

        self.page.route("**/*", send)
        self.press(name)
        self.page.unroute_all()

    def type_and_enter(self, label, words):
        self.page.get_by_label(label).fill(words)
        self.page.evaluate("window.submitted = false; addEventListener('submit', () => window.submitted = true)")
        self.page.keyboard.press("Enter")
        assert self.page.evaluate("window.submitted") is False

    def save(self, typed):
        """Returns the names of the fields that are then marked as wrong."""
        for label, words in typed.items():
            self.page.get_by_label(label, exact=True).fill(words)
        self.press("Save")
        return self.page.eval_on_selector_all("[aria-invalid]", "fields => fields.map(field => field.name)")

    def act(self, button, reason):
        self.page.get_by_label("Reason").fill(reason)
        self.press(button)

    def reads(self, words):
        expect(self.page.locator("main")).to_contain_text(words)

    def ticked(self):
        self.page.wait_for_load_state()
        return self.page.eval_on_selector_all("[data-select]:checked", "boxes => boxes.map(box => box.value)")


@pytest.fixture
def person(page, live_server, sandbox):
    """An admin, for whom no page refreshes itself."""
    errors = watch_for_errors(page)
    make_user("rita", "admin")
    page.clock.install(time=0)
    page.clock.pause_at(1)
    sign_in(page, live_server.url, "rita")
    yield Person(page, live_server.url)
    assert errors == []


def test_a_reviewer_pays_only_what_they_chose(person, page, sandbox):
    add_rule("large", 10_000, approvers=2)
    run = sandbox.run(bills, {"items": [*map(bill, "ABCDE"), bill("Large", "50000")]})
    person.open("/inbox/")
    for payee in "BC":
        page.get_by_label(f"Select: Pay {payee}").check()
    page.get_by_role("link", name="Pay E").click()
    person.type_and_enter("Note for the record", "do not pay")
    decisions.reject(request_for("A"), make_user("rival", "reviewer"), "No")
    page.go_back()
    expect(page.get_by_role("link", name="Pay A")).to_have_count(0)
    assert person.ticked() == [str(request_for(payee).id) for payee in "BC"]
    person.press("Approve…")
    person.press_twice("Approve 2 requests")
    expect(page.get_by_text("Approved 2 of 2.")).to_have_count(1)

    person.open(f"/approvals/{request_for('Large').id}/edit/")
    page.get_by_label("amount").fill("9999")
    page.get_by_label("payee").fill("Other")
    person.press("Review the change")
    person.reads("Needs 2 approvals")
    person.type_and_enter("Note for the record", "do not pay")
    person.press_twice("Approve with this edit")
    person.reads("1 of 2 approvals")
    assert "That was not done" not in page.content()

    person.open(f"/approvals/{request_for('D').id}/")
    page.get_by_text("Reject…").click()
    page.get_by_label("Reason").fill(" ")
    person.press("Reject")
    person.reads("A rejection needs a reason")
    Session.objects.all().delete()
    person.press("Approve")
    page.get_by_label("Username").fill("rita")
    page.get_by_label("Password").fill(PASSWORD)
    person.press("Sign in")
    expect(page.get_by_role("heading", name="Pay D")).to_be_visible()
    page.get_by_label("Note for the record").fill("Fine")
    with page.expect_navigation():
        page.keyboard.press("Control+Enter")

    sandbox.settle()
    assert sorted(effect["arguments"]["bill"]["payee"] for effect in run.effects) == ["B", "C", "D"]


class Verdict(BaseModel):
    explanation: str
    faults: list[Literal["price", "quantity", "tax"]]
    days: int = 0
    scan: Artifact | None = None

    @field_validator("days")
    @classmethod
    def whole_weeks(cls, days):
        if days % 7:
            raise ValueError("give whole weeks")
        return days


def test_an_answer_is_asked_for_plainly_and_never_lost_and_files_go_by_name(person, page, sandbox):
    @tool(
        approval=True,
        describe=lambda scan: Description("File it", evidence={"Ours": {"Scan": scan}, "Theirs": {"Scan": None}}),
    )
    def file_away(scan: Artifact, copies: list[Artifact], remark: str) -> str:
        return f"{remark} {scan.read().decode()} {[one.name for one in copies]}"

    @agent
    def checking() -> str:
        verdict = ask("What is wrong with it?", schema=Verdict)
        return file_away(verdict.scan, [verdict.scan], f"{verdict.faults}")

    run = sandbox.run(checking)
    person.open(f"/approvals/{run.approvals[0]['id']}/")
    expect(page.locator(".fields :is(.field > label, legend)")).to_have_text(["explanation", "faults", "days", "scan"])
    page.get_by_label("explanation").fill("Too dear,\nand late")
    page.get_by_label("price").check()
    page.get_by_label("tax").check()
    page.get_by_label("scan").set_input_files({"name": "invoice-1041.pdf", "mimeType": "text/plain", "buffer": b"PDF"})
    person.type_and_enter("days", "10")
    person.press("Send the answer")
    sandbox.settle()
    page.reload()
    person.reads("Answered by rita")
    assert "withdrawn" not in page.inner_text("main").lower()
    page.get_by_role("link", name="Open the new request").click()
    person.reads("give whole weeks")
    expect(page.get_by_label("explanation")).to_have_value("Too dear,\nand late")
    page.get_by_label("days").fill("14")
    person.press("Send the answer")
    sandbox.settle()

    page.set_viewport_size({"width": 390, "height": 800})
    person.open(f"/approvals/{run.approvals[0]['id']}/")
    person.reads("File it")
    assert page.locator(".compare").get_by_text("invoice-1041.pdf").bounding_box()["height"] < 60
    page.get_by_role("link", name="Edit").click()
    person.reads("stays as it is: invoice-1041.pdf")
    expect(page.locator(".fields label")).to_have_text(["copies", "remark"])
    page.get_by_label("copies").fill('["(file invoice-1041.pdf)", "(file invoice-1041.pdf)"]')
    person.press("Review the change")
    person.reads("The difference")
    person.press("Approve with this edit")
    sandbox.settle()
    assert run.result == "['price', 'tax'] PDF ['invoice-1041.pdf', 'invoice-1041.pdf']"


def test_an_admin_saves_what_they_typed_or_is_told_where_it_is_wrong(person, page):
    policy = BudgetPolicy.objects.create(name="capped")
    person.open(address(BudgetPolicy, policy))
    page.get_by_label("Cost per run").fill("ten")
    page.get_by_label("Cost per day").fill("1,50")
    page.get_by_label("Max duration").fill("24")
    person.press("Save")
    person.reads("Nothing was saved")
    expect(page.locator("[aria-invalid]")).to_have_count(3)
    for label, typed in {"Cost per run": "$20", "Cost per day": "1.50", "Max duration": "24 h"}.items():
        page.get_by_label(label).fill(typed)
    person.press_twice("Save")
    person.reads("Saved budget policy capped")
    assert BudgetPolicy.objects.values_list("max_cost_per_day", "revision").get(name="capped") == (Decimal("1.5"), 2)

    person.open(address(Rule))
    assert person.save({"Name": "large", "Tool": "settle_bill", "Value": "100"}) == ["argument", "operator"]
    person.reads("A value needs an argument")
    page.locator("[name=operator]").select_option(">")
    assert person.save({"Argument": "bill.amuont"}) == []
    person.reads("has no parameter bill.amuont")
    person.open(address(RetryPolicy))
    person.save({"Name": "patient", "Retry on": "ConectionError"})
    person.reads("Did you mean ConnectionError?")
    person.open(address(Route))
    person.save({"Agent": "bils"})
    person.reads("knows no agent named")

    spare = LanguageModel.objects.create(name="spare", provider="openai", model_id="x")
    main = LanguageModel.objects.create(name="main", provider="openai", model_id="x", fallback=spare)
    person.open(address(LanguageModel, main))
    wrong = {"Context size": "128k", "Input price": "2,50", "Output price": "10"}
    assert person.save(wrong) == ["context_size", "input_price"]
    expect(page.get_by_label("Input price")).to_have_value("2,50")
    assert person.save({"Context size": "128,000", "Input price": "2.50"}) == []
    page.get_by_role("link", name="Go back").click()
    expect(page.get_by_role("row").filter(has_text="No known price")).to_have_count(1)
    main.refresh_from_db()
    assert (main.context_size, main.input_price) == (128_000, Decimal("2.5"))
    person.open(address(LanguageModel, spare, "delete"))
    person.reads("their fallback (main)")
    expect(page.get_by_role("button", name="Delete")).to_have_count(0)

    person.open(address(Channel, Channel.objects.create(name="team", addresses="old@example.com", on_block=False)))
    page.get_by_label("Addresses").fill("new@example.com")
    person.press_twice("send a test message")
    person.reads("Queued a test message")
    assert Message.objects.get().recipient == "new@example.com"

    viewer = make_user("viewer", "viewer")
    (theirs := Client()).force_login(viewer)
    person.open(address(type(viewer), viewer))
    for is_active in (False, True):
        page.get_by_label("Active").set_checked(is_active)
        person.press("Save")
    person.reads("Saved user viewer")
    assert theirs.get("/runs/").status_code == 302
    assert [theirs.post("/login/", {"username": "viewer", "password": "no"}).status_code for _ in range(5)][-1] == 429
    person.open(address(type(viewer), viewer))
    person.save({"New password": "another-long-one"})
    assert theirs.post("/login/", {"username": "viewer", "password": "another-long-one"}).status_code == 302
    person.open(address(type(viewer)))
    assert person.save({"Username": "Rita", "New password": PASSWORD}) == ["username"]


def test_an_operator_lifts_only_the_pauses_that_they_saw(person, page, troubles, sandbox):
    @agent
    def parent():
        spawn("syncing").result()

    plain, top = troubles.exhausted(), sandbox.run(parent)
    sandbox.advance(60)
    person.open("/runs/")
    page.get_by_label(f"Select parent {top.id[:8]}").check()
    person.press("Pause…")
    person.type_and_enter("Reason", "Suspected fraud")
    newer = troubles.resting()
    page.go_back()
    expect(page.get_by_label(f"Select charging {newer.id[:8]}")).to_be_visible()
    assert person.ticked() == [top.id]
    person.press("Pause…")
    page.get_by_label("Reason").fill("Suspected fraud")
    person.press_twice("Pause")
    person.reads("Paused 1 run.")

    troubles.world.up = True
    person.open("/runs/do/resume/?blocked_by=retries_exhausted")
    person.reads("Paused by rita: Suspected fraud.")
    page.get_by_label("Include syncing").and_(page.locator("[data-paused]")).check()
    page.reload()
    assert person.ticked() == [plain.id]
    child = Run.objects.get(parent=top.id)
    refused = page.evaluate(
        """async (run) => {
            const body = new FormData(document.querySelector("form.stack"));
            body.append("run", run), body.delete("pause");
            return (await fetch(location.pathname, {method: "POST", body})).text();
        }""",
        str(child.id),
    )
    assert f'value="{child.id}" data-paused' in refused
    page.get_by_label("Reason").fill("The supplier is back")
    person.press("Resume")
    sandbox.settle()
    assert (plain.status, Run.objects.get(parent=top.id).status) == ("succeeded", "blocked")

    person.open(f"/runs/do/undo/?run={top.id}")
    operating.pause(child, actor="omar", note="Keep the evidence")
    person.act("Cancel and undo", "Wrong month")
    person.reads("was paused after you opened the page")
    page.get_by_role("link", name="Cancel and undo…").click()
    expect(page.get_by_label("This overrides 2 pauses")).to_contain_text("Paused by omar: Keep the evidence.")

    @tool
    def pay() -> Decimal:
        raise ConnectionResetError

    @agent
    def clerk() -> str:
        return repr(pay())

    @agent
    def office() -> str:
        return spawn(clerk).result()

    holding.hold(actor="admin", reason="Bank migration")
    paying, below = sandbox.run(office), Run.objects.filter(agent="clerk")
    person.open(f"/runs/{below.get().id}/")
    person.reads("Bank migration")
    expect(page.get_by_role("link", name="Resume…")).to_have_count(0)
    operating.pause(below.get().parent, actor="omar", note="Wrong payee")
    page.reload()
    expect(page.locator("#explanation")).to_contain_text("Paused by omar: Wrong payee.")
    page.get_by_role("link", name="Lift the hold…").click()
    person.act("Lift the hold", "Migrated")
    sandbox.settle()
    assert not Effect.objects.filter(tool="pay", attempt__gt=0).exists()
    person.open(f"/runs/do/resume/?run={paying.id}")
    person.act("Resume", "The payee is right")
    sandbox.advance(3600)

    person.open(f"/runs/{below.get().id}/")
    person.reads("check the receiver, then say whether it happened.")
    assert not re.search(r"#0|--|`", page.inner_text(".situation"))
    page.get_by_role("link", name="Resolve…").first.click()
    page.get_by_label("It happened, so go on").check()
    page.get_by_label("If it happened, its result").fill("149.90")
    person.act("Record and go on", "It is on the statement")
    sandbox.settle()
    assert paying.result == "Decimal('149.90')"
