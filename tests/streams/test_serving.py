import asyncio
import itertools
import json
import socket
import threading
from contextlib import ExitStack, aclosing

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.http import StreamingHttpResponse
from django.test import AsyncClient
from playwright.sync_api import expect

from tests.agents.talking import talking
from tests.streams.conftest import events, said, shown
from tests.support.console import findings, watch_for_errors
from tests.support.in_process import make_user
from tests.support.launch import eventually
from tests.support.model_server import Answer
from tests.support.web import serving
from waypost import agent, confinement, emit, generate, stream, submit, wait_for
from waypost.api import tokens
from waypost.local import gateway
from waypost.runs.database import sql
from waypost.runs.engine import faults
from waypost.runs.engine.interrupts import JournalError
from waypost.testing import Sandbox

expect.set_options(timeout=60_000)

SIGN_ON = {"WAYPOST_SSO_HEADER": "X-User", "WAYPOST_SSO_PROXIES": "127.0.0.1"}
CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'web'"


@agent
def replying():
    emit({"looking up": "order 17"})
    wait_for("go")
    generate("Where is it?", stream=True)
    wait_for("stop")


def opened(web, path, secret):
    link = socket.create_connection((web.base_url.host, web.base_url.port), timeout=60)
    link.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {secret}\r\n\r\n".encode())
    return link


def read_until(link, mark):
    received = b""
    while mark not in received:
        received += (part := link.recv(65536))
        assert part, received
    return received.decode()


def test_web_shows_words_live_on_the_page_and_holds_many_streams_with_few_connections(
    waypost_env, page, tmp_path, monkeypatch
):
    _, secret = tokens.add(make_user("viewer", "viewer"), "tests")
    errors, output, seen = watch_for_errors(page), page.get_by_role("region", name="Live output"), []

    def watch_then_crash(point, run, key):
        if point == faults.Point.AFTER_CALL and not seen:
            expect(output.locator("[data-state=writing]")).to_contain_text("It is <b>lost")
            seen.append(findings(page))
            raise JournalError("As if the worker had died.")

    with Sandbox() as sandbox, ExitStack() as stack:
        sandbox.model.says("It is <b>lost", "It is in Lyon.")
        run, parked = sandbox.run(replying), sandbox.run(replying)
        with serving(waypost_env, tmp_path / "log", PGAPPNAME="web", **SIGN_ON) as web:
            paths = [f"/api/v1/runs/{one.id}/stream" for one in [parked] + [run] * 40]
            idle, *links = (stack.enter_context(opened(web, path, secret)) for path in paths)
            assert all("order 17" in read_until(link, b"}}") for link in (idle, *links))
            page.set_extra_http_headers({"X-User": "viewer"})
            page.goto(f"{web.base_url}runs/{run.id}/")
            expect(output).to_contain_text('{"looking up":"order 17"}')
            assert 1 <= sql.rows(CONNECTIONS)[0][0] <= gateway.THREADS + 1

            monkeypatch.setattr(faults, "hooks", [watch_then_crash])
            run.signal("go")
            sandbox.advance(600)
            expect(output.locator(".text").last).to_have_text("It is in Lyon.")
            expect(output).to_contain_text("attempt 2")
            page.reload()
            expect(output.locator(".text").last).to_have_text("It is in Lyon.")
            run.signal("stop")
            whole = [vars(entry) for entry in stream(run, 1)]
            assert all(events(read_until(link, b"\r\n0\r\n\r\n")) == whole for link in links)
        assert events(read_until(idle, b"0\r\n\r\n")) == [], "Stopping the server ends a stream, and not its run."
    assert (seen, errors) == ([[]], [])
    assert (tmp_path / "log").read_text().count("\n") == 1


