from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from approvals.models import Request
from runs import lookup, sql
from runs.budgets.caps import SUBTREE
from waypost import reports
from waypost.management import text
from waypost.management.base import WaypostCommand


class Command(WaypostCommand):
    help = "List the approvals and questions that wait for a person, soonest deadline first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--run", metavar="RUN", help="only those of this run and its descendants")

    def handle(self, **options: Any) -> None:
        pending = Request.objects.filter(status=Request.Status.PENDING).prefetch_related("decisions__user")
        if options["run"] is not None:
            tree = sql.rows(f"{SUBTREE} SELECT id FROM tree", {"owner": lookup.run(options["run"]).id})
            pending = pending.filter(run__in=[id for (id,) in tree])
        data = [reports.request_report(request) for request in pending.order_by("due_at", "created_at")]
        self.emit(data, lambda: _lines(data))


def _lines(requests: list[reports.Report]) -> Iterator[str]:
    if not requests:
        yield "Nothing is waiting for a decision."
    for one in requests:
        yield f"{one['id']}  {one['tool']}  run {one['run'][:8]}  due {text.short_time(one['due'])} UTC"
        if one["summary"]:
            yield f"    {one['summary']}"
        if one["kind"] == Request.Kind.APPROVAL:
            yield f"    {text.compact(one['arguments'])}"
