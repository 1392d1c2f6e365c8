"""A call cancels its own run here, and does the watcher's round itself. tests/workers has the real thing."""

import asyncio
import itertools
import logging
import os
import subprocess
import threading
import time
from contextlib import suppress
from datetime import timedelta

import pytest
import requests

from tests.support.launch import eventually
from tests.support.model_server import Answer
from tests.support.troubles import signed_in, text
from waypost import (
    DoNotRetry,
    Retry,
    agent,
    cancelled,
    current_run,
    generate,
    progress,
    step,
    stream,
    tool,
    unchecked,
    workspace,
)
from waypost.runs import context, limits
from waypost.runs.awaiting import off_loop
from waypost.runs.control import operating
from waypost.runs.engine import log_lines, long_calls
from waypost.runs.models import Charge, Checkpoint, RetryPolicy, Run, Step, StreamEntry
from waypost.tools.llm.words import Words
from waypost.tools.models import Effect


@off_loop
def cancel_own_run(**options):
    with unchecked():
        operating.cancel(Run.objects.get(id=current_run().id), **options)
        long_calls.attend([context.place()])


def run_of(sandbox, call):
    @agent
    def job():
        return call()

    return sandbox.run(job)


def test_what_a_step_returns_after_it_learnt_of_the_cancel_is_not_kept_and_a_fork_makes_it_again(sandbox):
    answers = []

    @step
    def count():
        if not answers:
            answers.append(cancelled())
            cancel_own_run()
        answers.append(cancelled())
        return "half" if answers[-1] else "whole"

    run = run_of(sandbox, count)

    assert (run.status, answers, Checkpoint.objects.count()) == ("cancelled", [False, True], 0)
    page = text(signed_in("viewer").get(f"/runs/{run.id}/"))
    assert "Cancelled: its run was told to stop" in page and "Unfinished" in page and "In progress" not in page
    assert run.fork().result == "whole" and not cancelled()


def test_files_that_an_interrupted_step_changed_are_not_in_its_fork(sandbox):
    tries = []

    @step(workspace=True)
    def build():
        found = sorted(file.name for file in workspace().iterdir())
        (workspace() / "half").touch()
        if tries.append(1) or len(tries) == 1:
            program = subprocess.Popen(["sleep", "60"], cwd=workspace())
            cancel_own_run()
            program.wait()
        return found

    assert run_of(sandbox, build).fork().result == [] and len(tries) == 2


def test_a_write_that_notices_nothing_keeps_its_result_and_its_undo_is_not_cancelled(sandbox):
    undone = []

    def refund(call, result):
        long_calls.attend([context.place()])
        undone.append((result, cancelled()))

    @tool(undo=refund)
    async def pay():
        cancel_own_run(undo=True)
        await asyncio.sleep(0.01)
        progress(1, 1)
        return "paid"

    @agent
    async def job():
        await pay()

    assert (sandbox.run(job).status, undone) == ("cancelled", [("paid", False)])


@pytest.mark.parametrize(
    ("has_program", "error", "outcome"),
    [(False, None, "unknown"), (False, DoNotRetry, "abandoned"), (True, Retry, "unknown")],
)
def test_an_interrupted_write_is_in_doubt_unless_its_author_can_know_better(sandbox, has_program, error, outcome):
    @tool
    def send():
        program = has_program and subprocess.Popen(["sleep", "60"])
        cancel_own_run()
        if program.wait() if program else cancelled():
            if error:
                raise error("Nothing was sent.")
            return "a part"

    run = run_of(sandbox, send)

    assert Effect.objects.get().status == outcome and not Checkpoint.objects.exists()
    assert (run.status == "cancelled") == (outcome == "abandoned")


