"""Takes runs away from owners that died, hung or were cut off."""

from collections.abc import Sequence
from enum import Enum
from uuid import UUID

from django.db import transaction

from waypost.runs import conf
from waypost.runs.database import sql
from waypost.runs.engine import step_stream
from waypost.runs.models import Run
from waypost.runs.state import events, lifecycle


class Loss(Enum):
    LEASE_EXPIRED = "its worker stopped renewing the lease"
    PROCESS_DIED = "the process that ran it died"
    TIMED_OUT = "a call outlived its timeout"
    FROZEN = "a call of this or a neighbouring run froze the process"
    BYSTANDER = "its process was ended for another run's sake"


@transaction.atomic
def revoke(run_id: UUID, epoch: int, loss: Loss, *, keys: Sequence[str] = (), had_neighbours: bool = False) -> None:
    """`keys` are the calls that timed out, or that were under way at a crash."""
    sql.limit_idling(conf.lease())
    run = lifecycle.locking().filter(id=run_id, epoch=epoch).first()
    if run is not None:
        revoke_locked(run, loss, keys, had_neighbours)


def revoke_locked(run: Run, loss: Loss, keys: Sequence[str] = (), had_neighbours: bool = False) -> None:
    changes: dict[str, object] = {"woken": True}
    if loss in (Loss.LEASE_EXPIRED, Loss.PROCESS_DIED):
        changes |= _blame(run, loss, had_neighbours) | {"crashed_in": next(iter(keys), "")}
    elif loss is Loss.TIMED_OUT:
        changes["timed_out_calls"] = sorted({*run.timed_out_calls, *keys})
    elif loss is Loss.FROZEN:
        changes["isolated"] = True
    kind = "run.crashed" if loss in (Loss.LEASE_EXPIRED, Loss.PROCESS_DIED) else "run.interrupted"
    key, *others = keys or [""]
    events.log(run.id, kind, key, loss=loss.name.lower(), detail=loss.value, owner=run.owner, also_in=others)
    step_stream.withdraw_words(run)
    lifecycle.release(run, Run.Cause.CRASH, **changes)


def _blame(run: Run, loss: Loss, had_neighbours: bool) -> dict[str, object]:
    """A crash counts only against a run that had the process to itself, so a suspect gets a process of its own.

    A whole worker that vanishes was usually killed from outside, so that takes a second time to raise suspicion.
    """
    suspicious = loss is Loss.PROCESS_DIED or run.crashes + run.shared_crashes > 0
    if had_neighbours:
        return {"shared_crashes": run.shared_crashes + 1, "isolated": suspicious}
    return {"crashes": run.crashes + run.shared_crashes + 1, "shared_crashes": 0, "isolated": suspicious}
