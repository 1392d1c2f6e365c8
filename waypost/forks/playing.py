"""What a pass over a run of a fork takes from the original. The engine reaches it through its seam."""

from collections.abc import Collection
from datetime import datetime
from functools import cached_property
from typing import Any
from uuid import uuid5

from django.db.models import QuerySet

from waypost.approvals.models import Request
from waypost.forks import copying
from waypost.forks.writes import Writes
from waypost.runs import codec
from waypost.runs.database import sql
from waypost.runs.declarations import registry
from waypost.runs.engine import workspace
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.session import Session
from waypost.runs.engine.watch import Host
from waypost.runs.errors import TimedOut
from waypost.runs.guard.writes import ASKED_MODEL
from waypost.runs.models import Reason, Run, Step
from waypost.runs.models.step import CANCELLED, COPIED_FROM, WROTE
from waypost.runs.state import blobs, lifecycle, waits
from waypost.runs.workspace import history

REHEARSED = waits.halting_key("rehearsal")
# What the world or a person gave the original. A rehearsal takes it from the record.
GIVEN = ("tool", "source", "now", "sleep", "signal", "ask", "block", "first")

HAS_DIFFERED = """
SELECT 1 FROM waypost_run AS run JOIN waypost_step AS new ON new.run_id = run.id
LEFT JOIN waypost_checkpoint AS new_end ON new_end.step_id = new.id
LEFT JOIN waypost_step AS old ON old.run_id = run.forked_from AND old.key = new.key
LEFT JOIN waypost_checkpoint AS old_end ON old_end.step_id = old.id
WHERE (run.id = %(tree)s OR run.root_id = %(tree)s) AND (
    old.fingerprint IS DISTINCT FROM new.fingerprint
    OR (new.ended_at IS NOT NULL AND new.kind <> 'now' AND old_end.output IS DISTINCT FROM new_end.output)
) LIMIT 1"""


class RehearsalHost(Host):
    """The process of `waypost rehearse`."""

    def __init__(self, kept: Collection[str]) -> None:
        # The names of steps and model calls that are taken from the record too.
        self.kept = kept


def fork_of(session: Session) -> "ForkPass":
    return session.memo.get("fork") or session.memo.setdefault("fork", ForkPass(session))


def keep_from_workers(run: Run) -> None:
    """They may have other code than the one that is being tried."""
    lifecycle.halt(run, Reason.SETTLING, "It is a rehearsal, which only its `rehearse` command plays.", key=REHEARSED)


