"""An agent's own code is replayed, so a write there is stopped before it goes out."""

import asyncio
import logging
import os
import subprocess
import sys
import tempfile
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from django.contrib.auth.models import Group
from django.core import mail
from django.core.cache.backends.db import DatabaseCache
from django.core.cache.backends.filebased import FileBasedCache
from django.core.management import call_command
from django.db import connection, transaction
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.guard.clients import CLIENTS, with_urllib
from waypost import agent, each, sleep, step, submit, tool, unchecked

SHARED_POOL = ThreadPoolExecutor(1)


def run_as_agent(sandbox, code, **options):
    @agent
    def careless():
        code()

    return sandbox.run(careless, **options)


def assert_stopped(run, words, file=__file__):
    assert (run.status, run.reason) == ("blocked", "error")
    assert f"at {file}, line " in run.explanation and words in run.explanation


@pytest.mark.parametrize("send", CLIENTS)
def test_a_post_is_stopped_with_its_line(sandbox, web, send):
    run = run_as_agent(sandbox, lambda: send(web.url, {}))
    assert_stopped(run, "sends a POST to 127.0.0.1", sys.modules[send.__module__].__file__)
    assert web.seen == []


def swallowing(write):
    with suppress(BaseException):
        write()


@pytest.mark.parametrize(
    "way",
    [
        swallowing,
        lambda write: threading.Thread(target=write, daemon=True).start(),
        lambda write: threading.Timer(0.01, write).start(),
        lambda write: SHARED_POOL.submit(write),
        lambda write: asyncio.run(asyncio.to_thread(write)),
        lambda write: each([1, 2], lambda _: write(), errors="return"),
    ],
)
def test_it_is_stopped_however_it_is_wrapped_and_in_observe_mode(sandbox, web, way):
    run = run_as_agent(sandbox, lambda: way(lambda: with_urllib(web.url, {})), observe=True)
    assert run.status == "blocked" and "sends a POST" in run.explanation and web.seen == []
    SHARED_POOL.submit(with_urllib, web.url, {}).result()


def in_a_transaction():
    with transaction.atomic():
        Group.objects.create(name="made")


def by_hand():
    connection.cursor().execute("/* why */ WITH n AS (INSERT INTO auth_group (name) VALUES ('made')) SELECT 1")


@pytest.mark.parametrize(
    "write",
    [
        lambda: Group.objects.create(name="made"),
        lambda: Group.objects.get_or_create(name="made"),
        lambda: Group.objects.bulk_create([Group(name="made")]),
        lambda: Group.objects.filter(name="old").update(name="made"),
        lambda: Group.objects.filter(name="old").delete(),
        in_a_transaction,
        by_hand,
    ],
)
def test_a_write_to_the_database_is_stopped(sandbox, write):
    Group.objects.create(name="old")
    assert_stopped(run_as_agent(sandbox, write), "writes to the database")
    assert [group.name for group in Group.objects.filter(name__in=["old", "made"])] == ["old"]


def test_mail_is_stopped_on_its_way_to_a_server_and_to_a_tests_outbox(sandbox, mail_server, settings):
    def write():
        mail.send_mail("Hello", "", "a@example.com", ["b@example.com"])

    assert_stopped(run_as_agent(sandbox, write), "sends mail")
    settings.EMAIL_BACKEND = "django.core.mail.backends.locmem.EmailBackend"
    assert_stopped(run_as_agent(sandbox, write), "sends mail")
    assert mail_server.offered == [] and mail.outbox == []


