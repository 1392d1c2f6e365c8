"""Undoing an action that other runs have reused, through `once` or as forks: ask first, and then stop those runs."""

from collections.abc import Iterator
from itertools import pairwise

from django.db import transaction
from django.db.models import Q, QuerySet

from waypost.runs import conf
from waypost.runs.control.operating import UNDO_QUESTION, must_stand_still
from waypost.runs.database import sql
from waypost.runs.declarations import registry
from waypost.runs.models import Reason, Run, Status
from waypost.runs.state import chains, events, lifecycle, waits
from waypost.runs.text import sentence
from waypost.tools.definitions import UNREGISTERED
from waypost.tools.effects import ledger, resuming
from waypost.tools.models import Effect, Reuse
from waypost.tools.models.effect import WENT_OUT

SHOWN = 5


def at_stake(run: Run) -> list[Reuse]:
    """The reuses that an undo of this run would take the ground from, and whose runs have not been warned."""
    untried = _by_outsiders(run).filter(warned=False, effect__status=Effect.Status.DONE, effect__undo=None)
    if found := list(untried.exclude(effect__tool_version=UNREGISTERED)):
        # Without the code, any tool may have an undo.
        registry.load_if_possible()
    return [one for one in found if (tool := resuming.tool_of(one.effect)) is None or tool.undo]


def _by_outsiders(run: Run) -> QuerySet[Reuse]:
    subject = Run.objects.filter(id=run.undoes).defer(*lifecycle.BULKY).first() or run if run.undoes else run
    # A fork answers for the runs of its family that came before it.
    superseded = Q(how=Reuse.How.INHERITED, run__created_at__lt=subject.created_at)
    not_relying = superseded | Q(how=Reuse.How.REPEATED) | Q(run__observe=True) | Q(run__stop="undo")
    reuses = Reuse.objects.filter(effect__in=ledger.answered_for(run).values("id"))
    reuses = reuses.exclude(Q(run__in=ledger.covered(subject)) | not_relying)
    bulky = ("run__input", "run__result", "effect__arguments", "effect__result")
    return reuses.select_related("run", "effect").defer(*bulky).order_by("id")


def ask(run: Run) -> bool:
    """Blocks the locked run unless an operator has accepted every reuse at stake. True if it did."""
    # A call that is taking a result holds this lock. Those that come later see that the run is being undone, and wait.
    list((effects := ledger.answered_for(run)).select_for_update(no_key=True).values_list("id"))
    if run.first_id or run.link:
        effects.exclude(run__in=ledger.attached(run)).update(undo_by=run.id)
    answers = run.waits.filter(key=UNDO_QUESTION, outcome="accepted").values_list("data__reuses", flat=True)
    accepted = {token for tokens in answers for token in tokens}
    if not (reuses := [one for one in at_stake(run) if _token(one) not in accepted]):
        return False
    listed = "; ".join(f"{one} has reused the result of tool {one.effect.step_key}" for one in reuses[:SHOWN])
    more = f"; and {len(reuses) - SHOWN} more" if len(reuses) > SHOWN else ""
    detail = (
        f"The undo has stopped, because other runs rely on what it would reverse: {listed}{more}. An operator can "
        "undo it all the same, which blocks those that are still open: `resume --accept`; or undo no more: `cancel`."
    )
    waits.add(run.id, UNDO_QUESTION, Reason.EFFECT_CONFLICT, detail, reuses=[_token(one) for one in reuses])
    lifecycle.refresh(run)
    return True


def _token(reuse: Reuse) -> str:
    """An answer about a run that could still be stopped does not cover one that has ended since."""
    return f"{reuse.id} {'open' if reuse.run and not chains.current(reuse.run).is_final else 'ended'}"


def is_declined(run: Run) -> bool:
    return run.waits.filter(key=UNDO_QUESTION, outcome="declined").exists()


def warn_all(run: Run) -> None:
    """Before the first undo. Like `conclude` it locks other runs, so the caller must hold no lock."""
    for reuse in at_stake(run):
        _warn(reuse)


def conclude(run: Run) -> None:
    """After the last undo: the runs whose result still stands go on by themselves."""
    for reuse in _by_outsiders(run):
        if Effect.objects.filter(undoes=reuse.effect, status__in=WENT_OUT).exists():
            _warn(reuse)
            _tell_ended(reuse)
        elif reuse.warned:
            _release(reuse)


@transaction.atomic
def _warn(reuse: Reuse) -> None:
    if not Reuse.objects.filter(id=reuse.id, warned=False).update(warned=True):
        return
    detail = (
        f"{_what(reuse)}, and an operator has ordered that to be undone. "
        "An operator can cancel this run, or let it go on as if the action still stood: `resume --accept`."
    )
    for run in _dependants(reuse):
        if not run.is_final and not run.stop:
            waits.add(run.id, _key(reuse), Reason.EFFECT_CONFLICT, detail, needs_acceptance=True)
            # The flag that refuses the next intent of a run that is running.
            lifecycle.refresh(run, paused=True)


@transaction.atomic
def _tell_ended(reuse: Reuse) -> None:
    news = f"{_what(reuse)}, and that was undone after this run had ended."
    for run in _dependants(reuse):
        if run.is_final and news not in run.detail and not run.waits.filter(key=_key(reuse)).exists():
            events.log(run.id, "effect.reuse_undone", detail=news)
            ending = run.detail or ("It finished" if run.status == Status.SUCCEEDED else f"It was {run.status}")
            lifecycle.refresh(run, detail=f"{sentence(ending)} {news}")


@transaction.atomic
def _release(reuse: Reuse) -> None:
    Reuse.objects.filter(id=reuse.id).update(warned=False)
    for run in _dependants(reuse):
        if lifecycle.wake(run, waits.open_for(run.id).filter(key=_key(reuse)), "not undone"):
            lifecycle.refresh(run, paused=must_stand_still(run))


def _key(reuse: Reuse) -> str:
    return waits.halting_key(f"undone {reuse.effect_id}")


def _what(reuse: Reuse) -> str:
    effect = reuse.effect
    how = "Through once=" if reuse.how == Reuse.How.ONCE else "As a fork"
    return f"{how}, it relies on what tool {effect.tool} did in run {effect.run_id} (effect {effect.key})"


def _dependants(reuse: Reuse) -> Iterator[Run]:
    """Locked: the run, the ancestors that its result has reached, and the children that these started afterwards."""
    sql.limit_idling(conf.lease())
    found, run_id = [], reuse.run_id
    while run_id and (row := Run.objects.filter(id=run_id).defer(*lifecycle.BULKY).first()):
        found.append(row)
        run_id = row.parent_id
    lineage = [chains.lock_current(one) for one in reversed(found)][::-1]
    reached = [(run, reuse.at) for run in lineage[:1]]
    for child, parent in pairwise(lineage):
        if (
            child.status != Status.SUCCEEDED
            or not child.ended_at
            or (parent.ended_at or child.ended_at) < child.ended_at
        ):
            break
        reached.append((parent, child.ended_at))
    while reached:
        run, since = reached.pop()
        yield run
        later = lifecycle.locking().filter(parent=run, created_at__gte=since).order_by("id")
        reached += [(child, child.created_at) for child in later]
