"""Has each command print its JSON, on runs that fill every list, and notes the fields."""

import io
import json
from contextlib import suppress

from django.core.management import call_command
from django.db.models import TextField
from django.db.models.functions import Cast

from tests.support.in_process import make_user
from waypost import Description, agent, ask, each, progress, spawn, step, tool, wait_for, workspace
from waypost.approvals.models import Rule
from waypost.connectors import McpServer
from waypost.testing import CrashReport
from waypost.testing.crash.report import Row
from waypost.testing.crash.session import CrashTest
from waypost.tools.connectors.mcp import server
from waypost.tools.connectors.mcp.catalog import Entry
from waypost.tools.models import Effect, Provider

# These hold a user's values.
OPAQUE = ("answer", "answer_schema", "arguments", "input", "inputs", "labels", "output", "result", "value")
TYPES = {str: "text", bool: "a boolean", int: "a number", float: "a number", list: "a list", dict: "an object"}


def fields(value, path=""):
    if path:
        yield f"gives {path}"
    if value is None or path.rpartition(".")[2] in OPAQUE:
        return
    yield f"gives {path or 'all'} as {TYPES[type(value)]}"
    for name, item in value.items() if isinstance(value, dict) else ():
        yield from fields(item, f"{path}.{name}".lstrip("."))
    for item in value if isinstance(value, list) else ():
        yield from fields(item, f"{path}[]")


class Printed(dict):
    def __call__(self, *arguments, variant=""):
        output = io.StringIO()
        with suppress(SystemExit):
            call_command(*arguments, "--json", stdout=output, stderr=io.StringIO())
        data = json.loads(output.getvalue())
        self.setdefault(f"json {arguments[0]} {variant}".strip(), set()).update(fields(data))
        return data


def define():
    def describe(amount):
        return Description("Pay", amount, "EUR", {"Invoice": {"Total": amount}})

    @tool(approval=True, cost="0.01", provider="bank", describe=describe)
    def pay(amount: int) -> str:
        if amount == 2:
            raise ValueError
        return "paid"

    @agent
    def idle():
        wait_for("go")

    @agent
    def busy():
        """Has some of everything."""
        progress(1, 2)
        spawn(idle, {})
        each([1, 2, 3, 0], lambda amount: pay(amount) if amount else ask("Well?"))

    return busy


def json_fields(sandbox, monkeypatch, tmp_path):
    show = Printed()
    make_user("ann", "admin")
    run = sandbox.run(define())
    _deciding(show, run)
    sandbox.advance(60)
    _operating(show, run)
    _checking(show, monkeypatch)
    _administering(show, monkeypatch, tmp_path)
    show("cancel", run.id)
    _repairing(show, sandbox)
    write = step(name="write", workspace=True)(lambda: (workspace() / "file").write_text("text"))
    show("workspace", sandbox.run(agent(name="writing")(lambda: write())).id)
    return {subject: sorted(facts) for subject, facts in show.items()}


def _deciding(show, run):
    first, second, third, question = (one["id"] for one in run.approvals)
    show("approvals")
    show("approve", first, second, "--as=ann")
    # Two approvers leave the edit pending.
    rule = Rule.objects.create(name="twice", tool="pay", approvers=2)
    third = show("approve", third, "--as=ann", '--edit={"amount": 4}')[0]["id"]
    rule.delete()
    show("approvals")
    show("reject", third, "--as=ann", "--reason=no")
    show("answer", question, '"yes"', "--as=ann")


def _operating(show, run):
    show("agents"), show("runs"), show("budget", run.id), show("submit", "idle")
    effects = show("show", run.id)["effects"]
    show("show", run.id, "--step", effects[0]["step"], variant="--step")
    show("signal", run.id, "go"), show("pause", run.id), show("resume", run.id)
    show("resolve", effects[1]["id"], '--happened="paid"')


def _checking(show, monkeypatch):
    @agent
    def broken():
        raise ValueError

    @agent(policy="missing")
    def unfunded(): ...

    run = show("submit", "broken")["id"]
    Rule.objects.create(name="stale", tool="gone")
    show("resume", run, "--explain", variant="--explain")
    Effect.objects.filter(status="done").update(tool="gone", once=Cast("id", TextField()))
    show("deploycheck"), show("retire", "gone"), show("doctor")
    # A real crash test takes seconds, and the command prints whatever report it gets.
    report = CrashReport("idle", [Row("call", "fault", "same", ["text"], ["text"])], 1, 0, True, ["text"], 1.0)
    monkeypatch.setattr(CrashTest, "__post_init__", lambda self: None)
    monkeypatch.setattr(CrashTest, "run", lambda self: report)
    show("crashtest", "idle", "--yes")


def _repairing(show, sandbox):
    amounts = [1, 2]

    @tool(undo=lambda call, result: None)
    def post(amount: int) -> str:
        return "posted"

    @agent
    def ledger():
        return [post(amount) for amount in amounts]

    show("hold", "--lift")
    run = sandbox.run(ledger)
    show("fork", run.id, "--from=post#1", "--explain", variant="--explain")
    amounts[1] = 3
    show("rehearse", "ledger")
    del amounts[1]
    fork = show("fork", run.id, "--from=post#1")["id"]
    sandbox.settle()
    show("show", fork), show("show", fork, "--compare", variant="--compare"), show("undo", fork, "--unreached")


def _administering(show, monkeypatch, tmp_path):
    show("models", "default", "model=openai:any", "input_price=1", "output_price=1", "context_size=1000")
    show("providers", Provider.objects.get().name, "max_per_minute=1", "max_concurrent=1")
    token = show("token", "add", "ann", "--name=billing", "--days=1", variant="add")
    show("token", "list", variant="list"), show("token", "revoke", token["id"], variant="revoke")
    show("tenant", "add", "acme", "--policy=default", "--max-running=2", variant="add")
    show("tenant", "list", variant="list"), show("spend", "--by=agent,tenant,model,day")
    show("prune"), show("prune", "--dry-run", variant="--dry-run")
    show("hold", "--reason=audit"), show("restored", "--taken-at=2020-01-01T00:00Z")
    monkeypatch.setattr(server, "servers", {})
    monkeypatch.setattr(server, "is_pinning", server.is_pinning)
    monkeypatch.setattr(server.Server, "listed", lambda self: {"open": Entry("open", "", {}, None, {})})
    McpServer("desk", command=["unused"], catalog=tmp_path / "desk.json")
    show("mcp")
