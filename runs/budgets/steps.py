"""The cap on steps. A worker is granted them in batches, so that a step under the cap still costs one statement."""

import threading
from dataclasses import replace

from waypost.runs.budgets import caps, charging, stopping, terms
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.models import Meter, Run

LARGEST_BATCH = 1000
# Of what is left, so that other runs of the tree seldom have to wait for a grant to lapse.
SHARE = 8


def count(step: LiveStep) -> None:
    memo = step.session.memo
    (memo.get("allowance") or memo.setdefault("allowance", Allowance())).take(step)


class Allowance:
    """One pass's steps. What it has not used when its lease ends is free for the rest of the tree again."""

    def __init__(self) -> None:
        self._granted = 0
        self._under_way: dict[Scope, LiveStep] = {}
        self._lock = threading.Lock()

    def take(self, step: LiveStep) -> None:
        with self._lock:
            self._under_way = {
                scope: other
                for scope, other in self._under_way.items()
                if scope is not step.scope and not (scope.suspended or scope.ended or other.finished)
            }
            if step.session.steps_done + len(self._under_way) >= self._granted:
                self._granted = stopping.decide(step, lambda: self._ask(step))
            self._under_way[step.scope] = step

    def _ask(self, step: LiveStep) -> int:
        run, members = step.session.run, terms.members_of(step.session)
        meters = caps.lock_meters({caps.run_meter(run.id), *(member.meter for member in members)})
        policies = caps.policies_of(members)
        charging.note_revision(run, policies.by_id[run.policy_id])
        under_way = sum(not other.finished for other in self._under_way.values())
        # A call that is falling back finishes only after this one, so waiting for it would be for ever.
        enclosing = sum(scope in self._under_way for scope in step.scope.lineage())
        bound = []
        for cap in caps.binding(members, policies, meters, step.journal.now):
            if cap.name == "steps" and cap.limit is not None:
                done, granted = caps.steps_in(cap.run, run.id)
                bound.append(replace(cap, used=done + enclosing, reserved=granted + under_way - enclosing))
        charging.require_room([(cap, 1) for cap in bound])
        batch = min([LARGEST_BATCH, *(max(int(cap.left or 0) // SHARE, 1) for cap in bound)])
        granted = Run.objects.values_list("steps_done", flat=True).get(id=run.id) + under_way + batch
        Meter.objects.filter(run_id=run.id).update(steps_granted=granted, granted_epoch=run.epoch)
        return granted
