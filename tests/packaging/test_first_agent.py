"""A team's first agent, on the installed wheel, set up only through what the manual describes."""

import json
import os
import re
import signal
import urllib.request

import pytest

from tests.packaging.conftest import CHECKOUT, use
from tests.support.console import PASSWORD, sign_in
from tests.support.launch import eventually

pytestmark = pytest.mark.timeout(600)

AGENT = """
import sys
from dataclasses import dataclass
from datetime import timedelta

from waypost import agent, generate, tool
from waypost.connectors import Http, McpServer, Secret

billing = Http(Secret("BILLING_URL"))
desk = McpServer("desk", command=[sys.executable, "desk.py"], env={"DESK_LOG": "tickets"})
open_ticket = desk.tool("open_ticket")


@dataclass
class Claim:
    order: str
    cents: int


@tool(idempotent_for=timedelta(hours=24))
def refund(order: str, cents: int) -> str:
    return billing.post("orders", order, "refunds", json={"cents": cents}).json()["id"]


@agent
def handle(complaint: str) -> str:
    claim = generate(complaint, output=Claim)
    return open_ticket(title=f"Refund {refund(claim.order, claim.cents)}")["id"]
"""


def succeed(installation, *arguments):
    result = installation.run(*arguments, WAYPOST_PASSWORD=PASSWORD)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def call(url, token, body=None):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as response:
        return json.load(response)


def add_mail_channel(page, url):
    page.goto(f"{url}/admin/")
    page.get_by_role("link", name="Notification channels").first.click()
    page.get_by_role("link", name="Add").last.click()
    page.get_by_label("Name", exact=True).fill("Reviewers")
    page.get_by_label("Mail the people who can act").check()
    page.get_by_label("Quiet time").fill("1 s")
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_text("Saved notification channel").wait_for()


def test_an_agent_goes_from_the_api_through_a_crash_and_a_reviewer_to_one_trace(
    from_wheel, installation, model_server, web, mail_server, collector, page
):
    use(from_wheel, installation)
    del installation.env["WAYPOST_ENV_FILE"]
    folder = installation.folder
    (folder / "support.py").write_text(AGENT)
    (folder / "desk.py").write_text((CHECKOUT / "tests/connectors/desk.py").read_text())
    (folder / ".env").write_text(
        f"WAYPOST_AGENTS=support\nWAYPOST_LEASE_SECONDS=8\nBILLING_URL={web.url}\nEMAIL_URL={mail_server.url}\n"
        f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.url}\n"
    )
    succeed(installation, "mcp", "desk")
    up = installation.launch("up").ready()
    model = ["model=openai-compatible:small", f"base_url={model_server.base_url()}", "input_price=1", "output_price=2"]
    succeed(installation, "models", "default", *model)
    succeed(installation, "adduser", "lead", "--role", "admin")
    succeed(installation, "adduser", "reviewer", "--role", "reviewer", "--email", "reviewer@example.com")
    succeed(installation, "adduser", "backend", "--role", "operator")
    token = succeed(installation, "token", "add", "backend", "--name", "help desk")
    sign_in(page, up.url, "lead")
    add_mail_channel(page, up.url)
    page.get_by_role("button", name="Sign out").click()
    model_server.script.append({"order": "A-2", "cents": 24_000})
    web.script.append("hang")

    run = call(f"{up.url}/api/v1/runs", token, {"agent": "handle", "input": {"complaint": "A-2 came broken."}})
    eventually(lambda: web.seen)
    os.kill(installation.pid("worker"), signal.SIGKILL)
    [notice] = eventually(lambda: mail_server.kept)
    page.goto(re.search(r"http\S+/approvals/\S+", notice.get_body(["plain"]).get_content())[0])
    page.get_by_label("Username").fill("reviewer")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_text("Refund made").first.wait_for()
    assert not (folder / "tickets").exists()
    page.get_by_role("button", name="Approve", exact=True).click()
    eventually(lambda: collector.named("invoke_agent handle"))

    ended = call(f"{up.url}/api/v1/runs/{run['id']}", token)
    assert (ended["status"], ended["result"]) == ("succeeded", "T-1")
    assert notice.recipients == ["reviewer@example.com"]
    assert len(model_server.requests) == 1
    first, again = web.seen
    assert first.headers["Idempotency-Key"] and first.headers["Idempotency-Key"] == again.headers["Idempotency-Key"]
    assert json.loads((folder / "tickets").read_text())["title"] == "Refund made"
    assert {span.trace for span in collector.spans} == {run["id"].replace("-", "")}
    assert {
        "invoke_agent handle > model generate > chat small",
        "invoke_agent handle > execute_tool refund",
        "invoke_agent handle > run.crashed",
        "invoke_agent handle > execute_tool desk_open_ticket > waiting approval",
    } <= collector.lineages()
    assert up.stop() == 0
    assert "Traceback" not in up.output
