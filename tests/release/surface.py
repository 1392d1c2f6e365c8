"""The public surface as facts about subjects, such as "takes key" about `waypost.each`."""

import inspect
import re
from importlib import import_module
from pathlib import Path
from typing import get_origin

from django.core.management import get_commands, load_command_class
from django.urls import URLResolver, get_resolver

from waypost import config
from waypost._outside import Submitted
from waypost.api.urls import api
from waypost.management.base import _OwnOptionsOnly
from waypost.runs.declarations.definitions import definition_of
from waypost.runs.models import Reason, Status
from waypost.runs.values import RunInfo
from waypost.telemetry.metrics import _Installation
from waypost.testing import plugin
from waypost.testing.crash.report import Row
from waypost.tools.llm.values import ModelInfo

MODULES = ("waypost", "waypost.connectors", "waypost.patterns", "waypost.pydantic_ai", "waypost.testing")
# Users get these and never make one, so their constructors are free to change.
RECEIVED = ("Child", "CrashReport", "CrashtestFailed", "HttpRefused", "Recorded", "SandboxRun")
# The one kind of fact that breaks a caller by being added.
DEMAND = "requires "


def breaches(pinned, current):
    for subject, facts in pinned.items():
        if subject not in current:
            yield f"{subject} is gone"
            continue
        was, now = set(facts), set(current[subject])
        yield from (f"{subject} no longer {fact}" for fact in sorted(was - now) if not fact.startswith(DEMAND))
        yield from (f"{subject} now {fact}" for fact in sorted(now - was) if fact.startswith(DEMAND))


def signature(function):
    parameters = [(name, one) for name, one in inspect.signature(function).parameters.items() if name != "self"]
    for place, (name, one) in enumerate(parameters):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield f"takes any {one.kind.description} arguments"
            continue
        if one.kind != one.KEYWORD_ONLY:
            yield f"takes {name} in place {place}"
        if one.kind != one.POSITIONAL_ONLY:
            yield f"takes {name}="
        if one.default is one.empty:
            yield DEMAND + name
        else:
            yield f"defaults {name}" + (f" to {one.default!r}" if _is_literal(one.default) else "")


def _is_literal(value):
    return isinstance(value, str | int | float | tuple | None)


def python_names():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            subject, thing = f"{module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(thing):
                yield from _class(subject, thing, is_made=name not in RECEIVED)
            elif definition := definition_of(thing):
                yield subject, [f"is {definition}", *signature(thing)]
            else:
                yield subject, signature(thing) if callable(thing) and not get_origin(thing) else []
    for cls in (ModelInfo, Row, RunInfo, Submitted):
        yield from _class(f"result {cls.__name__}", cls, is_made=False)
    yield "pytest plugin", [f"has {name}" for name in ("sandbox", "waypost_db") if hasattr(plugin, name)]


def _class(subject, cls, is_made):
    ours = [one for one in cls.__mro__ if one.__module__.partition(".")[0] in ("approvals", "runs", "tools", "waypost")]
    facts = [f"derives from {base.__name__}" for base in cls.__mro__[1:] if base.__name__ in _catchable()]
    if is_made and any("__init__" in vars(one) for one in ours):
        facts += signature(cls)
    # The members of a capability are pydantic-ai's to define.
    for one in ours if not subject.startswith("waypost.pydantic_ai") else ():
        for name in dict.fromkeys([*inspect.get_annotations(one), *vars(one)]):
            if name.startswith("_") or name == "facts":
                continue
            if inspect.isroutine(member := getattr(cls, name, None)):
                yield (
                    f"{subject}.{name}",
                    signature(member),
                )
            else:
                facts.append(f"has {name}")
    yield subject, facts


def _catchable():
    return {"Exception", "AssertionError", "ValueError", *import_module("waypost").__all__}


def own_commands():
    return {name: load_command_class(app, name) for name, app in sorted(get_commands().items()) if app == "waypost"}


