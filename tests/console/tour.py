"""A bad day with something on every page of the console, and the addresses of those pages."""

import logging
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from unittest import mock

from tests.console.desk import Bill, add_rule, bill, bills, letter, negotiation, request_for, settle_bill
from tests.support.in_process import make_user
from waypost import Artifact, agent, each, hand_over, spawn, step, tool, workspace
from waypost.api import tokens
from waypost.approvals import decisions
from waypost.approvals.models import Request, Rule
from waypost.console.admin import site
from waypost.console.admin.site import address_of
from waypost.console.ops.run_tabs import TABS
from waypost.notes.models import Note
from waypost.notify import digests
from waypost.notify.models import Channel
from waypost.patterns import tool_loop
from waypost.patterns.planning import Plan, PlanStep, plan_version
from waypost.runs import context
from waypost.runs.database import clock
from waypost.runs.engine import log_lines
from waypost.runs.models import BlobUse, Route, Step, Tenant
from waypost.schedules.models import Schedule
from waypost.testing import calling
from waypost.tools.effects import holding, late
from waypost.tools.models import Effect, LanguageModel, McpTool, Provider

UNBROKEN = "x" * 90


@dataclass
class Tour:
    pages: list[str]
    edit: str
    artifact: str


def make_tour(troubles):
    admin = make_user("admin", "admin")
    pages = (
        _reviewing(troubles.sandbox, admin) + _operating(troubles) + _settings(admin) + _conversing(troubles.sandbox)
    )
    pages += _repairing(troubles.sandbox) + _coding(troubles.sandbox)
    holding.hold(actor="admin", reason=f"Bank migration {UNBROKEN}")
    edit, file = f"/approvals/{request_for('Open').id}/edit/", BlobUse.objects.exclude(name="").get()
    return Tour([*pages, edit], edit, f"/runs/{file.run_id}/artifacts/{file.id}/")


def _repairing(sandbox):
    names = ["kept", UNBROKEN]

    @tool(undo=lambda call, result: None)
    def enrol(name: str) -> str:
        return name

    @agent
    def enrolling():
        return [enrol(name) for name in names]

    original = sandbox.run(enrolling)
    names.pop()
    fork = original.fork("enrol#1").id
    return [f"/runs/{original.id}/fork/", *(f"/runs/{fork}/{page}" for page in ("", "compare/", "undo/?unreached"))]


def _coding(sandbox):
    @step(workspace=True)
    def write(text: str) -> None:
        (workspace() / UNBROKEN).write_text(f"kept\n{text}\n")
        log_lines.keep(context.place(), logging.LogRecord("tests", logging.WARNING, __file__, 1, text, (), None))

    @tool(workspace=True, approval=True)
    def push() -> None: ...

    @agent
    def coding(is_first: bool = True):
        if is_first:
            write("old")
            hand_over({"is_first": False})
        write(UNBROKEN)
        push()

    with mock.patch.object(log_lines, "LONG_SECONDS", 0):
        sandbox.run(coding)
    last = Step.objects.filter(name="write").latest("id")
    asked = Request.objects.get(run=last.run_id)
    return [f"/runs/{last.run_id}/", f"/runs/{last.run_id}/steps/{last.id}/", f"/approvals/{asked.id}/"]


def _reviewing(sandbox, admin):
    add_rule("large", 1000, escalate_to="treasury", hours=1, on_deadline="escalate", approvers=2)
    sandbox.run(bills, {"items": [bill(f"Late\u202e{UNBROKEN}", "5000"), bill("Edited"), bill("Open")]})
    question, plain = (sandbox.run(one).approvals[0]["id"] for one in (negotiation, letter))
    edited = decisions.approve(request_for("Edited"), admin, edit={"bill": {"amount": "1"}})
    sandbox.advance(timedelta(hours=2))
    overdue = Request.objects.get(amount=5000).id
    selection = f"/approvals/selection/?id={overdue}&id={edited.id}"
    return [
        "/password/",
        "/inbox/",
        "/inbox/?tab=decided",
        selection,
        f"{selection}&verdict=reject",
        *(f"/approvals/{one}/" for one in (overdue, edited.id, question, plain)),
    ]


def _operating(troubles):
    @tool(cost="0.25", provider=f"maps-{UNBROKEN}", repeatable=True)
    def locate(place: str) -> Artifact:
        return Artifact.create(place, name=f"{place}.txt")

    @agent
    def surveying():
        plan_version(Plan("Survey", (PlanStep(UNBROKEN, ("locate",)),), 2, 1, "The map is old."))
        locate(UNBROKEN)
        spawn(negotiation, {}, key=UNBROKEN)
        return each([Bill("One", Decimal(1)), Bill("Two", Decimal(2))], settle_bill)

    unknown, exhausted, crashed = troubles.unknown(), troubles.exhausted(), troubles.crashed()
    resting, over_budget = troubles.resting(), troubles.over_budget()
    rich = troubles.sandbox.run(surveying, key=UNBROKEN, labels={"customer": UNBROKEN})
    late._report(duplicate := Effect.objects.get(run=resting.id), "attempt 1 landed late")
    Provider.objects.update(state="suspended", detail=f"bad key {UNBROKEN}")
    return [
        "/overview/",
        "/runs/",
        *(f"/runs/{run.id}/" for run in (exhausted, crashed, unknown, over_budget)),
        *(f"/runs/{rich.id}/?tab={tab.name}" for tab in TABS),
        f"/runs/{exhausted.id}/steps/{Step.objects.get(run=exhausted.id).id}/",
        f"/runs/do/undo/?run={resting.id}",
        f"/runs/raise/?run={over_budget.id}",
        "/effects/",
        f"/effects/{duplicate.id}/",
        f"/providers/{Provider.objects.get().id}/resume/",
        "/spend/?by=agent&by=tenant&by=model&by=day",
        "/hold/",
        "/audit/?kind=wait",
    ]


def _conversing(sandbox):
    @tool(approval=True)
    def refund(order: str) -> None: ...

    @agent
    def assisting():
        return tool_loop(f"Refund {UNBROKEN}.", [refund], instructions="Be kind.")

    sandbox.model.says(*[calling(refund, order=order) for order in ("A1", UNBROKEN)])
    (run := sandbox.run(assisting)).approve()
    asked, step = Request.objects.get(run=run.id, status="pending"), Step.objects.filter(kind="model").last()
    return [f"/runs/{run.id}/?tab=conversation", f"/runs/{run.id}/steps/{step.id}/", f"/approvals/{asked.id}/"]


def _settings(admin):
    Tenant.objects.create(name=UNBROKEN)
    Route.objects.create(agent="bills", pool="finance")
    LanguageModel.objects.create(name="default", provider="openai", model_id="gpt-5-mini")
    McpTool.objects.create(server="files", name="read", digest="0" * 64, description=UNBROKEN, schema={"input": {}})
    digests.add_test(Channel.objects.create(name="team", addresses="team@example.com"), admin)
    Schedule.objects.create(name="nightly", agent="bills", cron="30 2 * * *")
    Note.objects.create(agent="bills", key="terms", text=UNBROKEN, written_at=clock.now())
    tokens.add(admin, "billing")
    addresses = ["/admin/", "/admin/auth/user/add/", f"/admin/approvals/rule/{Rule.objects.get().id}/delete/"]
    for model in site.sections:
        base = f"/admin/{address_of(model)}"
        addresses += [base, f"{base}{model.objects.latest('pk').pk}/change/"]
    return addresses
