"""A write through a bare psycopg or sqlite3 connection is seen as one through Django is."""

import asyncio
import sqlite3
from contextlib import closing, suppress
from functools import partial

import psycopg
import pytest
from django.db import connection
from psycopg import sql
from sqlalchemy import create_engine, text

from tests.guard.test_agent_code import assert_stopped, run_as_agent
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


@pytest.mark.parametrize(
    ("driver", "write"),
    [("sqlite", one) for one in (in_a_block, before_a_rollback, committed_in_sql, in_a_script)]
    + [
        ("postgres", one)
        for one in (in_a_block, before_a_rollback, committed_in_sql, in_a_transaction, copied, awaited)
    ],
)
def test_it_is_stopped_in_an_agents_own_code_and_never_repeated_by_a_step(sandbox, request, driver, write):
    connect = request.getfixturevalue(driver)
    assert_stopped(run_as_agent(sandbox, lambda: write(connect)), "writes to a database", __file__)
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


@pytest.mark.parametrize(
    ("driver", "write"),
    [("sqlite", one) for one in (fails_in_a_block, is_never_committed)]
    + [("postgres", one) for one in (fails_in_a_block, is_never_committed, fails_in_a_transaction, fails_awaited)],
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
