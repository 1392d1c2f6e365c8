"""The reference pages list all that exists, and nothing else."""

import argparse
import inspect
import json
import re
from importlib import import_module

import pytest
from django.core.management import BaseCommand, get_commands, load_command_class

from tests.docs import pages

MODULES = ["waypost", "waypost.patterns", "waypost.connectors", "waypost.testing", "waypost.pydantic_ai"]
MODULES += ["waypost.aio", "waypost.openai_agents", "waypost.langchain"]
COMMANDS = sorted(name for name, app in get_commands().items() if app == "waypost")
PACKAGES = ["approvals", "config", "runs", "tools", "waypost"]


def default_as_written(value):
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, str):
        return json.dumps(value)
    return repr(value) if value is None or isinstance(value, int | tuple) else "..."


def signature_as_written(function):
    """Without annotations, `self`, or the function that a bare decorator gets."""
    parts = []
    for one in inspect.signature(function).parameters.values():
        if one.name == "self" or (one.name, one.kind) == ("function", one.POSITIONAL_ONLY):
            continue
        if one.kind == one.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "")
        parts.append(stars + one.name + ("" if one.default is one.empty else f"={default_as_written(one.default)}"))
    return f"({', '.join(parts)})"


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_is_listed_with_its_signature(module):
    section = pages.read("reference.md").partition(f"\n## {module}\n")[2].partition("\n## ")[0]
    entries = [re.fullmatch(r"@?([\w.]+)(\(.*\))?", code).groups() for code in pages.first_cells(section)]
    public = import_module(module)

    assert sorted(name for name, _ in entries if "." not in name) == sorted(public.__all__)
    for name, signature in entries:
        found = public
        for part in name.split("."):
            found = getattr(found, part)
        if signature or inspect.isroutine(found):
            assert f"{name}{signature}" == name + signature_as_written(found)


def flags_of(parser):
    return {flag for action in parser._actions if action.help != argparse.SUPPRESS for flag in action.option_strings}


def test_every_command_is_listed_with_its_flags():
    listed = {}
    for code in pages.first_cells(pages.read("commands.md").partition("\n## Input")[0]):
        listed.setdefault(code.split()[0], set()).update(re.findall(r"--[\w-]+", code))
    everybodys = flags_of(BaseCommand().create_parser("waypost", "any"))
    parsers = {name: load_command_class("waypost", name).create_parser("waypost", name) for name in COMMANDS}

    assert listed == {name: flags_of(parser) - everybodys for name, parser in parsers.items()}


def test_every_setting_is_listed():
    source = "".join(path.read_text() for package in PACKAGES for path in (pages.CHECKOUT / package).rglob("*.py"))
    through_our_reader = re.findall(r'\b(?:text|names|flag|count|seconds|url|site)\(\s*"([A-Z][A-Z_]+)"', source)
    by_prefix = re.findall(r'"((?:WAYPOST|OTEL)_[A-Z_]+)"', source)

    assert set(pages.first_cells(pages.read("settings.md"))) == {*through_our_reader, *by_prefix}
