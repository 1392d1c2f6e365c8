import json
import socket
import sys
import threading
from pathlib import Path

import pytest
import uvicorn
from mcp import types
from mcp.server import Server

from tests.connectors import desk as desk_module
from tests.connectors.journal import everything_stored
from tests.console.test_ops_admin import save
from tests.support.launch import eventually
from tests.support.troubles import signed_in, text
from waypost import StepFailed, agent, call_tool, sleep
from waypost.connectors import McpServer, Secret
from waypost.runs.declarations.definitions import definition_of
from waypost.runs.errors import Refused, UsageError
from waypost.runs.models import Charge, Event
from waypost.tools.connectors.mcp import catalog, server, trust
from waypost.tools.models import McpTool, Provider

TICKET = {"id": "T-1", "title": "Printer"}


class Desk:
    """The help desk over HTTP. `cuts` is how many of the next calls lose their connection once the tool has run."""

    def __init__(self, folder):
        self.log, self.catalog = folder / "calls", folder / "desk.mcp.json"
        self.log.touch()
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}/mcp"
        self.cuts = 0
        self.tokens = set()

    def start(self, **options):
        app = desk_module.build(self.log, on_call=self._cut, **options).streamable_http_app()

        async def watched(scope, receive, send):
            self.tokens.add(dict(scope.get("headers", ())).get(b"authorization"))
            await app(scope, receive, send)

        self.server = uvicorn.Server(uvicorn.Config(watched, log_config=None, log_level="critical"))
        self.thread = threading.Thread(target=self.server.run, args=([self.socket.dup()],), daemon=True)
        self.thread.start()
        eventually(lambda: self.server.started)

    def stop(self):
        self.server.should_exit = True
        self.thread.join(30)

    def _cut(self):
        if self.cuts:
            self.cuts -= 1
            for connection in list(self.server.server_state.connections):
                connection.transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    @property
    def calls(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]

    def declare(self, **options):
        return McpServer("desk", url=self.url, catalog=self.catalog, **options)

    def pin(self):
        self.declare()
        catalog.write(self.catalog, server.servers["desk"].listed())

    def trust(self, **fields):
        row = trust.row_for("desk", catalog.read(self.catalog)["open_ticket"])
        McpTool.objects.filter(id=row.id).update(**fields)


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    desk.start()
    desk.pin()
    yield desk
    desk.stop()
    desk.socket.close()


def helper(tool):
    @agent(tools=[tool])
    def helping(title: str = "Printer", nap: int = 0):
        try:
            ticket = tool(title=title)
        except StepFailed as error:
            return str(error)
        if nap:
            sleep(nap)
        return ticket

    return helping


def test_a_servers_tools_are_declared_from_the_catalog_with_the_server_down(desk):
    desk.stop()
    ticket, environment = desk.declare().tools()
    assert (ticket.__name__, ticket.__doc__) == ("desk_open_ticket", "Opens a ticket.")
    assert definition_of(environment).name == "desk_show_environment"
    schema = definition_of(ticket).parameters.schema
    assert (schema["required"], schema["properties"]["priority"]["default"]) == (["title"], 3)


def test_a_tool_needs_approval_whatever_its_hints_say_and_an_edit_must_fit_its_schema(sandbox, desk):
    tool = desk.declare().tool("open_ticket")
    run = sandbox.run(helper(tool))
    assert (run.reason, desk.calls) == ("approval", [])
    assert McpTool.objects.get().hints["readOnlyHint"] is True
    with pytest.raises(Refused, match="priority"):
        run.approve(edit={"priority": "high"})
    run.approve(edit={"priority": 1})
    assert (run.result, desk.calls) == (TICKET, [{"title": "Printer", "priority": 1}])
    with pytest.raises(UsageError, match="needs approval"):
        tool(title="Outside a run")


def test_replay_needs_neither_the_server_nor_the_same_trust(sandbox, desk):
    desk.trust(needs_approval=False)
    run = sandbox.run(helper(desk.declare().tool("open_ticket")), {"nap": 60})
    desk.stop()
    desk.trust(needs_approval=True, safety="read_only")
    sandbox.advance(61)
    assert (run.result, len(desk.calls)) == (TICKET, 1)


def test_approval_in_the_code_is_a_floor(sandbox, desk):
    desk.trust(needs_approval=False)
    helping = helper(desk.declare().tool("open_ticket", approval=lambda title, priority: title == "Fire"))
    assert [sandbox.run(helping, {"title": title}).status for title in ("Fire", "Printer")] == ["waiting", "succeeded"]


