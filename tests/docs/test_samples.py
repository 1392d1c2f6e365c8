"""Each page's Python samples are one module, which is imported and put to work."""

import gzip
import importlib
import re
import shutil
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal

import pytest
from django.core import mail
from django.core.management import call_command

from tests.connectors.test_mcp import Desk
from tests.docs import pages
from tests.notify.conftest import SIGNING_SECRET
from tests.support.in_process import make_user
from tests.support.model_server import calls
from waypost import ABSENT, Artifact, ToolCall, agent, signal, tool
from waypost.examples import shop
from waypost.notify import courier, dispatch
from waypost.notify.models import Channel
from waypost.runs.database import clock
from waypost.runs.declarations import registry
from waypost.testing import SandboxRun
from waypost.tools.connectors.mcp import server as mcp

REFUND = calls(("shop_refund", {"order": "A-2", "amount": 100}))


def take_out_agent_code():
    """Unregisters all but Waypost's own definitions and the shop's tools, and returns what it took."""
    stays = re.compile(r"waypost\.(?!examples\.)|waypost\.examples\.shop\.")
    return [
        versions.pop(version)
        for versions in registry._definitions.values()
        for version, definition in list(versions.items())
        if not stays.match(definition.origin)
    ]


@pytest.fixture
def save(request, monkeypatch, tmp_path):
    """Saves the samples of the test's page as a module, with loopback addresses for the hosts that they name."""
    [page] = request.node.get_closest_marker("page").args
    name = "samples_of_" + re.sub(r"\W", "_", page)
    monkeypatch.setattr(mcp, "servers", {})
    monkeypatch.setattr(shop, "refunds_file", lambda: tmp_path / "refunds")
    monkeypatch.syspath_prepend(tmp_path)

    def save(**hosts):
        code = "\n\n".join(pages.samples(page, "python"))
        code = re.sub(r"https://(\w+)\.example\.com", lambda found: hosts[found[1]], code)
        (tmp_path / f"{name}.py").write_text(code)
        importlib.invalidate_caches()
        return name

    others = take_out_agent_code()  # The samples use names that the examples and other tests have too.
    yield save
    take_out_agent_code()
    for definition in others:
        registry.register(definition)
    sys.modules.pop(name, None)


@pytest.fixture
def load(save):
    return lambda **hosts: importlib.import_module(save(**hosts))


@pytest.fixture
def model(sandbox, model_server):
    for name in ("default", "planner", "executor"):
        model_server.add_model(name)
    return model_server


def approved(run):
    assert run.approvals, run.explanation
    while run.approvals:
        run.approve()
    return run.result


def test_every_page_with_python_has_a_test():
    marks = [mark for test in globals().values() if callable(test) for mark in vars(test).get("pytestmark", ())]
    tested = {mark.args[0] for mark in marks if mark.name == "page"} | {"embedding.md", "tutorial.md"}

    assert {page.name for page in pages.PAGES if pages.samples(page.name, "python")} == tested


@pytest.mark.page("artifacts.md")
def test_a_log_is_compressed(load, sandbox):
    packed = sandbox.run(load().archive, {"log": Artifact.create("line", name="a.log")}).result
    assert (packed.name, gzip.decompress(packed.read())) == ("a.log.gz", b"line")


@pytest.mark.page("workspace.md")
def test_a_website_is_published_and_a_command_sees_only_its_folder(load, sandbox, tmp_path):
    samples = load()
    approved(sandbox.run(samples.website, {"archive": tmp_path / "site.tar"}))
    assert b"Open again." in (tmp_path / "site.tar").read_bytes()

    if not shutil.which("bwrap") or subprocess.run(["bwrap", "--unshare-all", "--bind", "/", "/", "true"]).returncode:
        pytest.skip("bubblewrap does not work here, so only the first sample was run.")
    run = sandbox.run(agent(name="work")(lambda: samples.shell(f"echo made >file; ls {tmp_path}")))
    assert run.files == {"file": b"made\n"} and "No such file" in run.result


@pytest.mark.page("streams.md")
def test_an_answer_is_printed_and_served(load, sandbox, capsys, rf):
    samples, request = load(), rf.get("/")
    sandbox.model.says("It left Lyon.")
    samples.print_answer(run := sandbox.run(samples.answer, {"question": "Where is it?"}))
    request.session = {"run": run.id}

    assert capsys.readouterr().out == "It left Lyon." and '"data": " Lyon."' in samples.reply(request).text


