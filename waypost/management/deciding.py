"""What `approve`, `reject` and `answer` share."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from typing import Any

from waypost import reports
from waypost.approvals import decisions, roles
from waypost.approvals.models import Request
from waypost.management.base import WaypostCommand
from waypost.runs.control import lookup
from waypost.runs.errors import Refused
from waypost.runs.models import Terminal, Worker
from waypost.runs.state import routing


class DecidingCommand(WaypostCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--as", dest="user", metavar="USER", required=True, help="the reviewer")

    def decide(self, ids: list[str], user_name: str, decision: Callable[[Request, Any], Request]) -> None:
        """A mistyped id stops everything. A request that is refused does not hold up the others."""
        user = roles.user_named(user_name)
        requests = dict.fromkeys(lookup.by_id(Request.objects.all(), one, "request") for one in ids)
        decided, refusals = [], []
        for request in requests:
            try:
                decided.append(decision(request, user))
            except Refused as error:
                refusals.append(str(error))
        if decided:
            self.emit(reports.request_reports(decided), lambda: _lines(decided))
        if refusals:
            raise Refused("\n".join(refusals))


def _lines(requests: list[Request]) -> Iterator[str]:
    for request in requests:
        edit = f" It replaces {request.replaces_id}." if request.replaces_id else ""
        if request.status == Request.Status.PENDING:
            more = max(decisions.missing_votes(request))
            yield f"Request {request.id} needs {more} more approval{'s' * (more > 1)}.{edit}"
        else:
            yield f"Request {request.id} ({request.tool}) is {request.status}.{edit}"
    kept = Terminal.objects.in_bulk({one.run.tree_id for one in requests})
    for agent, version in sorted({(one.run.agent, one.run.version) for one in requests if one.run.tree_id not in kept}):
        if not Worker.objects.serving(agent, version).exists():
            command = routing.worker_command(routing.pools().get(agent))
            yield f"No live worker serves {agent}, so nothing follows from this until one does: {command}."
