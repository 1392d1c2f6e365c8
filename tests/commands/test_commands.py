"""The commands, called in-process through the same entry point as from a shell."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from django.contrib.auth import authenticate
from django.core.management import CommandError, call_command, load_command_class
from pydantic import BaseModel, Field

from tests.support.in_process import make_user
from waypost import Artifact, Fail, agent, ask, source, spawn, step, tool, wait_for
from waypost.checks import health
from waypost.runs.control.explain import explanation, explanations
from waypost.runs.database import clock
from waypost.runs.models import Blob, BudgetPolicy, Route, Run, Worker
from waypost.runs.worker import sweeper


@pytest.fixture
def waypost(sandbox, capsys, monkeypatch):
    """Runs a command, and returns its exit code, output and notes."""
    monkeypatch.setattr("django.core.management.base.connections.close_all", lambda: None)
    monkeypatch.setattr("waypost.management.commands.submit.time.sleep", lambda _: sandbox.settle())

    def run(name, *arguments):
        try:
            load_command_class("waypost", name).run_from_argv(["waypost", name, *map(str, arguments)])
            code = 0
        except SystemExit as ending:
            code = ending.code
        captured = capsys.readouterr()
        sandbox.settle()
        return code, captured.out, captured.err

    run.json = lambda *arguments: json.loads(run(*arguments, "--json")[1])
    return run


@pytest.fixture(autouse=True)
def agents():
    @tool(approval=True)
    def pay(amount: Decimal):
        return f"paid {amount}"

    @agent
    def echo(code: str, amount: Decimal = Decimal(0), days: list[int] = (), file: Path | None = None, loose=None):
        """Gives back what it gets."""
        if code == "fail":
            raise Fail("as asked")
        return code, amount, days, file, loose

    @agent
    def pays():
        return pay(Decimal(100)), ask("And?"), wait_for("closed")


def test_values_are_read_as_the_signature_says_and_paths_are_made_absolute(waypost, tmp_path):
    (tmp_path / "input.json").write_text('{"code": "file", "amount": 0.1234567890123456789012}', encoding="utf-8-sig")
    pairs = ("code=007", "days=[1, 2]", "--wait", "file=~$a.csv", 'loose={"a": 1}')
    shown = waypost.json("submit", "echo", *pairs, "--input", tmp_path / "input.json")
    assert shown["result"] == ["007", "0.1234567890123456789012", [1, 2], str(Path.cwd() / "~$a.csv"), {"a": 1}]
    assert {"id", "agent", "status", "reason", "explanation", "spend", "waits", "steps", "effects", "approvals"} < set(
        shown
    )


@pytest.mark.parametrize(("arguments", "code"), [(("echo", "code=a"), 0), (("echo", "code=fail"), 1), (("pays",), 3)])
def test_the_exit_code_of_wait_says_how_it_went(waypost, arguments, code):
    assert waypost("submit", *arguments, "--wait")[0] == code


def test_with_no_worker_submit_saves_the_run_and_says_so(waypost):
    code, output, notes = waypost("submit", "echo", "code=a")
    assert code == 0 and "No live worker" in notes and "No worker is running" in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("submit nobody", "Known agents: "),
        ("submit echo", "code: this is required"),
        ("submit echo code=a amount=lots", "amount: Input should be a valid decimal"),
        ('submit echo code=a days=[1,"x"]', "days: 1: Input should be a valid integer"),
        ("submit echo code", "not of the form name=value"),
        ("submit echo code=a code=b", "given twice"),
        ("submit echo --input /nowhere.json", "No such file"),
        ("submit echo code=a --as nobody", "no user named 'nobody'"),
        ("submit echo code=a --policy none", "no budget policy named 'none'"),
        ("submit echo code=a --key=", "--key is empty"),
        ("submit echo code=a --as=", "--as is empty"),
        ("submit echo code=a --policy=", "--policy is empty"),
        ("submit echo code=a file=", "file is empty"),
        ("show 12345678", "There is no run 12345678"),
        ("show \udc80", "There is no run"),
        ("show RUN --step nothing", "has no step"),
        ("runs --limit 0", "--limit"),
        ("resume RUN", "is not blocked"),
        ("resume RUN --to-version 2", "No live worker serves version 2"),
        ("cancel RUN --as reviewer", "does not have the operator role"),
        ("signal RUN closed {", "not valid JSON"),
        ("signal RUN closed 1e9999999999999999999999", "too large"),
        ("resolve abcd --did-not-happen", "There is no effect"),
        ("approve REQUEST abcd --as reviewer", "There is no request abcd"),
        ("approve REQUEST --as viewer", "reviewer role"),
        ("approve REQUEST --as \udc80", "no user named"),
        ("approve REQUEST --as reviewer --edit [1]", "JSON object"),
        ("reject REQUEST --as reviewer --reason=", "--reason is empty"),
        ("answer REQUEST 1 --as reviewer", "is not a question"),
        ("adduser reviewer --role admin", "already exists"),
        ("adduser new --role viewer --group admin", "admin is a role"),
        ("resume RUN --explain --to-version 0", "no version 0"),
        ("token list nobody", "no user named"),
        ("providers \udc80 max_per_minute=1", "not UTF-8"),
        ("models m model=openai:\udc80", "not UTF-8"),
        ("worker --concurrency 0", "--concurrency"),
    ],
    ids=ascii,
)
def test_a_mistake_gets_one_sentence_and_exit_code_2_and_changes_nothing(waypost, sandbox, arguments, cause):
    make_user("reviewer", "reviewer"), make_user("viewer", "viewer")
    run = sandbox.run("pays")
    before = run.report
    code, output, notes = waypost(*arguments.replace("RUN", run.id).replace("REQUEST", run.approvals[0]["id"]).split())
    assert (code, output, len(notes.splitlines())) == (2, "", 1) and cause in notes
    assert (run.report, Run.objects.count()) == (before, 1)


def test_the_tokens_of_a_deactivated_user_are_listed(waypost):
    leaver = make_user("leaver", "operator")
    waypost("token", "add", "leaver", "--name=billing")
    type(leaver).objects.update(is_active=False)
    assert [token["status"] for token in waypost.json("token", "list", "leaver")] == ["suspended"]


@pytest.mark.slow
def test_a_run_is_edited_answered_paused_and_signalled_to_its_end(waypost, sandbox):
    make_user("reviewer", "reviewer")
    run = sandbox.run("pays")
    (request,) = waypost.json("approvals", "--run", run.id)
    assert request["arguments"] == {"amount": "100"} and request["due"]
    assert "is approved" in waypost("approve", request["id"], "--as", "reviewer", "--edit", '{"amount": 40}')[1]
    assert "already edited by reviewer" in waypost("reject", request["id"], "--as", "reviewer", "--reason", "no")[2]
    waypost("answer", run.approvals[0]["id"], '"more"', "--as", "reviewer")
    assert waypost.json("pause", run.id)["reason"] == "paused"
    waypost("signal", run.id, "closed", "true")
    assert waypost.json("resume", run.id, "--explain")["reused"] == ["pay#0", "ask#0"]
    assert run.reason == "paused"
    waypost("resume", run.id)

    assert run.result == ("paid 40", "more", True)
    assert [one["id"] for one in waypost.json("runs", "--status", "succeeded")] == [run.id]
    checkpoint = waypost.json("show", run.id, "--step", "pay#0")
    for_people = [waypost("show", run.id, *more)[1] for more in ((), ("--step", "pay#0"))]
    assert checkpoint["status"] == "verified"
    assert [("finished" in said, "verified" in said) for said in for_people] == [(True, False)] * 2
    assert (checkpoint["inputs"], checkpoint["effect"]["arguments"]) == ({"amount": "100"}, {"amount": "40"})
    assert "echo (version 1) code=str [amount=Decimal]" in waypost("agents")[1]


def test_agents_lists_a_constrained_parameter_by_its_type(waypost):
    @agent
    def counted(count: Annotated[int, Field(gt=0)]):
        return count

    assert "counted (version 1) count=int\n" in waypost("agents")[1]


def test_explain_shows_a_block_and_what_accept_would_do(waypost, sandbox):
    data = [1]

    @source
    def read():
        return data[0]

    @step
    def finish(): ...

    @agent
    def work():
        read(), wait_for("go"), finish()

    run = sandbox.run(work)
    data[0] = 2
    run.signal("go")
    assert "It would block (source_changed)" in waypost("resume", run.id, "--explain")[1]
    assert waypost.json("resume", run.id, "--explain", "--accept")["redone"] == ["signal wait_for:go#0 (again)"]
    assert run.reason == "source_changed"


def test_approvals_of_a_run_in_the_middle_of_a_tree_are_those_of_all_below_it(waypost, sandbox):
    @agent
    def nested(depth: int):
        child = spawn(nested, {"depth": depth + 1}) if depth < 3 else None
        return ask(f"At {depth}?"), child

    (child,) = sandbox.run(nested, {"depth": 0}).report["children"]
    assert sorted(one["summary"] for one in waypost.json("approvals", "--run", child)) == ["At 1?", "At 2?", "At 3?"]


def test_an_agents_text_cannot_steer_the_terminal(waypost):
    output = waypost("submit", "echo", "code=\x1b[2J\u202e", "--wait")[1]
    assert "\x1b" not in output and "\u202e" not in output and "\\u202e" in output


def test_adduser_takes_a_good_password_from_the_environment(waypost, monkeypatch, rf):
    monkeypatch.setenv("WAYPOST_PASSWORD", "short")
    assert "too short" in waypost("adduser", "controller", "--role", "reviewer")[2]
    monkeypatch.setenv("WAYPOST_PASSWORD", "a-longer-phrase")
    assert waypost("adduser", "controller", "--role", "reviewer", "--group", "finance")[0] == 0
    user = authenticate(rf.post("/"), username="controller", password="a-longer-phrase")
    assert {group.name for group in user.groups.all()} == {"waypost:reviewer", "finance"}


def test_explain_runs_no_tool_from_an_agents_thread_and_keeps_its_prints_out_of_the_json(waypost, sandbox):
    sent, deployed = [], []

    @tool
    def send():
        sent.append(1)

    @agent
    def work():
        if deployed:
            print("sending")
            with ThreadPoolExecutor() as pool:
                pool.submit(send).result()
        wait_for("go")

    run = sandbox.run(work)
    deployed.append(True)
    assert "in a thread of its own" in waypost.json("resume", run.id, "--explain")["blocks"][0]["detail"]
    assert sent == []


@pytest.mark.parametrize("others", [[], ["other@1"]])
def test_all_advice_for_an_empty_pool_names_the_pool(db, others):
    Route.objects.create(agent="pays", pool="finance")
    now = clock.now()
    times = {"started_at": now, "heartbeat_at": now, "expires_at": now + timedelta(days=1)}
    Worker.objects.create(host="elsewhere", pid=1, concurrency=1, serves=others, **times)
    notes = io.StringIO()
    call_command("submit", "pays", stdout=io.StringIO(), stderr=notes)
    run = Run.objects.get()
    with pytest.raises(health.Unwell) as unwell:
        health._served()
    said = [notes.getvalue(), explanation(run), explanations([run])[run.id], str(unwell.value)]

    Run.objects.update(changed_at=now - timedelta(hours=1))
    sweeper.match_versions()
    run.refresh_from_db()
    assert run.status == ("blocked" if others else "queued")
    for text in [*said, explanation(run)]:
        assert "`waypost worker --pool finance`" in text and "--accept" not in text


def test_a_run_that_waits_for_a_blocked_descendant_says_that_an_operator_is_needed(waypost, sandbox):
    leaf = agent(name="leaf")(lambda: wait_for("go"))
    middle = agent(name="middle")(lambda: spawn(leaf, {}).result())
    top = sandbox.run(agent(name="top")(lambda: spawn(middle, {}).result()))
    aside = sandbox.run(agent(name="aside")(lambda: (spawn(leaf, {}), wait_for("go"))))
    assert "operator" not in top.explanation

    for run in Run.objects.filter(agent="leaf"):
        waypost("pause", run.id)
    needed = f"An operator is needed, because leaf {Run.objects.get(agent='leaf', root=top.id).id} is blocked (paused)."
    assert needed in top.explanation and "operator" not in aside.explanation
    assert {one["agent"] for one in waypost.json("runs") if needed in one["explanation"]} == {"top", "middle"}


def test_a_new_provider_is_announced_with_a_warning_if_nothing_uses_it(waypost, settings):
    settings.WAYPOST_MODEL = "openai:any"
    tool(name="wire", provider="bank")(lambda: None)
    notes = [waypost("providers", name, "max_concurrent=2")[2] for name in ("opnai", "openai", "bank", "bank")]
    assert "created, but no model and no tool" in notes[0] and "Did you mean openai?" in notes[0]
    assert notes[1:] == ["Provider openai was created.\n", "Provider bank was created.\n", ""]


def test_a_signal_is_credited_to_the_operator_who_is_named(waypost, sandbox):
    make_user("olga", "operator"), make_user("vera", "viewer")
    run = sandbox.run("pays")
    assert [waypost("signal", run.id, "closed", "--as", name)[0] for name in ("vera", "olga")] == [2, 0]
    assert Run.objects.get().events.get(kind="signal.sent").actor == "olga"


@dataclass(frozen=True)
class Job:
    source: Path
    scan: Artifact | None = None


class Batch(BaseModel):
    jobs: dict[str, Job]
    logs: frozenset[Path] = Field(default=frozenset(), alias="logFiles")


def test_paths_are_made_absolute_and_files_become_artifacts_at_any_depth(waypost, tmp_path, monkeypatch):
    @agent
    def files(one: Artifact, more: tuple[Artifact, ...], pair: tuple[str, Path], batch: Batch, either: str | Artifact):
        job = batch.jobs["a"]
        return [file.read().decode() for file in (one, *more, job.scan)], [pair[1], job.source, *batch.logs], either

    monkeypatch.chdir(tmp_path)
    Path("2024").write_text("year"), Path("a.pdf").write_text("pdf")
    batch = {"jobs": {"a": {"source": "in", "scan": "a.pdf"}}, "logFiles": ["log"]}
    given = {"one": "2024", "more": '["a.pdf"]', "pair": '["", "p"]', "batch": json.dumps(batch), "either": "a.pdf"}

    def submit(*flags, **changes):
        return waypost("submit", "files", *(f"{name}={text}" for name, text in (given | changes).items()), *flags)

    for changes, said in (
        ({"one": "gone.pdf"}, "one: the file gone.pdf cannot be read"),
        ({"more": '["."]'}, "more.0: the file . cannot be read"),
        ({"one": ""}, "one is empty"),
        ({"pair": '["a", ""]'}, "pair.1 is empty"),
        ({"batch": '{"jobs": {"a": {"source": ""}}}'}, "batch.jobs.a.source is empty"),
        ({"batch": '{"jobs": {}, "logFiles": [""]}'}, "batch.logFiles is empty"),
    ):
        code, _, notes = submit(**changes)
        assert code == 2 and said in notes
    assert submit("--policy=missing")[0] == 2 and not Blob.objects.exists()

    shown = json.loads(submit("--wait", "--json", "--key=k")[1])
    assert shown["result"] == [["year", "pdf", "pdf"], [str(tmp_path / name) for name in ("p", "in", "log")], "a.pdf"]
    assert shown["input"]["more"][0]["media_type"] == "application/pdf"
    assert json.loads(submit("--json", "--key=k")[1])["id"] == shown["id"]


def test_a_key_is_not_reused_under_another_policy(waypost):
    BudgetPolicy.objects.create(name="lavish")
    outcomes = [waypost("submit", "pays", "--key=k", f"--policy={name}") for name in ("default", "lavish", "gone")]
    assert [code for code, _, _ in outcomes] == [0, 2, 2] and waypost("submit", "pays", "--key=k")[0] == 0
    assert "policy 'default', not 'lavish'" in outcomes[1][2] and "no budget policy named 'gone'" in outcomes[2][2]


def test_a_date_without_hyphens_is_not_taken_for_a_unix_time(db):
    @agent
    def remind(when: datetime | None = None): ...

    with pytest.raises(CommandError, match="Write a date with hyphens"):
        call_command("submit", "remind", "when=20300101")


def test_submit_sends_a_signal_to_the_run_with_its_key(waypost):
    agent(name="listener")(lambda: [wait_for("message"), wait_for("message")])
    line = ("submit", "listener", "--key", "c-1", "--signal")
    ids = {waypost.json(*line, 'message="a=1"', "--signal-key", "m-1")["id"] for _ in range(2)}
    ids.add(waypost.json(*line, "message")["id"])

    assert [waypost.json("show", id)["result"] for id in ids] == [["a=1", None]]
    assert "own quotes" in waypost(*line, "message=Hello")[2]
    assert "one --signal" in waypost(*line, "a", "--signal", "b")[2]
    assert "goes with --signal" in waypost("submit", "listener", "--signal-key", "m-2")[2]