@pytest.mark.parametrize(
    "safety, status, calls, effects",
    [
        ("unsafe", "blocked", 1, ["unknown"]),
        ("repeatable", "succeeded", 2, ["done"]),
        ("read_only", "succeeded", 2, []),
    ],
)
def test_a_broken_stream_is_sent_again_only_where_an_admin_allows_it(sandbox, desk, safety, status, calls, effects):
    desk.trust(needs_approval=False, safety=safety)
    desk.cuts = 1
    run = sandbox.run(helper(desk.declare().tool("open_ticket")))
    sandbox.advance(3600)
    assert (run.status, len(desk.calls), [effect["status"] for effect in run.effects]) == (status, calls, effects)


def test_a_call_in_doubt_goes_on_once_an_admin_says_that_the_tool_only_reads(sandbox, desk):
    desk.trust(needs_approval=False)
    desk.cuts = 1
    run = sandbox.run(helper(desk.declare().tool("open_ticket")))
    sandbox.advance(3600)
    desk.trust(safety="read_only")
    run.resume()
    assert (run.result, [effect["status"] for effect in run.effects]) == (TICKET, ["done"])


def test_a_reported_error_proves_nothing_of_a_write_and_reaches_the_agent_from_a_read(sandbox, desk):
    desk.trust(needs_approval=False)
    helping = helper(desk.declare().tool("open_ticket"))
    run = sandbox.run(helping, {"title": "fail"})
    sandbox.advance(3600)
    assert (run.reason, len(desk.calls)) == ("effect_unknown", 1)
    desk.trust(safety="read_only")
    assert "MCP server desk reported an error" in sandbox.run(helping, {"title": "fail"}).result


def test_a_changed_schema_is_noticed_before_the_call_and_loses_the_admins_trust(sandbox, desk):
    desk.trust(needs_approval=False)
    helping = helper(desk.declare().tool("open_ticket"))
    desk.stop()
    desk.start(changed=True)
    run = sandbox.run(helping)
    assert (run.reason, run.effects[0]["status"], desk.calls) == ("error", "proposed", [])
    assert "has changed the schema of open_ticket" in run.explanation and "fee" in run.explanation

    desk.pin()
    helper(desk.declare().tool("open_ticket"))
    run.resume()
    assert (run.reason, desk.calls) == ("approval", [])
    run.approve()
    assert run.result == TICKET


def test_a_server_that_is_down_leaves_nothing_in_doubt(sandbox, long_backoff, desk, closed_port):
    desk.trust(needs_approval=False)
    desk.url = f"http://127.0.0.1:{closed_port}/mcp"
    run = sandbox.run(helper(desk.declare().tool("open_ticket")))
    assert (run.reason, run.effects[0]["status"]) == ("retry", "proposed")
    assert "could not be reached" in run.explanation


def test_a_redirect_to_another_server_is_not_followed(web_servers, tmp_path):
    web, other = web_servers(), web_servers()
    web.script += [(307, {"Location": other.url})] * 5
    McpServer("moved", url=web.url, catalog=tmp_path / "none")
    with pytest.raises(Refused, match="could not be reached"):
        server.servers["moved"].listed()
    assert web.seen and other.seen == []


@pytest.mark.parametrize(
    "pages",
    [
        {None: ("a", ""), "": ("b", "2"), "2": ("c", None)},
        {None: ("", ""), "": ("", "2"), "2": ("abc", None)},
        {None: ("abc", ""), "": ("abc", "")},
        {None: ("ab", "2"), "2": ("c", ""), "": ("ab", "2")},
    ],
    ids=["a cursor", "empty pages", "meant as the end", "meant as the end of several"],
)
def test_an_empty_cursor_loses_no_tool(desk, monkeypatch, pages):
    async def list_page(context, params):
        names, cursor = pages[params and params.cursor]
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in names]
        return types.ListToolsResult(tools=tools, next_cursor=cursor)

    monkeypatch.setattr(desk_module, "build", lambda *_, **__: Server("desk", on_list_tools=list_page))
    desk.stop()
    desk.start()
    assert list(server.servers["desk"].listed()) == ["a", "b", "c"]


