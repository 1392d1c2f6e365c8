import gc
import os
import signal

import pytest
from hypothesis import settings

pytest_plugins = [
    "tests.support.browser",
    "tests.support.cluster",
    "tests.support.collector",
    "tests.support.hosts",
    "tests.support.in_process",
    "tests.support.launch",
    "tests.support.mail_server",
    "tests.support.model_server",
    "tests.support.pgbouncer",
    "tests.support.servers",
    "tests.support.sharing",
    "tests.support.tiers",
    "tests.support.troubles",
    "tests.support.web_server",
]

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        # Linux shares the cores out by session, and each worker and PostgreSQL backend has its own. All of xdist's
        # processes, and the commands that they start, would otherwise stall on a single share.
        os.setsid()
    # Under nohup or in the background, started programs would inherit deafness to signals that tests send them.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_finish():
    """What the tests import stays for good, so looking for garbage in it only costs time."""
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def freeze_later_imports():
    yield
    gc.collect()
    gc.freeze()
