"""Makes a fork, and starts it once nothing else of its family can act."""

from django.db import transaction

from waypost.forks import copying, cuts, family
from waypost.runs.database import prepared
from waypost.runs.errors import Refused
from waypost.runs.models import Reason, Run, Status, Wait
from waypost.runs.state import chains, events, lifecycle, waits
from waypost.runs.text import sentence
from waypost.tools.effects import ledger
from waypost.tools.models import Effect

NOT_STARTED = waits.halting_key("fork")
TOPIC = "fork"
STARTS_PER_SWEEP = 50
ANY_WAITING = "SELECT 1 FROM waypost_wait WHERE closed_at IS NULL AND reason = %s AND topic = %s LIMIT 1"


@transaction.atomic
def fork(run: Run, from_step: str | None = None, *, observe: bool = False, actor: str = "", note: str = "") -> Run:
    """Of the whole tree, if `run` is a child. One that only observes leaves its family alone."""
    original = family.root_of(run)
    observe = observe or original.observe
    family.lock(original)
    owner, key = (run, None) if from_step is None else cuts.named(run, from_step)
    require_possible(original, observe=observe)
    new = create(original, observe=observe, actor=actor)
    events.log(new.id, "run.forked", key or "", actor=actor, note=note, original=original.id, observe=observe or None)
    if observe:
        list(family.tree(original.id).select_for_update(no_key=True).order_by("depth", "id").values_list("id"))
        _begin(new, owner, key)
        return new
    events.log(original.id, "run.superseded", fork=new.id)
    for earlier in family.roots(original).filter(observe=False, ended_at=None).exclude(id=new.id):
        if not (earlier := lifecycle.lock(earlier.id)).is_final and not earlier.stop:
            by = f" by {actor}" if actor else ""
            detail = sentence(f"Cancelled{by} for its fork {new.id}" + (f": {note}" if note else ""))
            lifecycle.stop(earlier, Run.Stop.CANCEL, detail, actor=actor)
    _require_no_successor(original, observe=False)  # One may have been made before it was stopped.
    if _is_quiet(new):
        _begin(new, owner, key)
    else:
        detail = f"It starts by itself once run {original.id} has stopped, and all that it sent is settled."
        lifecycle.halt(new, Reason.SETTLING, detail, key=NOT_STARTED, topic=TOPIC, owner=owner.id, step=key)
    return new


def create(original: Run, *, actor: str = "", **fields: object) -> Run:
    tools = copying.tools_for(original, None)
    if not fields.get("observe"):  # One that acts takes its original's place in their chain.
        fields |= {name: getattr(original, name) for name in ("chain_id", "link", "steps_before", "entries_before")}
    new = family.new_run(original, forked_from=original.id, first_id=original.known_id, **tools, **fields)
    new.save(force_insert=True)
    family.share_secrets(new, family.root_of(original))
    lifecycle.admit(new, actor=actor)
    return new


def require_possible(original: Run, *, observe: bool) -> None:
    if original.undoes:
        raise Refused(f"Run {original.id} is an undo, and has no steps to run again. Fork run {original.undoes}.")
    _require_no_successor(original, observe=observe)
    if observe:
        return
    cannot = f"Run {original.id} cannot be forked"
    if Effect.objects.filter(run__in=ledger.predecessors(original), status=Effect.Status.UNDONE).exists():
        raise Refused(f"{cannot}: it goes on from writes of earlier runs of its chain, which have been undone.")
    if undo := family.undo_under_way(original):
        raise Refused(f"{cannot} while run {undo.id} is undoing its writes.")
    # One that is being sent has its worker, and the fork waits for that.
    if effect := family.unsettled(original).exclude(status=Effect.Status.SENDING).first():
        problem = "has no answer yet" if effect.status == Effect.Status.PENDING else "may or may not have taken effect"
        raise Refused(
            f"{cannot}: its call of {effect.tool} {problem}, so a fork could repeat it. An operator must check the "
            f"receiver, then: {effect.resolve_command}."
        )
    if child := family.acting(original).filter(detached=True, ended_at=None, stop="").first():
        raise Refused(f"{cannot} while its detached child {child.agent} {child.id} is open. Let it end, or cancel it.")


def _require_no_successor(original: Run, *, observe: bool) -> None:
    """A successor's writes are outside the family, so a fork could make them again. A child's chain has no copy."""
    runs = family.tree(original.id).exclude(parent=None) if observe else family.acting(original)
    if (run := runs.filter(status=Status.HANDED_OVER).first()) is None:
        return
    if run.parent_id:
        raise Refused(f"Run {original.id} cannot be forked: its descendant {run.agent} {run.id} has handed over.")
    raise Refused(
        f"Run {original.id} cannot be forked: it has a successor. Fork the latest run, {chains.current(run).id}."
    )


def _is_quiet(fork: Run) -> bool:
    others = family.acting(fork).filter(ended_at=None).exclude(id=fork.id)
    return not others.exists() and not family.unsettled(fork).exists() and not family.undo_under_way(fork)


def _begin(fork: Run, owner: Run, key: str | None) -> None:
    """In the one transaction that lets it run, so that a crash leaves all of the copy or none."""
    original, cut = family.root_of(owner), cuts.find(owner, key)
    family.share_secrets(fork, original)  # It may have learnt more while it was stopping.
    copied = copying.copy_tree(fork, original, cut)
    events.log(fork.id, "run.copied", cut.key, steps=copied, cut_in=cut.run_id, why=cut.why)


def start_ready() -> None:
    """In every sweep."""
    if not prepared.rows(ANY_WAITING, [Reason.SETTLING.value, TOPIC]):
        return
    waiting = Wait.objects.filter(closed_at=None, reason=Reason.SETTLING, topic=TOPIC)
    for wait in waiting.order_by("?")[:STARTS_PER_SWEEP]:
        with transaction.atomic():
            fork = Run.objects.get(id=wait.run_id)
            free = lifecycle.locking().select_for_update(no_key=True, skip_locked=True)
            if len(free.filter(id__in=[fork.known_id, fork.id])) < 2 or not waiting.filter(id=wait.id).exists():
                continue
            if _is_quiet(fork):
                _begin(fork, Run.objects.get(id=wait.data["owner"]), wait.data["step"])
                lifecycle.wake(lifecycle.lock(fork.id), [wait], "started")
