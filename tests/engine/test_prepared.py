import psycopg
import pytest
from django.db import connection

from waypost import agent, step, submit
from waypost.runs.database import prepared, sql
from waypost.runs.models import Run
from waypost.runs.state import lifecycle
from waypost.testing import Sandbox


def times_prepared(text):
    return sql.rows("SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE %s", [f"%{text}%"])[0][0]


@pytest.fixture
def as_in_an_executor(transactional_db, monkeypatch):
    connection.close()
    pool = {"min_size": 1, "max_size": 1, "connection_class": prepared.PreparingConnection}
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "pool", pool)
    yield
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
