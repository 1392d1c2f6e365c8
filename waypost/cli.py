"""The entry point that `waypost`, `python -m waypost` and manage.py share."""

import gc
import os
import sys
import textwrap
from difflib import get_close_matches
from typing import NoReturn

import django
from django.core.management import ManagementUtility, get_commands, load_command_class

from waypost import search_path

HELP_WORDS = ("help", "--help", "-h")


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = _settings_module()
    try:
        search_path.add_working_directory()
        _run(sys.argv[1:] or ["help"])
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As in `waypost runs | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        from waypost.checks import diagnosis

        if "--traceback" in sys.argv or (sentence := diagnosis.explain(error, _program())) is None:
            raise
        _refuse(sentence)


def _settings_module() -> str:
    # An inherited DJANGO_SETTINGS_MODULE belongs to some other project; Django's --settings flag still works.
    for index, argument in enumerate(sys.argv):
        if argument.startswith("--settings="):
            return argument.partition("=")[2]
        if argument == "--settings" and index + 1 < len(sys.argv):
            return sys.argv[index + 1]
    return "waypost.config.settings"


def _run(arguments: list[str]) -> None:
    if arguments[0] in ("--version", "version"):
        from importlib.metadata import version

        print(version("waypost"))
        return
    # What Django loads stays for good, so looking for garbage in it, now and at exit, only costs time.
    gc.disable()
    django.setup()
    gc.freeze()
    gc.enable()
    gc.set_threshold(50_000)  # Most commands go on to import more.
    if arguments[0] in HELP_WORDS and len(arguments) == 1:
        print(_overview())
        return
    name = arguments[1] if arguments[0] in HELP_WORDS else arguments[0]
    if name not in get_commands() and arguments != ["help", "--commands"]:
        _refuse(_unknown_command(name))
    ManagementUtility([_program(), *(["help", name] if arguments[0] in HELP_WORDS else arguments)]).execute()


def _program() -> str:
    return "manage.py" if sys.argv[0].endswith("manage.py") else "waypost"


def _overview() -> str:
    commands = sorted(get_commands().items())
    own = {name: load_command_class(app, name) for name, app in commands if app == "waypost"}
    width = max(map(len, own)) + 2
    summaries = [
        f"  {name:<{width}}{command.help.partition('. ')[0].rstrip('.')}"
        for name, command in own.items()
        if not getattr(command, "hidden", False)
    ]
    others = textwrap.fill(", ".join(name for name, _ in commands if name not in own), 100)
    return "\n".join(
        [
            f"Usage: {_program()} COMMAND [--help]",
            "\nWaypost's commands:",
            *summaries,
            "\nDjango's commands:",
            textwrap.indent(others, "  "),
        ]
    )


def _unknown_command(name: str) -> str:
    guess = "".join(f" Did you mean `{match}`?" for match in get_close_matches(name, get_commands(), n=1))
    return f"There is no command `{name}`.{guess} `{_program()} --help` lists them."


def _refuse(sentence: str) -> NoReturn:
    print(sentence, file=sys.stderr)
    sys.exit(2)
