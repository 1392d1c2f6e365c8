from contextlib import ExitStack

import psycopg
import pytest
from django.db import OperationalError, connection

from benchmarks.cloning import clone
from tests.support.model_server import calls
from waypost import agent, sleep, spawn, step, submit, tool
from waypost.patterns import tool_loop
from waypost.runs.database import prepared, sql
from waypost.runs.models import Run, Step
from waypost.runs.state import lifecycle
from waypost.testing import Sandbox


def times_prepared(text):
    return sql.rows("SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE %s", [f"%{text}%"])[0][0]


@pytest.fixture
def as_in_an_executor(transactional_db, monkeypatch):
    connection.close()
    pool = {"min_size": 1, "max_size": 1, "connection_class": prepared.PreparingConnection}
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "pool", pool)
    yield pool
    prepared.give_back_latest()
    connection.close()
    connection.close_pool()
    monkeypatch.undo()


def test_a_hosts_own_connection_is_left_as_it_was(db):
    for number in range(10):
        assert prepared.rows("SELECT %s::int AS hosted", [number]) == [(number,)]
    assert (connection.connection.prepare_threshold, times_prepared("hosted")) == (None, 0)


@pytest.mark.parametrize("logged", [False, True])
def test_the_statement_of_a_step_is_prepared(as_in_an_executor, settings, logged):
    settings.DEBUG = logged

    @step
    def think(): ...

    @agent
    def work():
        for _ in range(5):
            think()

    with Sandbox() as sandbox:
        assert sandbox.run(work).status == "succeeded"
    assert times_prepared("INSERT INTO waypost_checkpoint")


def test_nothing_is_prepared_where_the_greeting_names_another_process(as_in_an_executor, monkeypatch):
    monkeypatch.setattr(psycopg.ConnectionInfo, "backend_pid", -1)
    assert [prepared.rows("SELECT %s::int AS pooled", [number]) for number in range(5)] == [[(n,)] for n in range(5)]
    assert not times_prepared("pooled")


def test_a_row_comes_back_as_the_orm_gives_it(sandbox):
    @agent
    def work(): ...

    run = submit(work)
    prepared.update(Run.objects.get(), {"timed_out_calls": ["a#0"], "inherited_tools": []})
    [ours], theirs = prepared.select(Run, "id = %s", [run.id]), Run.objects.get()
    for field in Run._meta.concrete_fields:
        assert getattr(ours, field.attname) == getattr(theirs, field.attname)


def test_a_migration_that_adds_a_column_breaks_no_prepared_statement(as_in_an_executor, sandbox):
    @agent
    def work(): ...

    for _ in range(3):
        assert lifecycle.claim("test", [("work", 1)]) is None
    sql.rows("ALTER TABLE waypost_run ADD COLUMN added int")
    try:
        assert lifecycle.claim("test", [("work", 1)]) is None
    finally:
        sql.rows("ALTER TABLE waypost_run DROP COLUMN added")


def test_the_last_free_connection_is_not_kept_from_those_who_need_it(as_in_an_executor):
    as_in_an_executor["max_size"] = prepared.POOL_SIZE
    connection.pool.open()
    with ExitStack() as taken:
        for _ in range(prepared.POOL_SIZE - 1):
            taken.enter_context(connection.pool.connection())
        prepared.rows("SELECT 1")
        assert connection.pool.get_stats()["pool_available"] == 1


def test_a_kept_connection_that_has_broken_fails_one_statement(as_in_an_executor):
    as_in_an_executor.update(min_size=2, max_size=prepared.POOL_SIZE)
    connection.pool.open(wait=True)
    [(kept,)] = prepared.rows("SELECT pg_backend_pid()")
    assert prepared.rows("SELECT pg_backend_pid()") == [(kept,)]
    with connection.pool.connection() as other:
        other.execute("SELECT pg_terminate_backend(%s, 30000)", [kept])
    with pytest.raises(OperationalError):
        prepared.rows("SELECT 1")
    assert prepared.rows("SELECT 1") == [(1,)]


def test_no_frequent_statement_is_planned_anew_each_time(as_in_an_executor, model_server):
    model_server.add_model(output_price=1)
    model_server.respond = lambda request: "Done." if request.body["messages"][1:] else calls(("note_down", {}))

    @tool
    def note_down() -> None: ...

    @agent
    def part():
        sleep(1)
        tool_loop("Make a note.", [note_down])

    @agent
    def work(count: int):
        for _ in range(count):
            spawn(part).result()

    with Sandbox() as sandbox:
        first = sandbox.run(work, {"count": 1})
        sandbox.advance(2)
        Step.objects.all().delete()
        clone(Run.objects.get(parent=first.id).id, 5000)
        parents = list(Run.objects.values_list("id", flat=True)[:50])
        sql.rows("UPDATE waypost_run SET parent_id = (%s::uuid[])[1 + abs(hashtext(id::text)) %% 50]", [parents])
        sql.rows("ANALYZE")
        run = sandbox.run(work, {"count": 10})
        for _ in range(10):
            sandbox.advance(2)
        assert run.status == "succeeded"

    plans = dict(sql.rows("SELECT statement, custom_plans FROM pg_prepared_statements"))
    # PostgreSQL makes five, and then decides whether one plan will do for all values.
    assert max(plans.values()) >= 5
    # None will for a count of children, which is made once a pass.
    assert [statement for statement, count in plans.items() if count > 5 and "count(*)" not in statement[:20]] == []
