import asyncio
import threading
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import transaction
from django.http import Http404
from django.middleware.gzip import GZipMiddleware

from tests.api.conftest import Caller
from tests.streams.conftest import events, said
from waypost import Pending, Refused, Retry, agent, current_run, emit, pruning, sleep, step, stream, tool
from waypost.runs import context, limits, tenancy
from waypost.runs.database import clock
from waypost.runs.engine import step_stream
from waypost.runs.masking import MASK
from waypost.runs.models import Run, StreamEntry

END = ("end", "", 0, {"status": "succeeded"})


@pytest.fixture
def napper(sandbox):
    @agent
    def napper():
        emit({"total": Decimal("1.50"), "note": "a\x00b\n\nid: 9", "ratio": float("nan")})
        sleep(60)
        emit("awake")

    return sandbox.run(napper)


def test_an_agents_emit_appears_once_and_the_stream_ends_with_the_run(sandbox, napper):
    first = ("data", "emit#0", 1, {"total": "1.50", "note": "a\x00b\n\nid: 9", "ratio": "nan"})
    assert said(napper) == [first]
    sandbox.advance(60)
    assert said(napper) == [first, ("data", "emit#1", 1, "awake"), END]
    assert [[one.id for one in stream(napper.id[:8], after)] for after in range(4)] == [[1, 2, 3], [2, 3], [3], []]
    assert said(napper.fork("emit#1")) == [("data", "emit#1", 1, "awake"), END]

    list(pruning.prune_runs(clock.now() + timedelta(days=1)))
    assert not StreamEntry.objects.exists()


def test_the_route_resumes_and_under_a_plain_server_answers_at_once(sandbox, napper):
    reader = Caller("viewer", "viewer")

    def get(last, **query):
        return reader.client.get(f"/api/v1/runs/{napper.id}/stream", query, headers={"Last-Event-ID": last})

    assert get("")["Content-Type"] == "text/event-stream"
    assert [one["id"] for one in events(get("").text)] == [1]
    assert (get("1").status_code, events(get("1").text)) == (200, [])
    assert [get(bad).status_code for bad in ("2", "-1", "one", "9" * 30)] == [422] * 4
    sandbox.advance(60)
    assert events(get("", after=1).text) == events(get("1", after=0).text)
    assert events(get("2").text) == [{"id": 3, "kind": "end", "step": "", "attempt": 0, "data": END[3]}]
    assert get("3").status_code == 204


def test_a_hosts_view_gets_the_same_and_keeps_its_tenants(napper, rf):
    assert [one["kind"] for one in events(stream(napper).response(rf.get("/")).text)] == ["data"]
    assert stream(napper, "soon").response(rf.get("/")).status_code == 400
    with tenancy.limited_to(["acme"]):
        foreign = stream(napper)
    with pytest.raises(Http404):
        foreign.response(rf.get("/"))
    with pytest.raises(Refused, match="There is no run"):
        foreign.so_far()


def test_a_hosts_middleware_does_not_compress_an_open_stream(napper, async_rf):
    answer = GZipMiddleware(stream(napper).response)(async_rf.get("/", headers={"Accept-Encoding": "gzip"}))

    assert answer.is_async and answer["Content-Encoding"] == "identity"


def test_a_secret_that_a_step_emits_in_pieces_is_masked_at_every_moment(sandbox):
    seen = []

    @step(read_only=True)
    def pass_on_words():
        for piece in ("Looks", " at sk-li", "ve-01234", {"tokens": 3}, "56789.", " sk-live", " is none"):
            emit(piece)
            seen.append([data for *_, data in said(current_run().id)])

    run = sandbox.run(
        agent(name="relaying", secret=["key"])(lambda key: pass_on_words()), {"key": "sk-live-0123456789"}
    )

    assert seen[:4] == [["Looks"]] * 4
    assert seen[-1] == ["Looks", f" at {MASK}", "", {"tokens": 3}, ".", " sk-live", " is none"]
    assert [said(run, after)[0][3] for after in range(7)] == seen[-1]
    assert said(run.fork("pass_on_words#0")) == said(run)