def test_a_step_that_has_written_is_in_doubt_even_if_it_swallows_the_interruption(sandbox, receiver):
    @step
    def post():
        requests.post(receiver.url + "/pay", json={"what": "a"})
        cancel_own_run()
        with suppress(BaseException):
            subprocess.run(["true"])
        return "done"

    assert run_of(sandbox, post).status != "cancelled"
    assert Effect.objects.get().status == "unknown" and not Checkpoint.objects.exists()


def test_a_cancel_breaks_a_streamed_answer_off_and_books_its_worst_case(sandbox, model_server, monkeypatch):
    say, is_over = Words.say, threading.Event()

    def pace(events):
        yield from itertools.islice(events, 3)
        if not is_over.wait(20):
            yield from events

    def say_and_cancel(words, text):
        say(words, text)
        if text and not context.place().stopping:
            cancel_own_run()

    monkeypatch.setattr(Words, "say", say_and_cancel)
    model_server.add_model(input_price=1, output_price=5)
    model_server.script.append(Answer("It was a dark and stormy night, and long.", pace=pace))

    run = run_of(sandbox, lambda: generate("Tell a tale.", stream=True, max_tokens=1000))
    is_over.set()

    charge = Charge.objects.get()
    assert (run.status, Checkpoint.objects.count()) == ("cancelled", 0)
    assert (charge.status, charge.cost) == ("estimated", charge.cost_reserved) and "told to stop" in charge.detail
    assert [one.kind for one in stream(run).so_far()][-3:] == ["text", "reset", "end"]


def test_a_task_that_is_cancelled_takes_its_program_with_it(sandbox):
    programs = []

    @step
    async def build():
        programs.append(subprocess.Popen(["sleep", "60"]))
        await asyncio.sleep(60)

    @step
    async def has_begun():
        while not programs:
            await asyncio.sleep(0.01)

    @agent
    async def job():
        task = asyncio.create_task(build())
        await has_begun()
        task.cancel()
        await asyncio.wait([task])

    assert sandbox.run(job).status == "succeeded" and programs[0].poll() == -15


def test_a_call_whose_program_is_slow_to_end_does_not_hold_up_the_watcher(sandbox):
    seen = []

    def watch(place, program):
        eventually(lambda: place.ended)
        time.sleep(0.2)
        long_calls.attend([place])
        seen.append(program.poll())
        program.kill()

    @step
    def build():
        command = ["sh", "-c", "trap '' TERM; echo; exec sleep 60"]
        (program := subprocess.Popen(command, stdout=subprocess.PIPE)).stdout.readline()
        cancel_own_run()
        threading.Thread(target=watch, args=(context.place(), program)).start()

    assert (run_of(sandbox, build).status, seen) == ("cancelled", [None])


def test_programs_behave_in_a_step_as_anywhere(sandbox):
    def try_them():
        given = subprocess.run(["/bin/sh", "-c", "echo $A$HOME"], env={b"A": "1"}, capture_output=True, text=True)
        return [os.system("exit 3"), os.system("true"), os.system("kill $$"), given.stdout]

    assert run_of(sandbox, step(try_them)).result == try_them() == [3 << 8, 0, 15, "1\n"]


def test_progress_moves_a_deadline_only_as_far_as_the_timeout_and_the_lease_allow(sandbox, monkeypatch):
    passed, real, seen = [0], time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + passed[0])

    def after(seconds):
        passed[0] += seconds
        progress()
        seen.append(round((context.place().deadline - time.monotonic()) / 100) * 100)

    @tool(idle_timeout=1000, timeout=2000)
    def upload():
        before = Effect.objects.get().quiet_at
        after(600)
        assert Effect.objects.get().quiet_at > before
        run = Run.objects.get()
        Run.objects.update(epoch=0)
        after(300)
        Run.objects.update(epoch=run.epoch)
        after(600)

    assert run_of(sandbox, upload).status == "succeeded" and seen == [1000, 700, 500]


