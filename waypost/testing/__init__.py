"""Tools for testing agents. They need Django set up, which `waypost.testing.plugin` does for a pytest project."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from waypost.runs import conf

if TYPE_CHECKING:
    from waypost.testing.crash.api import crashtest
    from waypost.testing.crash.report import CrashReport, CrashtestFailed
    from waypost.testing.sandbox import Sandbox, SandboxRun
    from waypost.testing.scripted_model import calling

__all__ = ["CrashReport", "CrashtestFailed", "Sandbox", "SandboxRun", "calling", "crashtest"]

_FOR_PYTEST = 'For pytest, put pytest_plugins = ["waypost.testing.plugin"] in conftest.py.'
_HOMES = {
    "CrashReport": "crash.report",
    "CrashtestFailed": "crash.report",
    "Sandbox": "sandbox",
    "SandboxRun": "sandbox",
    "calling": "scripted_model",
    "crashtest": "crash.api",
}


def __getattr__(name: str) -> Any:
    # On first use, because the plugin and crashtest's workers import this package before Django is set up.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    conf.require_django(f"{__name__}.{name}", f"{_FOR_PYTEST} {conf.HOW_TO_SET_UP}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
