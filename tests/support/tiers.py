"""`--quick`, which leaves out the slow tests. A test is slow by the fixtures it uses, or else by its mark."""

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
    parser.addoption("--quick", action="store_true", help="leave out what needs processes, a browser or an install")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: it needs processes, a browser, an install or seconds of work")
    if config.option.quick:
        config.option.markexpr = f"({config.option.markexpr}) and not slow" if config.option.markexpr else "not slow"


def pytest_itemcollected(item):
    if SLOW_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.slow)
