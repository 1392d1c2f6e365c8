from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from waypost import reports
from waypost.approvals.models import Request
from waypost.display import text
from waypost.forks.writes import GONE_OUT
from waypost.management import filtering
from waypost.management.base import WaypostCommand
from waypost.runs.control import lookup
from waypost.runs.state import chains


class Command(WaypostCommand):
    help = "List the approvals and questions that wait for a person, soonest deadline first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--run", metavar="RUN", help="only those of this run and its descendants")
        filtering.add_arguments(parser)

    def handle(self, **options: Any) -> None:
        pending = Request.objects.filter(filtering.condition(options, "run__labels"), status=Request.Status.PENDING)
        if options["run"] is not None:
            pending = pending.filter(run__in=chains.with_descendants(lookup.run(options["run"])))
        data = reports.request_reports(list(pending.order_by("due_at", "created_at")))
        self.emit(data, lambda: _lines(data))


def _lines(requests: list[reports.Report]) -> Iterator[str]:
    if not requests:
        yield "Nothing is waiting for a decision."
    for one in requests:
        whose = f"  tenant {one['tenant']}" if one["tenant"] else ""
        yield f"{one['id']}  {one['tool']}  run {one['run'][:8]}{whose}  due {text.short_time(one['due'])} UTC"
        if one["summary"]:
            yield f"    {one['summary']}"
        if one["kind"] == Request.Kind.APPROVAL:
            yield f"    {text.compact(one['arguments'])}"
        if one["has_files"]:
            yield f"    {text.about_files(one)}"
        for facts in (section["facts"] for section in one["evidence"] if section["title"] == GONE_OUT):
            yield f"    {GONE_OUT}: {text.compact({fact['label']: fact['value'] for fact in facts})}"
