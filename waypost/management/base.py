"""What Waypost's commands share: a mistake gets a sentence and exit code 2, and data can come as JSON."""

import getpass
import json
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.core.management.base import DjangoHelpFormatter

from waypost.approvals import roles
from waypost.checks import project
from waypost.display.text import printable
from waypost.runs.errors import Refused, StorageError

# The options that are not named after their flags.
FLAGS = {"user": "--as", "past_run": "--from"}


class _OwnOptionsOnly(DjangoHelpFormatter):
    def add_usage(self, usage: Any, actions: Any, *args: Any, **kwargs: Any) -> None:
        super().add_usage(usage, self._own(actions), *args, **kwargs)

    def add_arguments(self, actions: Any) -> None:
        super().add_arguments(self._own(actions))

    def _own(self, actions: Any) -> list[Any]:
        return [action for action in actions if self.show_last.isdisjoint(action.option_strings)]


class WaypostCommand(BaseCommand):
    requires_system_checks = (project.TAG,)
    is_from_shell = False
    prints_data = True

    def create_parser(self, prog_name: str, subcommand: str, **options: Any) -> Any:
        parser = super().create_parser(prog_name, subcommand, formatter_class=_OwnOptionsOnly, **options)
        if self.prints_data:
            parser.add_argument("--json", action="store_true", dest="as_json", help="print JSON")
        self._parser = parser
        # So that options may stand between positional arguments.
        parser.parse_args = _intermixed(parser)  # type: ignore[method-assign]
        return parser

    def run_from_argv(self, argv: list[str]) -> None:
        self.is_from_shell = True
        super().run_from_argv(argv)

    def execute(self, *args: Any, **options: Any) -> Any:
        self.as_json = options.get("as_json", False)
        try:
            self._refuse_empty(options)
            # What users' code prints must not get into the data.
            with redirect_stdout(sys.stderr if self.prints_data else sys.stdout), _refusing_broken_text():
                return super().execute(*args, **options)
        except (Refused, StorageError) as error:
            if not self.is_from_shell:
                raise CommandError(str(error), returncode=2) from error
            self.note(str(error))
            sys.exit(2)

    def _refuse_empty(self, options: dict[str, Any]) -> None:
        """`--as "$UNSET"` must not pass for no `--as`."""
        for name, value in options.items():
            flag = FLAGS.get(name, "--" + name.replace("_", "-"))
            if value == "" and self._parser.get_default(name) is None and f"{flag} " in self._parser.format_usage():
                raise Refused(f"{flag} is empty, and needs a value.")

    def emit(self, data: Any, lines: Callable[[], Iterable[str]]) -> None:
        if self.as_json:
            self.stdout.write(json.dumps(data, indent=2))
        else:
            self.stdout.write("\n".join(printable(line) for line in lines()))

    def note(self, text: str) -> None:
        """For the person, kept apart from the data."""
        self.stderr.write("\n".join(map(printable, text.splitlines())), style_func=str)


@contextmanager
def _refusing_broken_text() -> Iterator[None]:
    """Python passes on the bytes of an argument that is not UTF-8 as surrogates, which PostgreSQL cannot take."""
    try:
        yield
    except UnicodeEncodeError as error:
        if error.encoding != "utf-8":
            raise
        raise Refused(f"{error.object!r:.80} is not UTF-8 text.") from None


def _intermixed(parser: Any) -> Any:
    ordinary = parser.parse_args

    def parse(args: Any = None, namespace: Any = None) -> Any:
        _, unplaced = parser.parse_known_args(args)
        return parser.parse_intermixed_args(args, namespace) if unplaced else ordinary(args, namespace)

    return parse


def add_operator_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--as", dest="user", metavar="USER", help="the operator, for the audit trail")
    parser.add_argument("--reason", default="", metavar="TEXT", help="why, for the audit trail")


def operator_name(user: str | None, role: str = roles.OPERATOR) -> str:
    """Whoever can run commands holds the database's password, so naming a user is a record, not a gate."""
    if user is None:
        try:
            return f"{getpass.getuser()} (command line)"
        except (KeyError, OSError):
            return "command line"
    if not roles.has_role(roles.user_named(user), role):
        raise Refused(f"{user} does not have the {role} role.")
    return user
