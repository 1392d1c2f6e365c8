"""Reads an agent's input from a command line: `name=value` pairs over an optional JSON file."""

import os
import re
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from runs import codec, limits, submission
from runs.definitions import AgentDefinition
from runs.errors import Refused
from waypost.management.base import parse_json


def add_input_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("agent", metavar="AGENT")
    parser.add_argument(
        "pairs", nargs="*", default=(), metavar="name=value", help="one argument of the agent, as text or JSON"
    )
    parser.add_argument("--input", metavar="FILE", help="a JSON object of arguments; - reads standard input")


def read_input(
    agent: AgentDefinition, pairs: list[str], file: str | None, base: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Checked against the agent's signature, with paths made absolute, since a worker runs elsewhere."""
    given = _from_file(file) if file is not None else {}
    seen = set()
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name:
            raise Refused(f"{pair!r} is not of the form name=value.")
        if name in seen:
            raise Refused(f"{name} is given twice.")
        seen.add(name)
        given[name] = _interpret(text, agent.parameters.hints.get(name, Any))
    kept = {name: value for name, value in (base or {}).items() if name not in given}
    arguments = submission.checked_input(agent, kept | given)
    # A past run's input has been through its validators already.
    for name, value in kept.items():
        arguments[name] = codec.as_stored(codec.to_tree(value), agent.parameters.hints.get(name, Any))
    if empty := [name for name, value in arguments.items() if isinstance(value, Path) and given.get(name) == ""]:
        raise Refused(f"{empty[0]} is empty, and needs a path. `{empty[0]}=.` means the working directory.")
    return {name: _absolute(value) for name, value in arguments.items()}


def _from_file(file: str) -> dict[str, Any]:
    try:
        with sys.stdin.buffer if file == "-" else open(file, "rb") as stream:
            data = stream.read(limits.INPUT_BYTES + 1)
    except OSError as error:
        raise Refused(f"The input file {file} cannot be read: {error.strerror}.") from None
    if len(data) > limits.INPUT_BYTES:
        raise Refused(
            f"The input file {file} is over the limit of {limits.INPUT_BYTES:,} bytes. Pass a path in its place."
        )
    given = parse_json(data, f"The input file {file}")
    if not isinstance(given, dict):
        raise Refused(f"The input file {file} must hold a JSON object of arguments by name.")
    return given


def _interpret(text: str, hint: Any) -> Any:
    """Text where the parameter takes it, so that 007 and 1.10 keep their digits. Otherwise JSON."""
    if hint is int and re.fullmatch("[0-9]{1,18}", text):
        return int(text)  # The check below would import pydantic.
    if hint is not Any:
        try:
            codec.from_tree(text, hint)
        except codec.Mismatch:
            pass
        else:
            return text
    try:
        return parse_json(text, "")
    except Refused:
        return text


def _absolute(value: Any) -> Any:
    if isinstance(value, list):
        return [_absolute(item) for item in value]
    # Path.expanduser would raise for a name such as ~$orders.xlsx.
    return Path(os.path.expanduser(value)).absolute() if isinstance(value, Path) else value
