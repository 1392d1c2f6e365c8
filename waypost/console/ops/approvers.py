"""Who let a call go out."""

from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from waypost.approvals.models import Decision, Request
from waypost.console.review.rows import with_details

Call = tuple[UUID | None, str]


@dataclass(frozen=True)
class Approval:
    request: Request

    @property
    def names(self) -> str:
        votes = self.request.decisions.all()
        return " and ".join(vote.user.get_username() for vote in votes if vote.verdict == Decision.Verdict.APPROVE)


def of_calls(calls: Iterable[Call]) -> dict[Call, Approval]:
    """By run and key, for those that were approved."""
    calls = set(calls)
    asked = Request.objects.filter(run__in={run for run, _ in calls}, step_key__in={key for _, key in calls})
    approved = with_details(asked.filter(status=Request.Status.APPROVED)).defer("schema")
    return {(request.run_id, request.step_key): Approval(request) for request in approved}
