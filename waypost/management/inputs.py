"""Reads an agent's input from a command line: `name=value` pairs over an optional JSON file."""

import os
import re
import sys
from argparse import ArgumentParser
from datetime import date, datetime
from pathlib import Path
from typing import Any, get_args

from waypost.file_input import Files
from waypost.json_input import parse_json
from waypost.runs import codec, limits
from waypost.runs.codec import nesting
from waypost.runs.control import submission
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.errors import Refused
from waypost.runs.values import Artifact


def add_input_arguments(parser: ArgumentParser, *, optional: bool = False) -> None:
    parser.add_argument("agent", nargs="?" if optional else None, metavar="AGENT")
    parser.add_argument(
        "pairs", nargs="*", default=(), metavar="name=value", help="one argument of the agent, as text or JSON"
    )
    parser.add_argument("--input", metavar="FILE", help="a JSON object of arguments; - reads standard input")


def read_input(
    agent: AgentDefinition, pairs: list[str], file: str | None, base: dict[str, Any] | None = None
) -> tuple[dict[str, Any], Files]:
    """The checked arguments, with paths made absolute since a worker runs elsewhere, and their files."""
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
    files = Files()
    given = {name: files.read_in(value, agent.parameters.hints.get(name, Any), name) for name, value in given.items()}
    kept = {name: value for name, value in (base or {}).items() if name not in given}
    arguments = submission.checked_input(agent, kept | given)
    # A past run's input has been through its validators already.
    for name, value in kept.items():
        arguments[name] = codec.as_stored(codec.to_tree(value, detailed=True), agent.parameters.hints.get(name, Any))
    return nesting.mapped(arguments, Path, _absolute), files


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
    if hint in (date, datetime, date | None, datetime | None) and text.isdecimal():
        raise Refused(f"{text} would be read as seconds since 1970. Write a date with hyphens, as in 2030-01-31.")
    if hint is not Any and codec.fits(text, hint):
        return text
    try:
        value = parse_json(text, "")
    except Refused:
        return text
    names_a_file = Artifact in (hint, *get_args(hint)) and not isinstance(value, dict | list | str | None)
    return text if names_a_file and not codec.fits(codec.to_tree(value), hint) else value


def _absolute(path: Path) -> Path:
    # Path.expanduser would raise for a name such as ~$orders.xlsx.
    return Path(os.path.expanduser(path)).absolute()
