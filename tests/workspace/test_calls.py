"""The files and the journal move together."""

import asyncio
import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from django.db import connection

from tests.forks.test_ways_in import command
from tests.support.in_process import forget_local_definitions
from tests.support.launch import eventually
from tests.workspace.conftest import texts
from waypost import DoNotRetry, Retry, Skip, StepFailed, agent, each, loop, sleep, spawn, step, tool, workspace
from waypost.patterns import tool_loop
from waypost.runs import context
from waypost.runs.engine import faults
from waypost.runs.engine.interrupts import JournalError
from waypost.runs.models import Event, Snapshot
from waypost.runs.values import Done
from waypost.runs.workspace import disk
from waypost.runs.workspace.folder import Folder
from waypost.testing import calling
from waypost.tools.effects import delivery


def append(text):
    with (workspace() / "log").open("a") as file:
        file.write(text)


@pytest.mark.parametrize("on_one_host", [True, False])
def test_a_crash_at_any_point_leaves_each_change_once(sandbox, play, monkeypatch, request, on_one_host):
    reached = set()

    def crash_once(point, run, key):
        if (point, key) not in reached:
            reached.add((point, key))
            raise JournalError("As if the worker had died.")

    note, look = step(name="note", workspace=True)(append), tool(name="look", workspace=True, read_only=True)(append)
    if on_one_host:
        request.getfixturevalue("caching")
    monkeypatch.setattr(faults, "hooks", [crash_once])
    run = play(lambda: loop(lambda n: Done(None) if n == 2 else (note(str(n)), look("."), n + 1)[-1], 0))
    sandbox.advance(3600)

    assert (run.status, run.files) == ("succeeded", {"log": b"0.1."}) and len(reached) > 16


@pytest.mark.parametrize("error", [ConnectionError(), DoNotRetry(), Skip("no"), None])
def test_what_a_failed_attempt_changed_is_gone(sandbox, play, files, error):
    errors = [error]

    @step(workspace=True, verify=bool)
    def fragile():
        append("!")
        (workspace() / "a").unlink()
        if errors and errors[0] is not None:
            raise errors.pop()
        return not errors or errors.pop()

    def work():
        files.write("a", "1")
        with suppress(StepFailed, Skip):
            fragile()
        return files.read()

    run = play(work)
    sandbox.advance(60)
    assert run.result == ({"a": "1"} if isinstance(error, DoNotRetry | Skip) else {"log": "!"})


@pytest.mark.parametrize("declare", [lambda function: function, step(name="spare", workspace=True)])
@pytest.mark.parametrize("kind", [step, lambda **options: tool(read_only=True, **options)])
def test_a_fallback_finds_what_the_failed_attempt_found(sandbox, play, kind, declare):
    @kind(workspace=True, fallback=declare(lambda: append("spare")))
    def broken():
        append("broken")
        raise ConnectionError

    run = play(lambda: broken())
    sandbox.advance(3600)
    assert (run.status, run.files) == ("succeeded", {"log": b"spare"})


def test_only_a_live_call_restores_and_only_a_change_is_recorded(sandbox, play, files, monkeypatch):
    restored, restore = [], Folder.restore
    monkeypatch.setattr(Folder, "restore", lambda *given: restored.append(restore(*given)))
    plain = step(name="plain")(lambda: 1)
    run = play(lambda: [files.write("a", "1"), files.write("b", "2"), sleep(60), plain(), sleep(60), files.read()])
    sandbox.advance(60)
    assert len(restored) == 2
    sandbox.advance(60)
    assert (len(restored), run.result[-1], Snapshot.objects.count()) == (3, {"a": "1", "b": "2"}, 2)


