"""A write through a bare psycopg or sqlite3 connection is seen as one through Django is."""

import asyncio
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import psycopg
import pytest
from django.db import connection
from psycopg import sql
from psycopg_pool import ConnectionPool
from sqlalchemy import create_engine, text

from tests.guard.test_agent_code import run_as_agent
from tests.guard.test_steps import start, statuses
from tests.support.sandbox import shared_servers
from waypost import workspace
from waypost.runs import blame
from waypost.runs.guard import writes

CREATE, PAY = "CREATE TABLE wires (amount integer UNIQUE)", "INSERT INTO wires VALUES (5)"


@pytest.fixture
def url(db):
    return shared_servers().home.database_url(connection.settings_dict["NAME"])


@pytest.fixture
def postgres(url):
    with psycopg.connect(url, autocommit=True) as link:
        link.execute(CREATE)
        yield partial(psycopg.connect, url)
        link.execute("DROP TABLE wires")


@pytest.fixture
def sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "books")) as link:
        link.execute(CREATE)
    return lambda **options: sqlite3.connect(tmp_path / "books", **options)


def count(connect):
    with closing(connect()) as link:
        return link.execute("SELECT count(*) FROM wires").fetchone()[0]


def in_a_block(connect):
    with closing(connect()) as link, link:
        link.execute(PAY)


def before_a_rollback(connect):
    with closing(connect()) as link:
        link.cursor().executemany(PAY, [()])
        link.commit()
        link.execute("SELECT 1")
        link.rollback()


def committed_in_sql(connect):
    with closing(connect()) as link:
        link.execute(PAY)
        link.execute("COMMIT")
        link.execute("DELETE FROM wires")
        link.rollback()


def in_a_script(connect):
    with closing(connect()) as link, suppress(sqlite3.IntegrityError):
        link.executescript(f"{PAY}; {PAY}")


def in_a_transaction(connect):
    with connect(autocommit=True) as link:
        with link.transaction():
            link.execute(sql.SQL("INSERT INTO {} VALUES (5)").format(sql.Identifier("wires")))
        with link.transaction():
            raise psycopg.Rollback


def copied(connect):
    with connect() as link, link.cursor().copy("COPY wires FROM STDIN") as copy:
        copy.write_row([5])


def awaited(connect):
    async def pay():
        async with await psycopg.AsyncConnection.connect(*connect.args) as link:
            await link.execute(PAY)

    asyncio.run(pay())


def in_a_task(connect):
    async def pay():
        async with await psycopg.AsyncConnection.connect(*connect.args) as link:
            await asyncio.gather(link.execute(PAY))

    asyncio.run(pay())


def in_a_pool_of_threads(connect):
    with connect() as link, ThreadPoolExecutor(1) as pool:
        pool.submit(link.execute, PAY).result()


def after_quotes(connect):
    with connect() as link:
        link.execute(f"SELECT E'\\'', $a$'$a$ AS \"'\" /* ' */; -- '\n{PAY}; SELECT ''")


def from_a_temporary_table(connect):
    with closing(connect()) as link, link:
        link.execute("CREATE TEMP TABLE wire AS SELECT 5 AS amount")
        link.execute("INSERT INTO wires SELECT * FROM wire")


def after_a_temporary_namesake(connect):
    with connect() as link:
        link.execute("CREATE TEMP TABLE wires (amount integer) ON COMMIT DROP")
        link.commit()
        link.execute(PAY)


def in_a_block_of_code_that_fails(connect):
    with connect(autocommit=True) as link, suppress(psycopg.IntegrityError):
        link.execute(f"DO $$ BEGIN {PAY}; COMMIT; {PAY}; END $$")


ON_BOTH = (in_a_block, before_a_rollback, committed_in_sql, from_a_temporary_table)
ON_POSTGRES = (in_a_transaction, copied, awaited, in_a_task, after_quotes, after_a_temporary_namesake)


@pytest.mark.parametrize(
    ("driver", "write"),
    [("sqlite", one) for one in (*ON_BOTH, in_a_script)]
    + [("postgres", one) for one in (*ON_BOTH, *ON_POSTGRES, in_a_pool_of_threads, in_a_block_of_code_that_fails)],
)
def test_it_is_stopped_in_an_agents_own_code_and_never_repeated_by_a_step(sandbox, request, driver, write):
    connect = request.getfixturevalue(driver)
    run = run_as_agent(sandbox, lambda: write(connect))
    assert run.reason == "error" and "writes to a database" in run.explanation
    assert write is in_a_task or f"at {__file__}, line " in run.explanation
    assert count(connect) == 0

    run = start(sandbox, lambda: (write(connect), 1 / 0))
    assert (run.reason, statuses(run), count(connect)) == ("effect_unknown", ["unknown"], 1)


def fails_in_a_block(connect):
    with closing(connect()) as link, link:
        link.execute(PAY)
        raise ConnectionError


def is_never_committed(connect):
    with closing(connect()) as link:
        link.execute(PAY)
        link.execute(PAY)


def fails_in_a_transaction(connect):
    with connect(autocommit=True) as link:
        link.execute("DELETE FROM wires")
        with link.transaction():
            link.execute(PAY)
            raise ConnectionError


