"""Every command line in the manual is one that the real parsers take."""

import re
import shlex
from functools import cache

import pytest
from django.core.management import get_commands, load_command_class

from tests.docs import pages

PROGRAM = r"(?:(?<![\w./=-])waypost|\./manage\.py|docker compose run --rm web) "


@cache
def parser_of(name):
    return load_command_class(get_commands()[name], name).create_parser("waypost", name)


def sample_lines():
    for page in pages.PAGES:
        for sample in pages.samples(page.name, "sh"):
            for line in sample.replace("\\\n", " ").splitlines():
                line = re.sub(r"^\w+=\$\((waypost .*)\)$", r"\1", line.partition(" # ")[0])
                if found := re.search(PROGRAM + "(.+)", line):
                    yield pytest.param(found[1], id=f"{page.name}: {found[1][:40].strip()}")


@pytest.mark.parametrize("line", list(sample_lines()))
def test_a_sample_parses(line):
    name, *arguments = shlex.split(line)

    assert parser_of(name).parse_args(arguments)


def test_a_command_in_running_text_has_the_flags_that_are_given_with_it():
    mentions = [
        (page.name, name, flag)
        for page in pages.PAGES
        for code in re.findall("`([^`]+)`", pages.prose(page.name))
        for name in code.removeprefix("waypost ").split()[:1]
        if code.startswith("waypost ") or name in get_commands()
        for flag in ["--help", *re.findall(r"(?<![\w-])--[\w-]+", code)]
    ]

    assert ("operations.md", "resume", "--accept") in mentions
    assert [one for one in mentions if one[1] not in get_commands()] == []
    assert [one for one in mentions if one[2] not in parser_of(one[1])._option_string_actions] == []