def test_a_step_that_does_not_use_the_workspace_pays_nothing(play, files, monkeypatch, folders):
    costs, statements, scans, scan = [], [], [], disk.scan
    plain = step(name="plain")(lambda: 1)

    def cost():
        statements.clear(), scans.clear()
        plain(), plain()
        return len(statements), len(scans)

    monkeypatch.setattr(disk, "scan", lambda *given: scans.append(1) or scan(*given))
    with connection.execute_wrapper(lambda execute, *given: statements.append(1) or execute(*given)):
        run = play(lambda: costs.extend([plain(), cost(), folders(), files.write("a", "1"), len(scans), cost()]))
    assert run.status == "succeeded" and costs[:6] == [1, (2, 0), [], None, 2, (2, 0)]


def test_mistakes_are_named(play, files, monkeypatch):
    undeclared = step(name="undeclared")(lambda: workspace())
    files.jobs["path"] = lambda top: {"report": top / "report.txt"}
    files.jobs["enter"] = lambda top: os.chdir(top)
    monkeypatch.chdir(".")
    for work, cause in [
        (lambda: files.do("enter"), "changes the working directory, which all the runs of a worker share"),
        (lambda: undeclared(), "called in step undeclared#0. It belongs in the function of a step or tool with"),
        (lambda: workspace(), "called in the agent's own code"),
        (lambda: files.do("path"), "path.relative_to(workspace())"),
    ]:
        run = play(work)
        assert run.status == "blocked" and cause in run.explanation
        forget_local_definitions()


def test_a_child_has_its_own(play, files):
    child = agent(name="child")(lambda: [files.write("b", "2"), files.read()][-1])
    run = play(lambda: [files.write("a", "1"), spawn(child).result(), files.read()])
    assert run.result[1:] == [{"b": "2"}, {"a": "1"}]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("as_tasks", [False, True])
def test_calls_side_by_side_take_turns_and_their_timeout_starts_with_the_turn(play, as_tasks):
    ended = [0]

    @step(workspace=True, timeout=100)
    def count(number):
        place, file = context.place(), workspace() / "count"
        assert place.deadline >= ended[0] + 100
        so_far = int(file.read_text()) if file.exists() else 0
        if not so_far:
            eventually(lambda: len(place.session.memo["workspace"].line) == 4, 30)
        file.write_text(str(so_far + 1))
        ended[0] = time.monotonic()

    async def tasks():
        await asyncio.gather(*(asyncio.to_thread(count, number) for number in range(4)))

    run = play(tasks if as_tasks else lambda: each(range(4), count, concurrency=4))
    assert (run.status, run.files) == ("succeeded", {"count": b"4"})


@pytest.mark.django_db(transaction=True)
def test_a_cancelled_task_leaves_the_line_and_leaves_no_change(play, files):
    line, inside = [], threading.Event()

    @step(workspace=True)
    async def slow(text):
        append(text)
        line.append(context.session().memo["workspace"].line)
        inside.set()
        await asyncio.Event().wait()

    @step
    async def until_both_are_there():
        await asyncio.to_thread(eventually, lambda: inside.is_set() and len(line[0]) == 2, 30)

    async def work():
        tasks = [asyncio.create_task(slow(text)) for text in "ab"]
        await until_both_are_there()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return files.read()

    assert play(work).result == {}


@pytest.mark.slow
def test_a_step_that_also_writes_outside_keeps_its_files_over_a_crash(sandbox, play, web, monkeypatch):
    @step(workspace=True)
    def book():
        append(str(requests.post(web.url, timeout=30).status_code))

    def die(action):
        monkeypatch.setattr(delivery, "deliver", deliver)
        raise JournalError("As if the worker had died between the effect's commit and the checkpoint.")

    deliver = delivery.deliver
    monkeypatch.setattr(delivery, "deliver", die)
    run = play(lambda: book())
    sandbox.advance(60)
    assert (run.status, run.files, len(web.seen)) == ("succeeded", {"log": b"200"}, 1)

    fork = run.fork("book#0")
    fork.reject()
    assert (fork.status, fork.files, len(web.seen)) == ("succeeded", {"log": b"200"}, 1)