def fails_awaited(connect):
    async def pay():
        async with await psycopg.AsyncConnection.connect(*connect.args) as link:
            await link.execute(PAY)
            raise ConnectionError

    asyncio.run(pay())


def fails_in_a_copy(connect):
    with connect() as link, link.cursor().copy("COPY wires FROM STDIN") as copy:
        copy.write_row(["five"])


def finds_it_locked(connect):
    with closing(connect()) as other, closing(connect(timeout=0, isolation_level=None)) as link:
        other.execute("BEGIN IMMEDIATE")
        link.execute(PAY)


def waits_too_long_for_a_lock(connect):
    with connect() as other, connect(autocommit=True) as link:
        other.execute("LOCK wires")
        link.execute("SET lock_timeout = 1")
        link.execute(PAY)


FAILING = (fails_in_a_block, is_never_committed)


@pytest.mark.parametrize(
    ("driver", "write"),
    [("sqlite", one) for one in (*FAILING, finds_it_locked)]
    + [
        ("postgres", one)
        for one in (*FAILING, fails_in_a_transaction, fails_awaited, fails_in_a_copy, waits_too_long_for_a_lock)
    ],
)
def test_a_step_whose_write_did_nothing_is_retried(sandbox, request, driver, write):
    connect = request.getfixturevalue(driver)
    run = start(sandbox, lambda: write(connect))
    assert (run.reason, count(connect)) == ("retries_exhausted", 0)


def test_reads_memory_and_a_librarys_cache_do_not_count(sandbox, postgres, sqlite):
    library = {}
    source = f"def keep(link):\n    with link:\n        link.execute({PAY!r})"
    exec(compile(source, f"{blame.LIBRARIES[-1]}cache.py", "exec"), library)

    def code():
        count(postgres), count(sqlite)
        with closing(sqlite3.connect(":memory:")) as scratch, closing(sqlite()) as cache:
            scratch.execute(CREATE)
            with suppress(sqlite3.IntegrityError):
                library["keep"](cache)

    assert (run_as_agent(sandbox, code).status, count(sqlite)) == ("succeeded", 1)


def remarks(connect):
    with closing(connect()) as link:
        link.execute("-- All wires; drop none.\nSELECT 'paid; do not resend' /* ; update */ FROM wires")


def joins_a_temporary_table(connect):
    with closing(connect()) as link, link:
        link.execute("CREATE TEMPORARY TABLE IF NOT EXISTS wanted (amount integer)")
        link.cursor().executemany("INSERT INTO Wanted(amount) VALUES (5)", [()])
        link.execute("CREATE INDEX by_amount ON wanted (amount)")
        link.execute("SELECT * FROM wires JOIN wanted USING (amount)").fetchall()
        link.execute("DROP TABLE wanted")


def fills_a_temporary_file(_):
    with tempfile.NamedTemporaryFile() as file, closing(sqlite3.connect(file.name)) as link:
        link.execute(CREATE)


def reads_by_name(connect):
    with closing(connect()) as link:
        link.row_factory = sqlite3.Row
        assert isinstance(link, sqlite3.Connection) and link.execute("PRAGMA foreign_keys").fetchone().keys()
        assert link.cursor(factory=type("Own", (sqlite3.Cursor,), {})).execute("SELECT 1 AS one").fetchone()["one"]


def reads_from_a_pool(connect):
    with ConnectionPool(*connect.args, min_size=1) as pool, pool.connection() as link, link.cursor("named") as cursor:
        link.execute("SET statement_timeout = 60000")
        assert cursor.execute("SELECT * FROM wires FOR UPDATE").fetchall() == []


@pytest.mark.parametrize(
    ("driver", "read"),
    [("sqlite", one) for one in (remarks, joins_a_temporary_table, fills_a_temporary_file, reads_by_name)]
    + [("postgres", one) for one in (remarks, joins_a_temporary_table, reads_from_a_pool)],
)
def test_a_step_that_leaves_nothing_behind_runs_in_observe_mode(sandbox, request, driver, read):
    connect = request.getfixturevalue(driver)
    run = start(sandbox, lambda: read(connect), observe=True)
    assert run.status == "succeeded", run.explanation


def test_a_database_in_the_workspace_is_one_of_its_files(sandbox, settings, tmp_path):
    settings.WAYPOST_WORKSPACE_DIR = str(tmp_path)

    def code():
        with closing(sqlite3.connect(workspace() / "books")) as link:
            link.execute(CREATE)

    run = start(sandbox, code, workspace=True)
    assert (run.status, run.effects, list(run.files)) == ("succeeded", [], ["books"])


def test_a_write_through_django_or_sqlalchemy_is_seen_once(sandbox, url, postgres, sqlite, monkeypatch):
    seen, notice = [], writes.notice
    monkeypatch.setattr(writes, "notice", lambda kind, what: seen.append(what) or notice(kind, what))

    def code():
        with connection.cursor() as cursor:
            cursor.execute("UPDATE waypost_hold SET id = id")
        for address, connect in (("postgresql+psycopg://", postgres), ("sqlite:///books", sqlite)):
            with (engine := create_engine(address, creator=lambda connect=connect: connect())).begin() as link:
                link.execute(text(PAY))
            engine.dispose()

    assert start(sandbox, code).status == "succeeded"
    assert len([what for what in seen if "database" in what]) == 3