def test_a_celery_task_is_stopped(sandbox):
    from celery import Celery

    app = Celery(set_as_current=False, broker="memory://", fixups=[])
    assert_stopped(run_as_agent(sandbox, lambda: app.send_task("welcome")), "sends a Celery task")


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda folder: (folder / "new").write_text("x"), "writes a file"),
        (lambda folder: (folder / "old").unlink(), "changes a file"),
        (lambda folder: (folder / "old").rename(folder / "new"), "changes a file"),
        (lambda folder: subprocess.run(["touch", folder / "new"]), "starts a program"),
        (lambda folder: os.system(f"touch {folder / 'new'}"), "starts a program"),
    ],
)
def test_files_and_programs_are_for_steps(sandbox, tmp_path, write, words):
    (tmp_path / "old").touch()
    assert_stopped(run_as_agent(sandbox, lambda: write(tmp_path)), words)
    assert os.listdir(tmp_path) == ["old"]
    run = run_as_agent(sandbox, step(name="local")(lambda: write(tmp_path) and None))
    assert (run.status, run.effects) == ("succeeded", [])


def test_harmless_code_raises_no_alarm(sandbox, web, tmp_path, monkeypatch):
    call_command("createcachetable", "kept_for_a_while")
    (tmp_path / "writes_on_import.py").write_text("open(__file__ + '.seen', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", None)
    traces, log = TracerProvider(shutdown_on_exit=False), logging.Logger("own")
    traces.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{web.url}/traces")))

    class ToChat(logging.Handler):
        def emit(self, record):
            with_urllib(f"{web.url}/chat", {})

    log.addHandler(ToChat())
    log.addHandler(file_log := logging.FileHandler(tmp_path / "log", delay=True))

    def harmless():
        __import__("writes_on_import")
        log.error("Something")
        traces.get_tracer("own").start_span("work").end()
        DatabaseCache("kept_for_a_while", {}).set("a", 1)
        FileBasedCache(tmp_path / "cache", {}).set("a", 1)
        urllib.request.urlopen(f"{web.url}/read").close()
        tempfile.gettempdir()
        with transaction.atomic():
            list(Group.objects.select_for_update())
            Group.objects.create(name="a dry run")
            transaction.set_rollback(True)
        with unchecked():
            with_urllib(f"{web.url}/meant", {})

    run = run_as_agent(sandbox, harmless)
    file_log.close()
    assert run.status == "succeeded", run.explanation
    assert {one.path for one in web.seen} == {"/chat", "/traces", "/read", "/meant"}


def in_transaction(call):
    with transaction.atomic():
        call()


def in_coroutine(call):
    async def framework():
        with suppress(Exception):
            call()

    with closing(asyncio.SelectorEventLoop()) as own:
        own.run_until_complete(framework())


def in_thread(call):
    thread = threading.Thread(target=call)
    thread.start()
    thread.join()


@pytest.mark.parametrize("declare", [step, tool, tool(approval=True)])
@pytest.mark.parametrize(
    ("way", "words"),
    [
        (in_transaction, "inside a transaction"),
        (in_coroutine, "on an event loop of its own"),
        (in_thread, "in a thread of its own"),
        (lambda call: SHARED_POOL.submit(lambda: call()).exception(), "in a thread of its own"),
    ],
)
def test_a_durable_call_that_cannot_be_journaled_blocks_before_it_starts(sandbox, declare, way, words):
    made = []

    @declare
    def charge():
        made.append(1)

    run = run_as_agent(sandbox, lambda: way(charge))
    run.resume()
    assert_stopped(run, words)
    assert made == [] and run.approvals == []


def test_a_durable_call_inside_a_step_blocks_even_if_its_error_is_swallowed(sandbox):
    @step
    def framework():
        with suppress(Exception):
            sleep(1)

    assert "was called inside step" in run_as_agent(sandbox, framework).explanation


def test_transactions_in_steps_and_tools_and_around_submit_work(sandbox):
    @transaction.atomic
    def save(name: str):
        Group.objects.create(name=name)

    saving_step, saving_tool = step(name="saving_step")(save), tool(name="saving_tool")(save)

    @agent
    def saving():
        saving_step("one")
        saving_tool("two")

    with transaction.atomic():
        submit(saving)
    sandbox.settle()
    assert Group.objects.filter(name__in=["one", "two"]).count() == 2
