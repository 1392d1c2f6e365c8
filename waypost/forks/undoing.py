"""`waypost undo`. A run that has ended stays as it is, so its writes are undone by a run of their own."""

from django.db import transaction
from django.db.models import Q, QuerySet

from waypost.forks import family
from waypost.runs.errors import Refused
from waypost.runs.models import Run, Status
from waypost.runs.state import chains, events, lifecycle
from waypost.runs.text import clean, sentence
from waypost.tools.definitions import UNREGISTERED
from waypost.tools.effects import ledger, reliance, resuming
from waypost.tools.models import Effect
from waypost.tools.models.effect import UNRESOLVED

NOT_TRIED = Q(undo=None) | Q(undo__status__in=[Effect.Status.PROPOSED, Effect.Status.ABANDONED])


def candidates(run: Run, *, unreached: bool = False) -> QuerySet[Effect]:
    """What stands of a run's writes, with those that it took over as a fork; or what it left behind as one."""
    if unreached:
        return family.unreached(run)
    return ledger.answered_for(run).filter(status=Effect.Status.DONE, undoes=None)


def require_possible(run: Run, *, unreached: bool = False) -> None:
    if run.observe or run.undoes:
        raise Refused(
            f"Run {run.id} {'only observed' if run.observe else 'is itself an undo'}, so it has nothing to undo."
        )
    if unreached and (run.forked_from is None or run.parent_id):
        raise Refused(f"Run {run.id} is not a fork, so there are no writes that it did not reach.")
    if run.status == Status.HANDED_OVER and not unreached:
        raise Refused(f"Run {run.id} has handed over. Undo run {chains.current(run).id}, which takes in all its chain.")
    if not run.is_final:
        advice = "It may yet reach them." if unreached else "`cancel --undo` stops it and undoes what went out."
        raise Refused(f"Run {run.id} has not ended. {advice}")
    if child := next((one for one in ledger.attached(run) if not one.is_final), None):
        raise Refused(f"Its child {child.agent} {child.id} is still stopping. Undo it once that has ended.")
    if undo := family.undo_under_way(family.root_of(run)):
        raise Refused(f"Run {undo.id} is already undoing writes of run {run.id} or of its forks.")
    if effect := ledger.went_out(run).filter(status__in=UNRESOLVED).first():
        raise Refused(
            f"Nobody knows yet what came of its call of {effect.tool}. An operator must check the receiver, "
            f"then: {effect.resolve_command}."
        )
    tools = (
        candidates(run, unreached=unreached).filter(NOT_TRIED).order_by().values_list("tool", "tool_version").distinct()
    )
    if not any(_may_have_undo(*tool) for tool in tools):
        why = f"{', '.join(sorted({name for name, _ in tools}))} declares no undo=" if tools else "no such write stands"
        raise Refused(f"Run {run.id} has nothing that can be undone: {why}.")


def _may_have_undo(name: str, version: int) -> bool:
    tool = resuming.tool_of(Effect(tool=name, tool_version=version))
    return tool.undo is not None if tool else version != UNREGISTERED


@transaction.atomic
def undo(run: Run, *, unreached: bool = False, actor: str = "", note: str = "") -> Run:
    """Returns the run that does it, as `cancel --undo` would. It is of the same agent, whose workers have the tools."""
    family.lock(root := family.root_of(run))
    require_possible(run := Run.objects.get(id=run.id), unreached=unreached)
    what = f"what run {run.id} never reached" if unreached else f"run {run.id}"
    detail = sentence(
        f"The undo of {what}" + (f", ordered by {actor}" if actor else "") + (f": {note}" if note else "")
    )
    own = {"input": b"{}", "input_fingerprint": "", "depth": 0, "detached": False}
    new = family.new_run(run, undoes=run.id, stop=Run.Stop.UNDO, detail=clean(detail), **own)
    new.save(force_insert=True)
    family.share_secrets(new, root)
    lifecycle.admit(new, actor=actor)
    effects = Effect.objects.filter(id__in=list(candidates(run, unreached=unreached).values_list("id", flat=True)))
    effects.update(undo_by=new.id)
    # An undo that never went out may be tried again.
    Effect.objects.filter(undoes__in=effects, status=Effect.Status.ABANDONED).update(undoes=None)
    events.log(run.id, "run.undo_ordered", actor=actor, note=note, undo=new.id, unreached=unreached or None)
    reliance.ask(new)
    return new