@pytest.fixture
def shop(sandbox, files):
    """An agent that writes `text` and sends its files. Changing that is a deploy."""
    shop = SimpleNamespace(text="1", sent=[], errors=[], asks=False)

    @step(workspace=True)
    def draft():
        (workspace() / "a").write_text(shop.text)

    def declare(**options):
        @tool(**{"workspace": True, "approval": lambda: shop.asks} | options)
        def send(to: str = "us") -> int:
            shop.sent.append(texts())
            append("sent")
            if shop.errors:
                raise shop.errors.pop()
            return len(shop.sent)

        shop.send = send

    @agent(workspace_exclude=["unseen"])
    def publish():
        files.write("base", "0"), draft(), files.write("unseen", "!")
        return shop.send()

    shop.declare, shop.publish = declare, publish
    declare()
    return shop


def test_what_goes_out_is_what_was_shown_whatever_changes_meanwhile(sandbox, play, files, shop):
    def work():
        files.write("a", "shown"), files.write("unseen", "!")
        each([shop.send, lambda: files.write("a", "later")], lambda call: call(), key=lambda call: call.__name__)
        return files.read()

    shop.asks, shop.errors = True, [Retry("busy")]
    run = play(work, workspace_exclude=["unseen"])
    assert run.files == {"a": b"later"}
    run.approve(edit={"to": "them"})
    sandbox.advance(60)

    assert (shop.sent, run.result) == ([{"a": "shown"}] * 2, {"a": "later"})
    assert Event.objects.get(kind="workspace.dropped").data["paths"] == ["log"]


@dataclass
class Written:
    paths: list[str]


def test_a_path_that_an_earlier_call_gave_as_text_leads_into_this_calls_folder(sandbox, play, files, caching):
    @step(workspace=True)
    def draft() -> Written:
        (workspace() / "é").write_text("shown")
        return Written([str(workspace() / "é"), str(workspace())])

    @tool(workspace=True, approval=True)
    def upload(written: Written, log: str):
        return Path(written.paths[0]).read_text(), written.paths[1] == str(workspace()), log

    def work():
        written = draft()
        log = f'{written.paths[0]}: no error\nin "{written.paths[0]}"'
        calls = [lambda: upload(written, log), lambda: files.write("é", "later")]
        return each(range(2), lambda place: calls[place]())[0] == ("shown", True, log)

    run = play(work)
    run.approve()
    assert run.result is True


@pytest.mark.slow
def test_a_fallback_sends_the_files_that_were_approved(sandbox, play, files, shop):
    mirror = tool(name="mirror", workspace=True)(lambda to="us": shop.sent.append(texts()) or 0)
    forget_local_definitions()
    shop.declare(fallback=mirror)
    shop.asks, shop.errors = True, [Retry("down")] * 20
    branches = [shop.send, lambda: files.write("a", "later")]
    run = play(lambda: [files.write("a", "shown"), each(range(2), lambda place: branches[place]())])
    run.approve()
    sandbox.advance(86_400)
    assert run.result[1][0] == 0 and all(sent == {"a": "shown"} for sent in shop.sent)


def test_an_approval_that_showed_no_files_sends_none(sandbox, shop):
    shop.asks = True
    shop.declare(workspace=False)
    run = sandbox.run(shop.publish)
    shop.declare()
    run.approve()
    assert (shop.sent, [one["has_files"] for one in run.approvals]) == ([], [True])
    run.approve()
    assert shop.sent == [{"base": "0", "a": "1"}]


@pytest.mark.slow
def test_a_fork_has_the_files_of_its_cut_and_reuses_a_write_only_for_the_same_files(sandbox, shop):
    run = sandbox.run(shop.publish)
    same = run.fork("draft#0")
    assert (same.result, len(shop.sent)) == (1, 1)

    shop.text = "2"
    assert same.fork("send#0", observe=True).files == {"a": b"1", "base": b"0"}
    other = same.fork("draft#0")
    assert (other.reason, len(shop.sent)) == ("approval", 1)
    other.approve()
    assert (shop.sent[1], run.files["a"]) == ({"a": "2", "base": "0"}, b"1")


