"""A run and its forks. One of them acts at a time, and each answers for what the others have written."""

from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from waypost.runs import conf
from waypost.runs.database import clock
from waypost.runs.declarations import registry
from waypost.runs.models import Run, SecretValue
from waypost.runs.models.run import in_family
from waypost.runs.models.step import UNVISITED
from waypost.runs.state import lifecycle
from waypost.tools.models import Effect, Reuse
from waypost.tools.models.effect import UNRESOLVED

INHERITED = (
    *("agent", "input", "input_fingerprint", "secret", "submitted_by_id", "policy_id", "depth", "detached"),
    *("observe", "inherited_tools", "tools", "tools_inferred", "tenant", "labels"),
)


def root_of(run: Run) -> Run:
    return Run.objects.defer(*lifecycle.BULKY).get(id=run.tree_id)


def tree(root_id: UUID) -> QuerySet[Run]:
    return Run.objects.filter(Q(id=root_id) | Q(root=root_id)).defer(*lifecycle.BULKY)


def tree_ids(root_id: UUID) -> list[UUID]:
    return list(tree(root_id).values_list("id", flat=True))


def roots(root: Run) -> QuerySet[Run]:
    """Oldest first, those that only observe included."""
    first = root.known_id
    return Run.objects.filter(in_family(first)).defer(*lifecycle.BULKY).order_by("created_at")


def forks_of(run: Run) -> QuerySet[Run]:
    made = Run.objects.filter(first_id=run.known_id, forked_from=run.id, rehearsal=False)
    return made.defer(*lifecycle.BULKY).order_by("created_at")


def acting(root: Run) -> QuerySet[Run]:
    """Every run of the family that may write, children included."""
    ids = list(roots(root).filter(observe=False).values_list("id", flat=True))
    return Run.objects.filter(Q(id__in=ids) | Q(root__in=ids)).defer(*lifecycle.BULKY)


def lock(root: Run) -> None:
    """Puts forks, undos and pruning of one family in order. It comes before any other lock."""
    list(Run.objects.filter(id=root.known_id).select_for_update(no_key=True).values_list("id"))


def effects(root: Run) -> QuerySet[Effect]:
    return Effect.objects.filter(run__in=list(acting(root).values_list("id", flat=True)))


def unsettled(root: Run) -> QuerySet[Effect]:
    """The writes, and the undos of writes, of which it is not known yet what came of them."""
    own = effects(root).values("id")
    return Effect.objects.filter(Q(id__in=own) | Q(undoes__in=own), status__in=UNRESOLVED)


def undo_under_way(root: Run) -> Run | None:
    ordered = effects(root).exclude(undo_by=None).values_list("undo_by", flat=True).distinct()
    ids = [*filter(None, ordered), *acting(root).values_list("id", flat=True)]
    return Run.objects.filter(id__in=ids, stop=Run.Stop.UNDO, ended_at=None).defer(*lifecycle.BULKY).first()


def standing(root: Run) -> QuerySet[Effect]:
    """The family's writes that happened and were not undone, oldest first. One that was made again counts once."""
    done = effects(root).filter(status=Effect.Status.DONE, undoes=None)
    repeated = Reuse.objects.filter(effect__in=done, how=Reuse.How.REPEATED).values("effect")
    return done.exclude(id__in=repeated).order_by("first_sent_at", "created_at")


def used_by(root_id: UUID) -> set[UUID]:
    """The effects that a tree has copied or reused, at calls that its code still makes."""
    runs = tree_ids(root_id)
    dropped = set(tree(root_id).filter(steps__marks__contains=[UNVISITED]).values_list("id", "steps__key"))
    reuses = Reuse.objects.filter(run__in=runs).values_list("effect", "run", "step_key")
    return {effect for effect, run, key in reuses if (run, key) not in dropped}


def unreached(fork: Run) -> QuerySet[Effect]:
    """What earlier runs of its family wrote, and this fork has neither copied nor made again."""
    if fork.forked_from is None or fork.parent_id or fork.rehearsal:
        return Effect.objects.none()
    earlier = roots(fork).filter(created_at__lt=fork.created_at).values("id")
    return standing(fork).filter(Q(run__in=earlier) | Q(run__root__in=earlier)).exclude(id__in=used_by(fork.id))


def new_run(like: Run, **fields: Any) -> Run:
    """Not saved. It is on the agent's newest version, if this process has the code."""
    now, policy, newest = clock.now(), like.policy, registry.find("agent", like.agent)
    fresh = {
        "version": max(like.version, newest.version if newest else 0),
        "policy_revision": policy.revision,
        "created_at": now,
        "changed_at": now,
        "deadline": now + (policy.max_duration or conf.run_timeout()),
    }
    return Run(**{name: getattr(like, name) for name in INHERITED} | fresh | fields)


def share_secrets(run: Run, root: Run) -> None:
    """A new run may quote anything that the family has, so it hides the same secrets."""
    theirs = SecretValue.objects.filter(tree__in=roots(root).values("id")).values_list("value", "digest").distinct()
    SecretValue.objects.bulk_create(
        [SecretValue(tree_id=run.id, value=value, digest=digest) for value, digest in theirs], ignore_conflicts=True
    )