def test_a_resend_gets_no_time_in_which_its_key_would_be_forgotten(sandbox, monkeypatch):
    passed, real, left = [0], time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + passed[0])
    RetryPolicy.objects.update(first_delay=timedelta(0))

    @tool(idle_timeout=1000, idempotent_for=1500)
    def upload():
        if current_run().attempt == 1:
            raise TimeoutError
        Effect.objects.update(first_sent_at=Effect.objects.get().first_sent_at - timedelta(seconds=600))
        passed[0] += 600
        progress()
        left.append(round((context.place().deadline - time.monotonic()) / 100) * 100)

    assert run_of(sandbox, upload).status == "succeeded" and left == [400]


def test_a_timeout_of_a_call_with_an_idle_timeout_says_which(sandbox):
    RetryPolicy.objects.update(max_attempts=1)

    @step(idle_timeout=90)
    def crawl():
        raise OSError

    run = run_of(sandbox, crawl)
    Run.objects.update(timed_out_calls=["crawl#0"])
    run.resume()

    assert "no progress within its idle timeout of 90 seconds" in run.explanation
    with pytest.raises(ValueError, match="idle_timeout"):
        tool(name="save", atomic=True, idle_timeout=5)(lambda: None)


def log(words, level=logging.INFO, path=__file__):
    log_lines.keep(context.place(), logging.LogRecord("any", level, path, 1, words, (), None))


def test_log_lines_are_masked_bounded_and_only_for_the_page_of_a_long_call(sandbox, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hush-of-the-worker")
    monkeypatch.setattr(limits, "LOG_LINES_WAITING", 3)
    monkeypatch.setattr(limits, "LOG_BYTES_AT_ONCE", 1000)
    monkeypatch.setattr(limits, "LOG_BYTES_PER_SECOND", 0)
    monkeypatch.setattr(log_lines, "LONG_SECONDS", 1000)

    @step
    def short():
        log("short")

    @step
    def long():
        monkeypatch.setattr(log_lines, "LONG_SECONDS", 0)
        log("a query", path=requests.__file__)
        log("<b>hush-of-\x1b[01;31m\x1b[Kthe\x1b[m-worker\0</b>", logging.WARNING, path=requests.__file__)
        log("hush-known-later " + "x" * 5000)
        for number in range(10):
            context.place().memo[log_lines.IN_MEMO].write()
            log(f"line {number}")

    @tool(secret="token")
    def use(token): ...

    run = run_of(sandbox, lambda: [short(), long(), use("hush-known-later")])

    assert set(StreamEntry.objects.values_list("key", flat=True)) == {"long#0"}
    assert [one.kind for one in stream(run).so_far()] == ["end"]
    address, viewer = f"/runs/{run.id}/steps/{Step.objects.get(name='long').id}/", signed_in("viewer")
    page, file = (viewer.get(address + query).getvalue().decode() for query in ("", "?download=log"))
    assert "hush" not in page + file and "&lt;b&gt;" in page and "7 lines left out" in page
    lines = [line.partition(" ")[2] for line in file.splitlines()]
    assert lines[0] == "WARNING <b>••••••\\u0000</b>" and lines[1].endswith("x…") and len(lines[1]) < 4010
    assert lines[2:] == ["left out)", "INFO line 7", "INFO line 8", "INFO line 9"]


def test_a_secret_of_several_lines_is_masked_when_it_is_logged_line_by_line(sandbox, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "-----BEGIN KEY-----\nhushOfTheWorker1\n-----END KEY-----")
    monkeypatch.setattr(log_lines, "LONG_SECONDS", 0)

    @tool(secret="login")
    def deploy(login):
        for line in [*os.environ["DEPLOY_KEY"].splitlines(), *login.split(), "as ann"]:
            log(line)

    run_of(sandbox, lambda: deploy("ann\r\n  hush-of-the-run\r\n"))

    stored = b"".join(map(bytes, StreamEntry.objects.values_list("data", flat=True)))
    assert b"hush" not in stored and b"as ann" in stored
