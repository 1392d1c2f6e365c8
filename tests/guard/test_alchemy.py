"""A write through SQLAlchemy is seen as one through Django is."""

import asyncio

import pytest
from django.db import connection
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

from tests.guard.test_agent_code import run_as_agent
from tests.guard.test_steps import start, statuses
from tests.support.sandbox import shared_servers

PAY = text("INSERT INTO payments VALUES (5)")


@pytest.fixture
def books(db):
    url = shared_servers().home.database_url(connection.settings_dict["NAME"])
    engine = create_engine(url.replace("postgres:", "postgresql+psycopg:"))
    with engine.begin() as link:
        link.execute(text("CREATE TABLE payments (amount integer)"))
    yield engine
    with engine.begin() as link:
        link.execute(text("DROP TABLE payments"))
    engine.dispose()


def count(books):
    with books.connect() as link:
        return link.scalar(text("SELECT count(*) FROM payments"))


def in_a_session(books):
    with Session(books) as session:
        session.execute(PAY)
        session.commit()


def in_a_block(books):
    with books.begin() as link:
        link.execute(PAY)


def with_autocommit(books):
    with books.execution_options(isolation_level="AUTOCOMMIT").connect() as link:
        link.execute(PAY)


def awaited(books):
    async def pay():
        engine = create_async_engine(books.url)
        try:
            async with engine.begin() as link:
                await link.execute(PAY)
        finally:
            await engine.dispose()

    asyncio.run(pay())


@pytest.mark.parametrize("write", [in_a_session, in_a_block, with_autocommit, awaited])
def test_it_is_stopped_in_an_agents_own_code_and_never_repeated_by_a_step(sandbox, books, write):
    run = run_as_agent(sandbox, lambda: write(books))
    assert (run.reason, count(books)) == ("error", 0) and "writes to a database" in run.explanation
    # An async engine works in a greenlet, whose stack does not lead back to the caller.
    assert write is awaited or f"at {__file__}, line " in run.explanation

    run = start(sandbox, lambda: (write(books), 1 / 0))
    assert (run.reason, statuses(run), count(books)) == ("effect_unknown", ["unknown"], 1)


def test_a_read_a_rollback_and_a_database_in_memory_do_not_count(sandbox, books):
    def code():
        with books.connect() as link:
            link.execute(PAY)
            link.rollback()
            link.execute(text("SELECT 1 -- ; drop nothing"))
            link.commit()
        with create_engine("sqlite://").begin() as link:
            link.execute(text("CREATE TABLE scratch (amount integer)"))

    assert (run_as_agent(sandbox, code).status, count(books)) == ("succeeded", 0)
