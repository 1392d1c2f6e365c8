"""The calls that workers are in. A step has no row until it ends, so this comes from their supervisors' reports."""

from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from django.utils import timezone

from waypost.runs.database import clock
from waypost.runs.models import Run, Status, Worker


class Call(NamedTuple):
    key: str
    # When this worker began it.
    since: datetime

    @property
    def age(self) -> timedelta:
        return timezone.now() + clock.offset - self.since

    @property
    def name(self) -> str:
        last = self.key.rpartition("]/")[2]
        return last.rpartition("#")[0] or last


def lease_name(run_id: UUID, epoch: int) -> str:
    return f"{run_id} {epoch}"


def of(run: Run) -> list[Call]:
    """The longest first."""
    if run.status != Status.RUNNING:
        return []
    lease = lease_name(run.id, run.epoch)
    report = Worker.objects.alive().filter(under_way__has_key=lease).values_list("under_way", flat=True).first()
    calls = [Call(key, datetime.fromisoformat(since)) for key, since in (report[lease] if report else ())]
    # A report may be a moment old.
    over = set(
        run.steps.filter(key__in=[call.key for call in calls]).exclude(ended_at=None).values_list("key", flat=True)
    )
    return [call for call in calls if call.key not in over]
