"""The agents, steps, sources and tools that this process has loaded."""

import importlib
import os
import sys
import traceback

from waypost.runs import context
from waypost.runs.declarations.definitions import AgentDefinition, Definition
from waypost.runs.errors import Refused, describe

_definitions: dict[tuple[str, str], dict[int, Definition]] = {}

# Modules that are loaded whatever WAYPOST_AGENTS says.
built_in_modules: list[str] = []


def register(definition: Definition) -> None:
    """Waypost's own examples and patterns give a name up to the user, in every version and whichever came first."""
    versions = _definitions.setdefault((definition.kind, definition.name), {})
    for rival in [one for one in versions.values() if one.is_built_in != definition.is_built_in]:
        if definition.is_built_in:
            definition.displaced_by = rival.origin
            return
        versions.pop(rival.version).displaced_by = definition.origin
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


def require_own_name(definition: Definition) -> None:
    """Records go by name, so those of a displaced definition would be resumed with the other's code."""
    if definition.displaced_by:
        raise Refused(
            f"Waypost's own {definition} cannot be used, because {definition.displaced_by} has taken its name. "
            "Give that another name= to use both."
        )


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
    known = ", ".join(sorted({one.name for one in agents() if not one.name.startswith("waypost.")})) or "none"
    raise Refused(f"There is no agent named {name!r}. Known agents: {known}. WAYPOST_AGENTS lists the modules to load.")


def load() -> None:
    """Imports the modules that define agents. Cheap when they are already loaded."""
    from django.conf import settings

    if settings.WAYPOST_AGENTS and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    for module in (*built_in_modules, *settings.WAYPOST_AGENTS):
        try:
            importlib.import_module(module)
        except Exception as error:
            raise Refused(_load_failure(module, error)) from error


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