class ForkPass:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._differs = False

    @cached_property
    def writes(self) -> Writes:
        return self._session.journal.read(lambda: Writes(self._session, self._has_differed))

    def _originals(self, **found_by: Any) -> QuerySet[Step]:
        return Step.objects.filter(run=self._session.run.forked_from, **found_by)

    def _has_differed(self, step: LiveStep) -> bool:
        """Whether this call, or any of its tree so far, had other arguments or another outcome than in the original."""
        self._differs = self._differs or not self._originals(key=step.key, fingerprint=step.fingerprint).exists()
        self._differs = self._differs or bool(sql.rows(HAS_DIFFERED, {"tree": self._session.run.tree_id}))
        return self._differs

    def _same_so_far(self, step: LiveStep, field: str, **found_by: Any) -> Any:
        found = self._originals(key=step.key, **found_by).values_list(field, flat=True)
        value = step.journal.read(found.first)
        return None if value is None or step.journal.read(lambda: self._has_differed(step)) else value

    def earlier_answer(self, step: LiveStep) -> bytes | None:
        stored = self._same_so_far(step, "checkpoint__output", status=Step.Status.VERIFIED)
        return None if stored is None else self._session.unpack(stored)

    def asleep_since(self, step: LiveStep) -> datetime | None:
        """Time that the original has waited is not waited again, unless something new has happened before it."""
        return None if self._session.run.rehearsal else self._same_so_far(step, "started_at")

    def take_from_record(self, step: LiveStep) -> None:
        """In a rehearsal. Finishes the call as an equal one of the original ended, if it is not one that is tried."""
        if step.key in self._session.waits or (old := step.journal.read(lambda: self._recorded(step))) is None:
            return
        step.go_live()
        if old.checkpoint.via == CANCELLED:
            step.wait(Reason.SIGNAL, f"The original cancelled {step} before it had an outcome, and this code does not.")
        step.context |= {COPIED_FROM: str(old.run_id)} | old.checkpoint.context | {"recorded_as": old.key}
        if history.given(old.marks) is not None:
            workspace.fix(step)  # For the comparison, since it may now send other files.
        step.change = step.journal.read(lambda: history.borrow(self._session.run.id, old.run_id, old.key))
        step.finish(self._session.unpack(old.checkpoint.output), status=old.status, via=old.checkpoint.via)
        self._session.back_in_agent_code()

    def was_asked_for(self, step: LiveStep) -> bool:
        # A fork asks for reasons of its own too.
        asked = Request.objects.filter(run=self._session.run.forked_from, run__first_id=None)
        return "recorded_as" in step.context and step.journal.read(
            asked.filter(step_key=step.context["recorded_as"]).exists
        )

    def _recorded(self, step: LiveStep) -> Step | None:
        found = self._records.get((step.name, step.fingerprint), {})
        if not found or (step.kind == "child" and self._is_awaiting(step)):
            return None
        id = found.pop(step.key if step.key in found else next(iter(found)))
        return Step.objects.select_related("checkpoint").filter(id=id, checkpoint__isnull=False).first()

    def _is_awaiting(self, step: LiveStep) -> bool:
        """A child goes as far as it can first, since its parent may cancel it next."""
        child = step.name.partition(":")[2]
        return self._session.run.children.filter(first_id__startswith=child, ended_at=None).exists()

    @cached_property
    def _records(self) -> dict[tuple[str, str], dict[str, int]]:
        """By name and arguments, then by key. Each is used once."""
        kept = getattr(self._session.host, "kept", ())
        used = set(self._session.run.steps.values_list("checkpoint__context__recorded_as", flat=True))
        records: dict[tuple[str, str], dict[str, int]] = {}
        rows = self._originals(ended_at__isnull=False).order_by("id")
        # A child that was late is early here, since it does not wait.
        failed = rows.filter(kind="child", status=Step.Status.FAILED).values_list("id", "checkpoint__output")
        late = {id for id, output in failed if blobs.readable(output)["error"] == TimedOut.__name__}
        for id, key, kind, name, fingerprint, marks, asked_model in rows.values_list(
            "id", "key", "kind", "name", "fingerprint", "marks", f"checkpoint__context__{ASKED_MODEL}"
        ):
            is_read = kind == "step" and not asked_model and getattr(registry.find(kind, name), "read_only", False)
            is_kept = name in kept and kind in ("step", "model")
            if key not in used and (kind in GIVEN or WROTE in marks or id in late or is_read or is_kept):
                records.setdefault((name, fingerprint), {})[key] = id
        return records

    def child_fields(self, key: str, arguments: dict[str, Any], *, is_keyed: bool) -> dict[str, Any]:
        """A child that the original had too is its fork, and goes by the same id."""
        parent = self._session.run
        old = Run.objects.filter(id=uuid5(parent.forked_from, key)).first() if parent.forked_from else None
        if old and not is_keyed and not parent.rehearsal and old.input_fingerprint != codec.fingerprint(arguments):
            old = None
        first_id = old.known_id if old else uuid5(parent.id, key)
        return {"forked_from": old and old.id, "first_id": first_id, "rehearsal": parent.rehearsal}

    def child_created(self, child: Run) -> None:
        if child.rehearsal:
            keep_from_workers(child)
        elif child.forked_from:
            copying.copy_signals(child.forked_from, child)