@pytest.mark.parametrize("cut", [0, 2, 5, 12])
def test_a_secret_of_the_environment_is_masked_before_it_is_stored(sandbox, monkeypatch, cut):
    monkeypatch.setenv("BANK_API_KEY", key := "sk-live-0123456789")

    @step
    def pass_on_words():
        for piece in (f"Use {key[:cut]}", {"key": key}, f"{key[cut:]}, not", " sk-live"):
            emit(piece)

    run = sandbox.run(agent(name="telling")(lambda: [emit([key]), pass_on_words()]))
    monkeypatch.delenv("BANK_API_KEY")

    own, first, inside, *rest, _ = (data for *_, data in said(run))
    assert (own, inside) == ([MASK], {"key": MASK})
    assert first + "".join(rest) == f"Use {key[:cut] if cut < 4 else ''}{MASK}, not sk-live"
    assert not any(b"6789" in bytes(data) for data in StreamEntry.objects.values_list("data", flat=True))


def test_words_that_may_begin_a_secret_are_let_out_when_a_tool_returns_pending(sandbox, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")

    @tool
    def send() -> str:
        emit("It is in the post")
        return Pending()

    run = sandbox.run(agent(name="sending")(lambda: send()))
    assert (run.reason, [data for *_, data in said(run)]) == ("tool", ["It is in the post"])


@pytest.mark.parametrize("declare", [step, tool, tool(read_only=True)])
def test_a_new_attempt_starts_with_reset_even_if_it_emits_nothing(sandbox, declare):
    @declare
    def work():
        if (attempt := current_run().attempt) < 3:
            emit(attempt)
            raise Retry("not yet", after=1)

    run = sandbox.run(agent(name="trying")(lambda: work()))
    sandbox.advance(5)

    assert [(kind, attempt) for kind, _, attempt, _ in said(run)] == [
        *[("data", 1), ("reset", 2), ("data", 2), ("reset", 3), ("end", 0)]
    ]


def test_emit_works_in_transactions_threads_and_coroutines(sandbox):
    async def inner(data):
        emit(data)

    @step(read_only=True)
    def ordinary():
        with pytest.raises(KeyError), transaction.atomic():
            emit("rolled back")
            raise KeyError
        emit("after")
        (thread := threading.Thread(target=emit, args=["thread"])).start()
        thread.join()
        asyncio.run(inner("own loop"))

    @tool(atomic=True)
    def atomic():
        emit("atomic")

    @step
    async def awaited():
        emit("async step")

    @agent
    async def everywhere():
        ordinary(), atomic(), await awaited(), emit("async agent")

    expected = ["rolled back", "after", "thread", "own loop", "atomic", "async step", "async agent", END[3]]
    assert [data for *_, data in said(sandbox.run(everywhere))] == expected
    assert emit("outside a run") is None


def test_an_entry_that_is_too_large_is_refused(sandbox):
    @agent
    def large():
        emit("x" * (limits.STREAM_ENTRY_BYTES - 2))
        emit("x" * (limits.STREAM_ENTRY_BYTES - 1))

    run = sandbox.run(large)
    assert "may take 65,536 bytes, and this one takes 65,537" in run.explanation
    assert len(said(run)) == 1


def test_a_full_log_drops_its_oldest_entries_and_tells_a_late_reader(sandbox, monkeypatch):
    monkeypatch.setattr(limits, "STREAM_BYTES", 3500)
    monkeypatch.setattr("waypost.streams.reading.PAGE_BYTES", 1500)

    @step
    def chatter():
        for number in range(10):
            emit([number, "x" * 1000])
        step_stream.append(context.session().journal, "chatter#1", 1, [("log", "private")])

    run = sandbox.run(agent(name="chatty")(lambda: chatter()))

    assert [(one.id, one.kind) for one in stream(run)] == [
        (7, "gap"),
        *((id, "data") for id in (8, 9, 10)),
        (12, "end"),
    ]
    assert [said(run, after)[0][3] for after in (0, 6)] == [{"missed": 7}, {"missed": 1}]
    assert said(run, 7)[0][0] == "data"


def test_a_worker_that_lost_its_lease_appends_nothing(sandbox):
    @step(read_only=True)
    def late():
        emit("mine")
        Run.objects.update(epoch=1)
        emit("too late")

    assert [data for *_, data in said(sandbox.run(agent(name="fenced")(lambda: late())))] == ["mine"]
