"""The options by which `runs` and `approvals` find a tenant's or a customer's rows."""

from argparse import ArgumentParser
from typing import Any

from django.db.models import Q

from waypost.runs import labels
from waypost.runs.state import tenants


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--tenant", metavar="NAME", help="only this tenant's")
    parser.add_argument(
        "--label",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="only of runs with this label; may be repeated",
    )


def condition(options: dict[str, Any], labels_column: str) -> Q:
    wanted = labels.having(labels.parsed(options["label"]), labels_column)
    return wanted & Q(tenant=tenants.named(options["tenant"]).name) if options["tenant"] else wanted
