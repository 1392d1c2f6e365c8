"""`waypost run`, on a real terminal."""

import signal
import subprocess
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command

from tests.support.cluster import ROOT
from tests.support.in_process import make_user
from tests.support.launch import WAYPOST, eventually
from tests.support.terminal import CTRL_C, CTRL_D, open_terminal  # noqa: F401
from waypost import agent, reports, submit
from waypost.approvals import decisions
from waypost.approvals.models import Decision, Request, Rule
from waypost.runs.control import terminals
from waypost.runs.control.explain import explanation, explanations
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.models import Event, Run, Terminal, Worker
from waypost.tools.models import Effect

LEASE_SECONDS = 8


@pytest.fixture
def run(cluster, open_terminal):  # noqa: F811
    cluster.load("tests.agents.at_the_desk").env["WAYPOST_LEASE_SECONDS"] = str(LEASE_SECONDS)
    return lambda *arguments: open_terminal([*WAYPOST, "run", *arguments], ROOT, cluster.env)


def root():
    return Run.objects.get(parent=None)


def test_decisions_are_asked_at_the_prompt_under_the_rules_and_no_worker_takes_a_run(run, cluster):
    ann, *_ = (make_user(name, "reviewer") for name in ("ann", "bob", "dev"))
    Rule.objects.create(name="two", tool="pay_out", approvers=2)
    cluster.start_worker()
    eventually(Worker.objects.exists)
    terminal = run("counter", "amount=10.50", "--as=dev")
    terminal.type("a\nann\n")  # Before any request is shown.

    terminal.expect(r'pay_out needs approval.*\n  amount = "10.50"\n  pin = "•+"\n')
    terminal.expect("to others: ", "yes")
    terminal.expect("Type one of: a, e, r, l.\n.*to others: ", "a")
    terminal.expect("user name: ", "dev")
    terminal.expect("dev submitted this run.*\n.*to others: ", "e")
    terminal.expect("user name: ", "ann")
    terminal.expect("What to change.*: ", '{"amount": "much"}')
    terminal.expect(r"does not fit.*\n.*\(as ann\): ", "e")
    terminal.expect("What to change.*: ", '{"amount": 7}')
    terminal.expect(r"(?s)amount = \"?7.*to others: ", "a")
    terminal.expect("user name: ", "ann")
    terminal.expect("already approved.*\n.*to others: ", "a")
    terminal.expect("user name: ", "bob")
    terminal.expect(r"\(as bob\): ", "r")
    terminal.expect("Why.*: ", "Trop élevé")
    terminal.expect(r"\(as bob\): ")
    decisions.reject(Request.objects.get(status="pending"), ann, "From the console")
    terminal.expect("already rejected by ann")
    terminal.expect(r"(?s)How many\?.*\(as bob\): ", "a")
    terminal.expect("Answer: ", "some")
    terminal.expect(r"does not fit.*\n.*\(as bob\): ", "a")
    terminal.expect("Answer: ", "3")
    terminal.expect(r"(?s)Which code\?.*\(as bob\): ", "a")
    terminal.expect("Answer: ", "007")

    assert terminal.exit_code() == 0, terminal.output
    here = terminal.process.pid
    paid = [[here, "paid 7"], [here, "Trop élevé"], [here, "From the console"]]
    assert reports.run_report(root())["result"] == [*paid, 3, "007"]
    votes = Event.objects.filter(kind="approval.decision").order_by("id").values_list("actor", "data__verdict")
    assert list(votes[:4]) == [("ann", "edit"), ("ann", "approve"), ("bob", "approve"), ("bob", "reject")]
    assert "secret-pin" not in terminal.output and not Terminal.objects.exists()


def test_time_in_the_debugger_costs_no_lease_and_no_timeout(run, cluster, web):
    def sit_for_more_than_a_lease():
        until = clock.now() + timedelta(seconds=LEASE_SECONDS + 1.5)
        eventually(lambda: Worker.objects.filter(swept_at__gt=until).exists())

    worker = cluster.start_worker(DESK_TIMEOUT="60")
    terminal = run("debugged", f"url={web.url}")
    terminal.expect(r"(?s)at_the_desk.py.*post_after_a_look.*\(Pdb\) ", "note = 'as changed'")
    terminal.expect(r"\(Pdb\) ")
    quiet_at = Effect.objects.get().quiet_at
    terminal.process.send_signal(signal.SIGSTOP)  # As a debugger that stops every thread.
    sit_for_more_than_a_lease()
    eventually(lambda: Effect.objects.get().quiet_at > quiet_at + timedelta(seconds=LEASE_SECONDS))
    terminal.process.send_signal(signal.SIGCONT)
    terminal.type("c\n")
    terminal.expect(r"(?s)look_in_a_transaction.*\(Pdb\) ")
    sit_for_more_than_a_lease()
    terminal.type("c\n")

    assert terminal.exit_code() == 0, terminal.output
    report = reports.run_report(root())
    assert report["result"] == ["as changed", terminal.process.pid]
    assert [seen.json for seen in web.seen] == [{"note": "as changed"}]
    assert [step["failures"] for step in report["steps"]] == [0, 0]
    assert terminal.output.count("(Pdb)") == 3 and not Event.objects.filter(kind="run.crashed").exists()

    on_a_worker = cluster.wait(cluster.json("submit", "debugged", f"url={web.url}")["id"])
    assert reports.run_report(on_a_worker)["result"][0] == "as written" and "was passed over" in worker.output