def test_once_counts_the_files_among_the_arguments(sandbox, shop):
    shop.declare(once=lambda to: to)
    assert [sandbox.run(shop.publish).result for _ in range(2)] == [1, 1]
    shop.text = "2"
    assert "other arguments (the workspace's files)" in sandbox.run(shop.publish).explanation


def test_a_rehearsal_gets_the_files_of_recorded_reads_and_tells_of_other_files(sandbox, files, shop):
    fetched = []

    @tool(workspace=True, read_only=True)
    def fetch():
        fetched.append(1)
        (workspace() / "in").mkdir(), (workspace() / "in" / "data").write_text("fetched")

    @step(workspace=True)
    def start():
        (workspace() / "a").write_text(shop.text)

    @agent
    def work():
        start(), fetch(), shop.send()
        assert files.read() == {"a": shop.text, "in/data": "fetched"}

    sandbox.run(work)
    assert command("rehearse", "work")[1] == 0
    shop.text = "2"
    told, code = command("rehearse", "work")
    assert code == 1 and "send#0" in told and "files" in told and (len(fetched), len(shop.sent)) == (1, 1), told
    assert Snapshot.objects.filter(step_key="fetch#0").values("after").distinct().count() == 3


def test_a_model_is_offered_such_steps(sandbox, play, files):
    long = "x" * 20_000

    def reading(asked):
        return calling("read_result", **json.loads(asked.last.partition("read_result with ")[2].removesuffix(".]")))

    sandbox.model.says(calling(files.write, path="a", text=long), calling(files.read), reading, "Done.")
    run = play(lambda: tool_loop("Write it.", [files.write, files.read]), tools=[files.write, files.read])
    assert (run.result, run.files) == ("Done.", {"a": long.encode()})
    assert sandbox.model.requests[-1].last.startswith("xxxx")


@pytest.mark.parametrize(("dies", "forks"), [(True, False), (False, False), (True, True)])
def test_a_step_that_is_said_to_have_happened_blocks_for_its_lost_files(sandbox, play, files, web, dies, forks):
    @step(workspace=True)
    def book():
        append(str(requests.post(web.url, timeout=30).status_code))
        if len(web.seen) == 1:
            raise JournalError("As if the worker had died.") if dies else ConnectionError()

    run = play(lambda: [files.write("a", "1"), book(), files.read()][-1])
    sandbox.advance(3600)
    run.resolve(run.effects[0], happened=True)
    assert run.reason == "verification" and "workspace are lost" in run.explanation
    run.resume()
    assert run.reason == "verification"
    if forks:
        (fork := run.fork()).approve()
        assert (fork.result, len(web.seen)) == ({"a": "1", "log": "200"}, 2)
    else:
        run.resume(accept=True)
        assert (run.result, len(web.seen)) == ({"a": "1"}, 1)


def test_a_step_that_returned_has_lost_no_files_when_a_person_supplies_its_result(play, web):
    @step(workspace=True)
    def book():
        requests.post(web.url, timeout=30)
        return threading.Lock()

    run = play(lambda: book())
    run.resolve(run.effects[0], happened=True, result=7)
    assert run.result == 7


@pytest.mark.parametrize("path", ["log", "other"])
def test_a_fork_inside_a_fallback_makes_its_change_once(sandbox, play, files, path):
    @step(workspace=True)
    def spare():
        append("spare")

    @step(workspace=True)
    def beside():
        with (workspace() / path).open("a") as file:
            file.write("beside")

    deployed = []

    @step(fallback=spare, verify=lambda _: bool(deployed))
    def broken():
        raise ConnectionError

    branches = [broken, lambda: [sleep(3600), beside()]]
    run = play(lambda: each(range(2), lambda place: branches[place]()))
    sandbox.advance(7200)
    assert (run.reason, b"".join(run.files.values())) == ("verification", b"sparebeside")

    deployed.append(True)
    fork = run.fork()
    sandbox.advance(7200)
    written = b"".join(fork.files.values())
    assert (fork.status, written.count(b"spare"), written.count(b"beside")) == ("succeeded", 1, 1)