def test_a_token_is_sent_but_never_stored(sandbox, desk, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", "a-desk-token")
    desk.trust(needs_approval=False)
    declared = desk.declare(headers={"Authorization": Secret("DESK_TOKEN", prefix="Bearer ")})
    assert sandbox.run(helper(declared.tool("open_ticket"))).result == TICKET
    assert b"Bearer a-desk-token" in desk.tokens and "a-desk-token" not in everything_stored()


@pytest.mark.parametrize(
    "arguments, problem", [({}, "required"), ({"title": 5}, "title: 5 is not"), ({"title": "", "prio": 1}, "no such")]
)
def test_arguments_that_do_not_fit_reach_neither_a_reviewer_nor_the_server(desk, arguments, problem):
    with pytest.raises(TypeError, match=problem):
        desk.declare().tool("open_ticket")(**arguments)


def test_mistakes_in_a_declaration_are_named(desk, tmp_path):
    with pytest.raises(TypeError, match="Admins say"):
        desk.declare().tool("open_ticket", read_only=True)
    with pytest.raises(Refused, match="lists open_ticket, show.environment"):
        desk.declare().tool("close_ticket")
    with pytest.raises(ValueError, match="either command="):
        McpServer("desk", command="desk --stdio")
    desk.catalog.write_text("[]")
    with pytest.raises(Refused, match="not a catalog"):
        desk.declare().tools()


MODULE = """
import sys
from waypost import agent
from waypost.connectors import McpServer, Secret

desk = McpServer(
    "desk", command=[sys.executable, {program!r}], env={{"DESK_LOG": {log!r}, "TOKEN": Secret("DESK_TOKEN")}}
)

@agent(tools=desk.tools(timeout=90))
def helping():
    return [desk.tool("open_ticket")(title="Printer"), desk.tool("show.environment")()]
"""


def test_a_stdio_server_is_pinned_by_the_command_and_called_by_a_worker(cluster, tmp_path):
    log = tmp_path / "calls"
    (tmp_path / "helpdesk.py").write_text(MODULE.format(program=desk_module.__file__, log=str(log)))
    cluster.load("helpdesk").env |= {"PYTHONPATH": str(tmp_path), "DESK_TOKEN": "a-desk-token"}
    assert "`waypost mcp desk` writes it" in cluster.command("agents").stderr

    (pinned,) = cluster.json("mcp")
    assert Path(pinned["catalog"]).samefile(tmp_path / "desk.mcp.json")
    assert [tool["change"] for tool in pinned["tools"]] == ["added", "added"]
    assert McpTool.objects.update(needs_approval=False) == 2

    cluster.start_worker()
    ticket, environment = cluster.json("submit", "helping", "--wait")["result"]
    assert (ticket, len(log.read_text().splitlines())) == (TICKET, 1)
    assert json.loads(environment)["TOKEN"] == "••••••" and "DATABASE_URL" not in environment
    assert "a-desk-token" not in everything_stored()

    log.with_suffix(".changed").touch()
    checked = cluster.command("mcp", "--check")
    assert checked.returncode == 1 and "changed   open_ticket" in checked.stdout
    assert "fee" not in (tmp_path / "desk.mcp.json").read_text()


def test_what_a_stdio_server_prints_is_logged_without_its_secrets(tmp_path, monkeypatch, caplog, capfd):
    monkeypatch.setenv("DESK_LOGIN", "a-desk-login")
    complains = [sys.executable, "-c", "import os; exit('Refused: ' + os.environ['LOGIN'])"]
    McpServer("desk", command=complains, env={"LOGIN": Secret("DESK_LOGIN")}, catalog=tmp_path / "tools.json")

    with pytest.raises(Refused, match="could not be reached"):
        server.servers["desk"].listed()

    assert "MCP server desk printed: Refused: ••••••" in caplog.text
    assert "a-desk-login" not in caplog.text + capfd.readouterr().err


def test_an_admin_clears_a_tool_in_the_console_and_that_is_recorded(sandbox, desk):
    helping, admin = helper(desk.declare().tool("open_ticket")), signed_in("admin")
    assert sandbox.run(helping).reason == "approval"
    page = save(admin, McpTool.objects.get(), needs_approval="", safety="repeatable")
    assert "Opens a ticket." in text(page) and "priority" in text(page)
    assert "Not needed" in text(admin.get("/admin/tools/mcptool/"))
    assert Event.objects.get(kind="setting.changed").actor == "admin"
    assert sandbox.run(helping).result == TICKET


def test_a_provider_is_charged_with_the_call_but_not_blamed_for_a_changed_schema(sandbox, desk):
    desk.trust(needs_approval=False)
    helping = helper(desk.declare().tool("open_ticket", provider="desk"))
    assert sandbox.run(helping).result == TICKET
    assert Charge.objects.get().provider == "desk"
    desk.stop()
    desk.start(changed=True)
    assert (sandbox.run(helping).reason, Provider.objects.get().state) == ("error", Provider.State.OK)


def test_a_models_arguments_are_checked_against_the_servers_schema(sandbox, desk):
    desk.trust(needs_approval=False)
    tool = desk.declare().tool("open_ticket")

    @agent
    def following_a_model():
        try:
            call_tool(tool, {"title": "Printer", "priority": "high"})
        except Refused as error:
            return [str(error), call_tool(tool, {"title": "Printer"})]

    refusal, ticket = sandbox.run(following_a_model).result
    assert "priority: 'high' is not of type 'integer'" in refusal and (ticket, len(desk.calls)) == (TICKET, 1)
