"""What `submit` and `run` share: starting a run from a command line, and the exit code."""

from argparse import ArgumentParser
from contextlib import nullcontext
from typing import Any

from django.db import transaction

from waypost.approvals import roles, tenant_grants
from waypost.management import inputs
from waypost.runs import labels
from waypost.runs.control import addressing, terminals
from waypost.runs.declarations import registry
from waypost.runs.models import Run, Status
from waypost.runs.values import Signal

NEEDS_A_PERSON = 3


def add_submission_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--key", metavar="K", help="the same key and input give the same run")
    parser.add_argument("--as", dest="user", metavar="USER", help="the submitter, who may not approve this run")
    parser.add_argument("--policy", metavar="NAME", help="a budget policy, in place of the agent's own")
    parser.add_argument("--tenant", metavar="NAME", help="whose run it is")
    parser.add_argument(
        "--label", action="append", default=[], metavar="NAME=VALUE", help="to find it by; may be repeated"
    )
    parser.add_argument("--observe", action="store_true", help="read for real, but write nothing and ask nobody")


def submit(options: dict[str, Any], *, terminal: str = "", signal: Signal | None = None) -> Run:
    agent = registry.agent(options["agent"])
    given, files = inputs.read_input(agent, options["pairs"], options["input"])
    user = roles.user_named(options["user"]) if options["user"] else None
    has_role = user is not None and roles.has_role(user, roles.VIEWER)
    chosen = {name: options[name] for name in ("key", "observe", "policy")}
    chosen |= {
        "tenant": tenant_grants.for_submission(user, options["tenant"], in_person=has_role),
        "labels": labels.parsed(options["label"]),
    }
    with transaction.atomic() if files or terminal else nullcontext():
        files.store()
        run = addressing.submit(agent, given, signal=signal, user=user, checked=True, **chosen)
        if terminal:
            terminals.keep(run, terminal)
    return run


def exit_code(run: Run) -> int:
    return 0 if run.status == Status.SUCCEEDED else 1 if run.is_final else NEEDS_A_PERSON
