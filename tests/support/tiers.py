"""`--quick`, which leaves out the slow tests: slow by their fixtures, by their mark, or as one case of many."""

from collections import defaultdict

import pytest

# Every other fixture that starts a process, a server, a browser or an install is built on one of these.
SLOW_FIXTURES = {
    "browser",
    "installation",
    "live_server",
    "migrated_data",
    "network",
    "pgbouncer",
    "waypost_env",
    "wheel",
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: it needs processes, a browser, an install or half a second of work")
    config.addinivalue_line("markers", "exhaustive: it proves at length what other tests cover, or it tests a test")
    if config.option.quick:
        config.option.markexpr = f"({config.option.markexpr}) and not slow" if config.option.markexpr else "not slow"


def pytest_itemcollected(item):
    if SLOW_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("exhaustive"):
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test with many cases that each need the database, the first, the middle and the last are quick."""
    tests = defaultdict(list)
    for item in items:
        if item.get_closest_marker("django_db") or {"db", "transactional_db"}.intersection(item.fixturenames):
            tests[item.parent, item.originalname].append(item)
    for cases in tests.values():
        middle = len(cases) // 2
        for case in cases[1:middle] + cases[middle + 1 : -1]:
            case.add_marker(pytest.mark.slow)