@pytest.mark.slow
def test_under_a_hosts_asgi_server_a_stream_stays_open_for_as_long_as_its_reader_may_read(
    transactional_db, monkeypatch, async_rf
):
    token, secret = tokens.add(user := make_user("viewer", "viewer"), "tests")

    async def read(run):
        client = AsyncClient()
        await client.aforce_login(user)
        paths, headers = (
            [f"/api/v1/runs/{run.id}/stream", f"/runs/{run.id}/stream/"],
            {"Authorization": f"Bearer {secret}"},
        )
        async with aclosing(aiter(await client.get(paths[0], headers=headers))) as parts:
            assert b"order 17" in await anext(parts)
            await sync_to_async(run.signal)("go")
            assert b"Lyon" in await anext(parts)
        monkeypatch.setattr("waypost.streams.serving.CHECK_SECONDS", 0.05)
        parts = aiter(await client.get(paths[0], headers=headers))
        assert [await anext(parts) for _ in range(3)][1:] == [b":\n\n"] * 2
        await sync_to_async(tokens.revoke)(token)
        assert [part async for part in parts] == []
        # A browser is sent back to the view, which finds that its user has signed out. And the server can stop.
        for answer in (await client.get(paths[1]), await sync_to_async(stream(run).response)(async_rf.get("/"))):
            assert [b"Lyon" in part async for part in answer] == [True]
        await sync_to_async(run.signal)("stop")
        return [entry.kind async for entry in stream(run)]

    with Sandbox() as sandbox:
        sandbox.model.says("Lyon.")
        assert async_to_sync(read)(sandbox.run(replying)) == ["data", "text", "done", "end"]


def test_under_a_hosts_asgi_server_a_download_is_not_read_whole(db, async_rf):
    request = async_rf.get("/")
    request.user = make_user("admin", "admin")
    made = iter(range(100))
    answer = confinement.respond(request, lambda: StreamingHttpResponse(map(str, made)))

    async def first():
        return await anext(aiter(answer))

    assert (async_to_sync(first)(), next(made)) == (b"0", 1)


@pytest.mark.parametrize(("peer", "scheme"), [("127.0.0.1", "https"), ("192.0.2.1", "http")])
def test_the_gateway_trusts_only_its_proxy_and_ends_a_download_that_nobody_reads(peer, scheme):
    seen, closed = {}, threading.Event()

    def endless(environ, start_response):
        seen.update(environ)
        start_response("200 OK", [])
        try:
            yield from itertools.repeat(b"piece")
        finally:
            closed.set()

    async def hung_up():
        return {"type": "http.disconnect"}

    async def send(message): ...

    headers = [(b"x-forwarded-proto", b"https"), (b"x_user", b"admin")]
    scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "http_version": "1.1"}
    asyncio.run(
        gateway.Gateway(endless, ["127.0.0.1"])(scope | {"headers": headers, "client": (peer, 1)}, hung_up, send)
    )

    assert closed.is_set() and (seen["wsgi.url_scheme"], "HTTP_X_USER" in seen) == (scheme, False)


@pytest.mark.exhaustive
def test_a_reader_who_keeps_reconnecting_ends_with_each_answer_once_though_a_worker_is_killed(
    cluster, model_server, tmp_path
):
    killed = threading.Event()

    def until_killed(sent):
        yield from itertools.islice(sent, 2)
        killed.wait(120)

    def answer(request):
        stalls = request.last == "b" and not killed.is_set()
        return Answer("Lost words of b", pace=until_killed) if stalls else f"All of {request.last}, and whole."

    model_server.add_model()
    model_server.respond = answer
    _, secret = tokens.add(make_user("viewer", "viewer"), "tests")
    worker, run, received = cluster.load("tests.agents.talking").start_worker(), submit(talking), []
    with serving(cluster.env, tmp_path / "log") as web:
        while not received or received[-1]["kind"] != "end":
            headers = {"Authorization": f"Bearer {secret}", "Last-Event-ID": str(received[-1]["id"] if received else 0)}
            with web.stream("GET", f"/api/v1/runs/{run.id}/stream", headers=headers) as answer:
                received.append(json.loads(next(line for line in answer.iter_lines() if line[:5] == "data:")[5:]))
            if "Lost" in str(received[-1]) and not killed.is_set():
                eventually(lambda: any(kind == "done" for kind, *_ in said(run)))
                worker.kill()
                killed.set()
                cluster.start_worker()

    assert received == [vars(entry) for entry in stream(run)]
    assert [one["data"] for one in received[:5]] == ["transaction", "thread", "own loop", "atomic", "agent"]
    assert sorted(shown(run).values()) == ["All of a, and whole.", "All of b, and whole."]
    assert ["[b]" in one["step"] for one in received if one["kind"] == "reset"] == [True]
