"""The agents, steps, sources and tools that this process has loaded."""

import importlib
import os
import sys
import traceback
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from django.apps import apps
from django.conf import settings

from waypost.runs import context
from waypost.runs.declarations.definitions import AgentDefinition, Definition
from waypost.runs.errors import Refused, describe

_definitions: dict[tuple[str, str], dict[int, Definition]] = {}

# Waypost's own modules, which are loaded before the user's.
built_in_modules: list[str] = []
# How the names of Waypost's own agents start, such as that of doctor's probe.
OWN_PREFIX = "waypost."


def register(definition: Definition) -> None:
    versions = _definitions.setdefault((definition.kind, definition.name), {})
    earlier = versions.get(definition.version)
    if earlier is not None and earlier.origin != definition.origin:
        raise ValueError(
            f"There are two of {definition}, version {definition.version}: {earlier.origin} and {definition.origin}. "
            "Give one another name= or version=."
        )
    if earlier is not None and not earlier.is_fixed:
        earlier.is_findable = False
    if not definition.is_fixed and context.session():
        definition.is_findable = False
    versions[definition.version] = definition


def find(kind: str, name: str, version: int | None = None) -> Definition | None:
    """That version, or with none given the newest."""
    versions = _definitions.get((kind, name), {})
    return versions.get(max(versions, default=0) if version is None else version)


def everything(kind: str) -> list[Definition]:
    found = [one for (of, _), versions in list(_definitions.items()) if of == kind for one in versions.values()]
    return sorted(found, key=lambda one: (one.name, one.version))


def agents() -> list[AgentDefinition]:
    return [one for one in everything("agent") if isinstance(one, AgentDefinition)]


def agent(name: str, version: int | None = None) -> AgentDefinition:
    found = find("agent", name, version)
    if isinstance(found, AgentDefinition):
        return found
    if versions := _definitions.get(("agent", name)):
        raise Refused(f"Agent {name} has no version {version} here, only {', '.join(map(str, sorted(versions)))}.")
    known = ", ".join(sorted({one.name for one in agents() if not one.name.startswith(OWN_PREFIX)})) or "none"
    where = "WAYPOST_AGENTS lists the modules to load, besides each installed app's agents.py."
    raise Refused(f"There is no agent named {name!r}. Known agents: {known}. {where}")


@cache
def _modules_of_apps() -> list[str]:
    packages = [app.name for app in apps.get_app_configs() if hasattr(app.module, "__path__")]
    return [f"{package}.agents" for package in packages if find_spec(f"{package}.agents")]


def user_modules() -> list[str]:
    return [*_modules_of_apps(), *settings.WAYPOST_AGENTS]


def load() -> None:
    """Imports the modules that define agents. Cheap when they are already loaded."""
    if settings.WAYPOST_AGENTS and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    for module in (*built_in_modules, *user_modules()):
        try:
            importlib.import_module(module)
        except Exception as error:
            raise Refused(_load_failure(module, error)) from error


def load_if_possible() -> None:
    """For the console, the API and commands, which work without the agents' code, and say and check more with it."""
    with suppress(Refused):
        load()


def _load_failure(module: str, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
        return (
            f"WAYPOST_AGENTS names the module {module!r}, which is neither in {os.getcwd()} nor on PYTHONPATH. "
            "Name it as you would import it, without .py."
        )
    top = module.partition(".")[0]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if top in frame.filename]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"The agent module {module} could not be loaded{place}: {describe(error)}"
