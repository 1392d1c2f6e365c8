import subprocess
import sys

import pytest

from tests.support.sandbox import clean_environment
from waypost import agent, sleep
from waypost.runs.database import sql

AGENTS = """
from waypost import agent, sleep, tool

@tool(approval=True, repeatable=True, once=lambda order: order)
def refund(order: str) -> str:
    return "refunded"

@agent
def refunds(order: str) -> str:
    sleep(3600)
    return refund(order)
"""
TESTS = """
import pytest
from django.db import OperationalError
from shop import refunds
from waypost import submit
from waypost.testing import crashtest

def test_a_test_with_no_fixture_reaches_no_database():
    with pytest.raises((OperationalError, RuntimeError), match="fixture"):
        submit(refunds, {"order": "A1"})

@pytest.mark.parametrize("again", [1, 2])
def test_a_refund_waits_for_approval_in_every_test(sandbox, again):
    run = sandbox.run(refunds, {"order": "A1"})
    sandbox.advance(3600)
    run.approve()
    assert run.result == "refunded"

def test_it_survives_crashes(waypost_db):
    assert len(crashtest(refunds, {"order": "A1"}, sample=1).windows) == 2
"""


@pytest.mark.slow
def test_one_line_gives_a_project_of_its_own_a_private_database_a_sandbox_and_crashtest(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["waypost.testing.plugin"]')
    (tmp_path / "shop.py").write_text(AGENTS)
    (tmp_path / "test_shop.py").write_text(TESTS)
    env = {name: value for name, value in clean_environment().items() if not name.startswith("PYTEST_")}

    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0 and "4 passed" in result.stdout, result.stdout + result.stderr
    assert not (tmp_path / ".waypost").exists()


def test_a_sandbox_leaves_no_idle_limit_on_the_transaction_of_the_test_around_it(sandbox):
    @agent
    def naps():
        sleep(1)

    run = sandbox.run(naps)
    sandbox.advance(2)
    assert (run.status, sql.rows("SHOW idle_in_transaction_session_timeout")) == ("succeeded", [("0",)])