@pytest.mark.page("guard.md")
def test_an_unchecked_block_writes_its_file(load, sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert sandbox.run(load().heartbeat).status == "succeeded" and (tmp_path / "last-seen").exists()


@pytest.mark.page("long-calls.md")
def test_a_build_gives_its_programs_verdict(load, sandbox):
    runs = [sandbox.run(load().nightly, {"command": command}) for command in (["echo", "100%"], ["false"])]
    assert [run.result for run in runs] == [True, False]


@pytest.mark.page("chains.md")
@pytest.mark.slow
def test_a_tally_goes_on_in_its_successor(load, sandbox):
    run = sandbox.run(load().tally)
    for _ in range(101):
        signal(run.id, "amount", 2)
    run.signal("amount", 0)

    assert (run.result, run.report["chain"]["number"]) == (202, 2)


@pytest.mark.page("README.md")
def test_the_readme_mails_a_draft_once_it_is_approved(load, sandbox, model):
    model.script.append("We are sorry.")
    run = sandbox.run(load().answer_complaint, {"customer": "customer@example.com", "complaint": "It broke."})
    assert mail.outbox == []

    approved(run)

    assert [(sent.to, sent.body) for sent in mail.outbox] == [(["customer@example.com"], "We are sorry.")]


@pytest.mark.page("agents.md")
def test_a_rejected_claim_holds_up_no_other(load, sandbox):
    run = sandbox.run(load().settle_claims, {"numbers": ["B-2000", "A-1"]})
    run.reject()

    assert run.result == ["refused by test-reviewer-1", "payment for A-1"]


@pytest.mark.page("async.md")
def test_freight_is_booked_only_if_it_is_approved_in_time(load, sandbox):
    early, late = (sandbox.run(ship, {"carriers": ["railway", "ship"]}) for ship in [load().ship] * 2)
    assert approved(early) == "booked ship for 40"

    sandbox.advance(timedelta(hours=25))

    assert (late.result, late.approvals) == ("nobody approved it in a day", [])


@pytest.mark.page("budgets.md")
def test_paid_tools_are_charged(load, sandbox, web):
    samples = load(post=web.url)
    web.script.append((200, {}, {"valid": True}))

    @agent
    def write():
        return samples.check_address("1 Main Street") and samples.send_letter("1 Main Street", ["one", "two"])

    run = sandbox.run(write)

    assert (run.result, Decimal(run.report["spend"]["cost"])) == ("made", Decimal("0.045"))


@pytest.mark.page("connectors.md")
def test_the_connectors_reach_their_servers(save, sandbox, web, mail_server, settings, monkeypatch, tmp_path, request):
    desk = Desk(tmp_path)
    desk.start()
    request.addfinalizer(desk.socket.close)
    request.addfinalizer(desk.stop)
    monkeypatch.setenv("BILLING_TOKEN", "for-billing")
    monkeypatch.setenv("DESK_TOKEN", "for-the-desk")
    monkeypatch.setattr(mcp, "is_pinning", mcp.is_pinning)
    settings.WAYPOST_AGENTS = [save(billing=web.url, desk=desk.url.removesuffix("/mcp"))]
    call_command("mcp", "desk")
    samples = sys.modules[settings.WAYPOST_AGENTS[0]]

    @agent
    def work():
        return samples.refund("ch/1", 500), samples.remind("payer@example.com", "7").accepted

    assert approved(sandbox.run(work)) == ("made", ["payer@example.com"])
    assert approved(sandbox.run(samples.triage, {"title": "Printer"})) == {"id": "T-1", "title": "Printer"}
    [posted] = web.seen
    assert (posted.path, posted.headers["Authorization"]) == ("/v1/charges/ch%2F1/refunds", "Bearer for-billing")
    assert posted.headers["Idempotency-Key"] == posted.json["memo"]
    assert [sent["Subject"] for sent in mail_server.kept] == ["Invoice 7 is overdue"]

    web.script += [(200, {}, [{"id": "found"}]), (200, {}, [])]
    call = ToolCall("key", {}, clock.now())
    look_up = tool(read_only=True, name="look_up")(lambda: samples.find_refund(call))
    assert [look_up(), look_up()] == ["found", ABSENT]


@pytest.mark.page("deploys.md")
def test_new_runs_take_the_highest_version(load, sandbox):
    load()
    run = sandbox.run("returns", {"order": "A-1"})
    run.signal("parcel_inspected", "intact")

    assert (run.result, registry.agent("returns", 1).function.__name__) == ("intact", "returns_v1")


@pytest.mark.page("models.md")
def test_a_model_reads_an_invoice_and_holds_a_conversation(load, sandbox, model):
    samples = load()
    model.script += [{"lines": [1, 2], "total": 4}, {"lines": [1, 2], "total": 3}, REFUND, "Refunded."]

    assert sandbox.run(samples.read_invoice, {"file": Artifact.create("1 + 2", name="a.txt")}).result.total == 3
    assert approved(sandbox.run(samples.converse, {"request": "Refund A-2."})) == "Refunded."


@pytest.mark.page("notifications.md")
def test_a_webhook_is_verified(load, sandbox, web, monkeypatch):
    samples = load()
    monkeypatch.setenv("HOOK_SECRET", SIGNING_SECRET)
    Channel.objects.create(name="hook", kind="webhook", url=web.url, variable="HOOK_SECRET")
    run = sandbox.run(agent(name="refunding")(lambda: shop.refund("A-2", Decimal(100))))
    clock.offset += timedelta(seconds=16)
    courier.serve(*dispatch.claim_channels())

    [item] = samples.news_in(web.seen[0].body, dict(web.seen[0].headers), SIGNING_SECRET)

    assert (item["type"], item["run"]) == ("approval.requested", run.id)


@pytest.mark.page("patterns.md")
def test_each_pattern_comes_to_its_answer(load, sandbox, model):
    samples = load()
    model.script += [REFUND, "Refunded."]
    assert approved(sandbox.run(samples.help_desk, {"complaint": "Broken."})) == "Refunded."

    model.script += [{"steps": [{"instruction": "Refund.", "tools": ["shop_refund"]}]}, REFUND]
    model.script += [calls(("final_answer", {"answer": {"outcome": "done", "result": "Refunded."}}))]
    assert approved(sandbox.run(samples.refund_round, {"customer": "bakery"})) == ("Refunded.",)

    model.script += [calls(("cashier", {"brief": "Refund A-2."})), REFUND, "Refunded.", "All done."]
    assert approved(sandbox.run(samples.manager, {"task": "Refund what broke."})) == "All done."

    model.script += ["Guten Tag."]
    assert sandbox.run(samples.assistant, {"message": "Hello."}, user=make_user("owner")).result == "Guten Tag."
    assert "Answers in German" in model.requests[-1].text


@pytest.mark.page("conversations.md")
def test_a_support_chat_answers_while_its_refund_waits(load, sandbox, model, web):
    samples = load(chat=web.url)
    model.script += [REFUND, "I have asked.", "It is refunded."]
    run = SandboxRun(sandbox, samples.on_message("bakery", "Broken.", "m-1"))
    sandbox.settle()
    assert len(web.seen) == 1
    run.approve()

    assert [one.json["text"] for one in web.seen] == ["I have asked.", "It is refunded."]


@pytest.mark.page("frameworks.md")
def test_the_frameworks_agents_wait_for_their_approvals(load, sandbox, model):
    samples = load()
    model.script += [calls(("transfer_to_cashier", {})), calls(("refund", {"order": "A-2", "amount": 9})), "Refunded."]
    assert approved(sandbox.run(samples.support, {"complaint": "Broken."})) == "Refunded."

    model.script += [calls(("cancel", {"order": "A-2"})), "Cancelled."]
    assert approved(sandbox.run(samples.front_desk, {"request": "Cancel A-2."})) == "Cancelled."


@pytest.mark.page("pydantic-ai.md")
def test_a_pydantic_ai_agent_waits_for_its_approval(load, sandbox, model):
    model.script += [calls(("refund", {"order": "A-2", "amount": 100})), "Refunded."]

    assert approved(sandbox.run(load().shop_clerk, {"complaint": "Broken."})) == "Refunded."


@pytest.mark.page("testing.md")
@pytest.mark.slow
def test_the_sample_tests_pass(load, db, tmp_path, capsys):
    samples = load()
    folder = tmp_path / "refunded"
    folder.mkdir()

    for sandbox in samples.sandbox.__wrapped__(db):
        samples.test_a_refund_waits_a_day_and_then_for_a_person(sandbox, folder)
        samples.test_a_complaint_leads_to_a_refund(sandbox, tmp_path)
    samples.test_refunds_survive_crashes(db, folder)

    assert samples.listing(folder) == ["A1"]
    assert "[3/3]" in capsys.readouterr().err