def commands():
    for name, command in own_commands().items():
        actions = command.create_parser("waypost", name)._actions
        shown = [one for one in _OwnOptionsOnly("")._own(actions) if one.help != "==SUPPRESS==" and one.dest != "help"]
        positional = [one for one in shown if not one.option_strings]
        labels = [(f"argument {place}", one) for place, one in enumerate(positional, 1)]
        labels += [(flag, one) for one in shown for flag in one.option_strings]
        yield f"command {name}", [fact for label, action in labels for fact in _argument(label, action)]


def _argument(label, action):
    yield f"takes {label}" + (" with a value" if action.option_strings and action.nargs != 0 else "")
    if action.nargs in ("*", "+") or type(action).__name__ == "_AppendAction":
        yield f"takes {label} many times"
    yield from (f"takes {label} {choice}" for choice in action.choices or ())
    if action.required and action.nargs != "*":
        yield DEMAND + label
    elif action.default:
        yield f"defaults {label} to {action.default}"


def http_api():
    document = api.get_openapi_schema(path_prefix="/api/v1/")
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"api {method.upper()} {path}", _operation(operation)
    for name, schema in document["components"]["schemas"].items():
        # Only a request's body refuses unknown fields.
        is_request = schema.get("additionalProperties") is False
        if "properties" in schema and name not in ("Paging", "RequestFilter", "RunFilter", "Upload"):
            yield f"api schema {name}", _request_fields(schema) if is_request else _response_fields(schema)


def _operation(operation):
    yield f"is named {operation['operationId']}"
    for one in operation["parameters"]:
        yield from (f"takes {one['name']} in the {one['in']}", *[DEMAND + one["name"]] * one["required"])
    if body := operation.get("requestBody"):
        [content] = body["content"].values()
        yield from (f"takes {kind}" for kind in _types(content["schema"]))
        yield from [f"{DEMAND}a body"] * body["required"]
    for status, response in operation["responses"].items():
        if int(status) < 300 and "content" in response:
            [content] = response["content"].values()
            yield f"answers {status} with {_types(content['schema'])[0]}"


def _request_fields(schema):
    for name, field in schema["properties"].items():
        yield from (f"takes {name} as {kind}" for kind in _types(field))
    yield from (DEMAND + name for name in schema.get("required", ()))


def _response_fields(schema):
    return [f"gives {name} as {' or '.join(_types(schema['properties'][name]))}" for name in schema["required"]]


def _types(schema):
    if options := schema.get("anyOf") or schema.get("allOf"):
        return [kind for option in options for kind in _types(option)]
    if "items" in schema:
        return [f"list of {kind}" for kind in _types(schema["items"])]
    return [schema.get("$ref", "").rpartition("/")[2] or schema.get("type", "any")]


def _addresses(patterns, prefix=""):
    for one in patterns:
        address = prefix + re.sub(r"<(\w+):\w+>", r"<\1>", str(one.pattern))
        if not isinstance(one, URLResolver) or one.namespace in ("admin", "api"):
            yield address  # Django makes the admin's own, and the API's are described above.
        else:
            yield from _addresses(one.url_patterns, address)


SETTINGS = [
    Path(config.__file__).parents[1] / name
    for name in ("config/settings.py", "config/environment.py", "runs/conf.py", "telemetry/configuration.py")
]


def the_rest():
    yield "web", [f"serves /{address}" for address in _addresses(get_resolver().url_patterns)]
    source = "".join(file.read_text() for file in SETTINGS)
    names = set(re.findall(r'\b(?:text|names|flag|seconds|url|site|redis)\(\s*"([A-Z_]+)"', source))
    yield "settings", [f"reads {name}" for name in sorted(names)]
    yield "run", [f"has the status {one}" for one in Status.values] + [f"has the reason {one}" for one in Reason.values]
    yield "metrics", [f"gives {' '.join([one.name, *one._labelnames])}" for one in _Installation().collect()]


def everything():
    parts = (python_names, commands, http_api, the_rest)
    return {subject: list(facts) for part in parts for subject, facts in part()}
