from argparse import ArgumentParser
from difflib import get_close_matches
from typing import Any

from django.db import transaction

from waypost import reports
from waypost.approvals import roles
from waypost.display import text
from waypost.management import editing
from waypost.management.base import WaypostCommand, add_operator_arguments, operator_name
from waypost.runs import conf
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.tools.models import Provider
from waypost.tools.providers import health, queue

FIELDS = ("max_per_minute", "max_concurrent")


class Command(WaypostCommand):
    help = "List the services that models and tools call, set one's limits, or resume it after trouble."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", nargs="?", metavar="NAME")
        parser.add_argument("changes", nargs="*", metavar="field=value", help=f"of {', '.join(FIELDS)}; empty clears")
        parser.add_argument("--resume", action="store_true", help="test it now, and let its runs go on if it works")
        add_operator_arguments(parser)

    @transaction.atomic
    def handle(self, name: str | None, changes: list[str], resume: bool, **options: Any) -> None:
        if resume and not name:
            raise Refused(f"--resume needs the name of a provider. `{conf.program()} providers` lists them.")
        if name and changes:
            row = Provider.objects.select_for_update(no_key=True).filter(name=name).first() or Provider(name=name)
            values, is_new = editing.parse(changes, FIELDS), row.pk is None
            editing.save(row, values, actor=operator_name(options["user"], roles.ADMIN), note=options["reason"])
            if is_new:
                self.note(_created(name))
        if name and resume:
            health.resume(name, actor=operator_name(options["user"]), note=options["reason"])
        found = [_report(provider) for provider in ([health.named(name)] if name else Provider.objects.all())]
        columns = ("name", "state", "under_way", "waiting", *FIELDS, "detail")
        header = [column.upper().replace("_", " ") for column in columns]
        rows = [[one[column] for column in columns] for one in found]
        self.emit(found, lambda: text.table(header, rows) if rows else ["No provider has been called yet."])


def _created(name: str) -> str:
    """Limits may be set before the first call, so a new name is no error. But it may be a typo."""
    from waypost.tools.llm import catalog

    registry.load_if_possible()
    used = catalog.providers_in_use()
    if name in used:
        return f"Provider {name} was created."
    others = used | set(Provider.objects.exclude(name=name).values_list("name", flat=True))
    guess = "".join(f" Did you mean {match}?" for match in get_close_matches(name, others, n=1))
    return f"Provider {name} was created, but no model and no tool that is loaded here uses it.{guess}"


def _report(provider: Provider) -> reports.Report:
    return {
        "name": provider.name,
        "state": provider.state,
        "detail": provider.detail or None,
        "since": reports.moment(provider.since),
        "retry_at": reports.moment(provider.retry_at),
        "under_way": queue.under_way(provider.name).count(),
        "waiting": queue.waiting(provider.name).count() + queue.blocked(provider.name).count(),
    } | {field: getattr(provider, field) for field in FIELDS}