def test_an_async_agent_is_debugged_and_its_timeout_withdraws_the_prompt(run):
    make_user("ann", "reviewer")
    terminal = run("hurried", "--reviewer=ann")
    terminal.expect(r"(?s)weigh.*\(Pdb\) ", "amount += 1")
    terminal.expect(r"\(Pdb\) ", "c")
    terminal.expect(r'(?s)amount = "2".*?\(as ann\): ', "a")
    terminal.expect(r"(?s)Name\?.*?\(as ann\): ", "a")
    terminal.expect("Answer: ", "Ada")
    terminal.expect(r"(?s)name_asked.*\(Pdb\) ", "c")
    terminal.expect(r'(?s)amount = "9".*was withdrawn')

    assert terminal.exit_code() == 0, terminal.output
    assert reports.run_report(root())["result"] == ["sent 2", "Ada", "too late"]


def test_a_newcomer_gets_each_traceback_once_and_is_told_how_to_become_a_reviewer(run):
    terminal = run("clumsy")
    terminal.expect(
        r'last\):\n  File ".*at_the_desk.py", line \d+, in stumble\n    json.loads(?s:.*?)\nJSONDecodeError'
    )
    terminal.expect("(?s)yes or no.*to others: ", "a")
    terminal.expect("(?s)`waypost adduser NAME --role reviewer`.*to others: ")
    make_user("ann", "reviewer")
    terminal.type("a\n")
    terminal.expect("user name: ", "ann")
    terminal.expect("Answer: ", "Y")
    terminal.expect(r'last\):\n  File ".*at_the_desk.py", line \d+, in clumsy\n(?s:.*?)\nKeyError')

    assert (terminal.exit_code(), terminal.output.count("Traceback")) == (3, 2)


def test_no_way_of_leaving_loses_or_repeats_anything(run, cluster, tmp_path):
    make_user("ann", "reviewer")
    terminal = run("writer", f"folder={tmp_path}")
    terminal.expect("began")
    terminal.type(CTRL_C)
    terminal.expect("Stopping after the current step")
    (tmp_path / "go").touch()
    assert terminal.exit_code() == 130
    short_id = terminal.expect(r"waypost run --resume (\w+)")[1]
    assert (root().reason, Effect.objects.get().status, root().steps.count()) == ("paused", "done", 1)

    terminal = run("--resume", short_id)
    terminal.expect(r"\(Pdb\) ", "q")
    assert terminal.exit_code() == 130
    eventually(Terminal.objects.filter(expires_at__lt=clock.expression()).exists)

    (tmp_path / "fixed").touch()
    terminal = run("--resume", short_id, "--reviewer=ann")
    terminal.expect(r"\(as ann\): ")
    terminal.type(CTRL_D)
    assert terminal.exit_code() == 130
    assert (root().reason, Decision.objects.count()) == ("paused", 0)

    # With no terminal to ask at, it is left to the reviewers and the workers.
    command = [*WAYPOST, "run", "--resume", short_id]
    left = subprocess.run(command, cwd=ROOT, env=cluster.env, input="a\nann\n", capture_output=True, text=True)
    report = reports.run_report(root())
    assert (left.returncode, report["reason"], Terminal.objects.count()) == (3, "approval", 0)
    assert [step["failures"] for step in report["steps"]] == [0, 0, 0]
    assert (tmp_path / "ledger").read_text() == "written\n"


def test_a_second_ctrl_c_ends_the_write_and_leaves_its_outcome_to_a_person(run, tmp_path):
    terminal = run("writer", f"folder={tmp_path}")
    terminal.expect("began")
    terminal.type(CTRL_C)
    terminal.expect("Ctrl-C again")
    terminal.type(CTRL_C)
    assert terminal.exit_code() == 130  # The terminal is closed, so the tool's program has ended too.
    (tmp_path / "go").touch()
    eventually(Terminal.objects.filter(expires_at__lt=clock.expression()).exists)

    terminal = run("--resume", root().short_id)

    assert terminal.exit_code() == 3, terminal.output
    assert Effect.objects.get().status == "unknown" and not (tmp_path / "ledger").exists()


def test_a_kept_run_is_neither_claimed_nor_blocked_and_is_paused_once_its_terminal_has_gone(sandbox):
    kept = Run.objects.get(id=submit(agent(name="kept")(lambda: "done")).id)
    terminals.keep(kept, "desk")
    with pytest.raises(Refused, match=r"in another terminal \(desk\)"):
        terminals.keep(kept, "sofa")
    assert "No worker" not in explanation(kept) + explanations([kept])[kept.id]
    later = clock.now() + timedelta(days=1)
    Terminal.objects.update(expires_at=later)
    Worker.objects.create(pid=1, concurrency=1, serves=["x@1"], started_at=later, heartbeat_at=later, expires_at=later)

    sandbox.advance(3600)
    assert root().status == "queued"

    sandbox.advance(timedelta(days=1))
    assert "Paused: Its terminal has gone." in explanation(root())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "Name the agent"), (["x", "--resume=abcd"], "takes no agent"), (["x", "--accept"], "needs --resume")],
)
def test_what_names_no_single_run_is_refused(db, arguments, message):
    with pytest.raises(CommandError, match=message):
        call_command("run", *arguments)
