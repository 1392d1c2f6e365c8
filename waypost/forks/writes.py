"""The rules for a fork's writes: an equal one is reused, and one that may stand in for another asks a person."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any
from uuid import UUID

from waypost.approvals.rules import Need
from waypost.forks import family
from waypost.runs import codec
from waypost.runs.declarations.parameters import masked
from waypost.runs.engine import workspace
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import with_callers
from waypost.runs.engine.session import Session
from waypost.runs.masking import MASK
from waypost.runs.models import Checkpoint, Reason, Status, Step, Wait
from waypost.runs.state import blobs
from waypost.runs.text import clean_json
from waypost.runs.workspace import history, trees
from waypost.tools.effects import delivery, once
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect, Reuse
from waypost.tools.models.effect import WENT_OUT

LOOK_AGAIN_AFTER = timedelta(seconds=10)
GONE_OUT = "Already gone out"
CAPTURED = ("__closure__", "__defaults__", "__kwdefaults__")
RESTORED = (
    "This run is a fork of one that was restored from a backup, and may have made this write without a record of it."
)
UNWATCHED = "This run is a fork. Release 0.1.0 ran this step before, and kept no record of what it wrote then."
DISPLACED = "This run is a fork, and has a copy of this very write at another step. If you approve, it happens again."
# A call whose other arguments an operator has accepted is marked with their fingerprint.
ACCEPTED = f"{codec.FINGERPRINT_FORMAT}:"


@dataclass(frozen=True)
class Call:
    """One for which a write of the family stands: the call that made it, or one whose fallback that was."""

    effect: UUID
    run: UUID
    # The same in every run of the family.
    place: tuple[UUID, str]
    tree: UUID
    name: str
    # Of the arguments as the agent gave them, whatever a reviewer made of them. None if its step is lost.
    fingerprint: str | None
    is_verified: bool
    fell_back: bool


class Writes:
    """For one pass. The rest of the family has ended, so only an undo can change what is loaded here."""

    def __init__(self, session: Session, has_differed: Callable[[LiveStep], bool]) -> None:
        self._session, self._has_differed = session, has_differed
        self._by_name: dict[str, list[Call]] = defaultdict(list)
        self._by_arguments: dict[tuple[str, str | None], list[Call]] = defaultdict(list)
        self._root = family.root_of(session.run)
        runs = {run.id: run for run in family.acting(self._root) if run.tree_id != self._root.id}
        # A restore from a backup may have lost some of what such a run wrote.
        self._is_doubted = any(run.lost_from and run.status != Status.SUCCEEDED for run in runs.values())
        effects = list(family.standing(self._root).filter(run__in=runs).values_list("id", "run", "step_key", "tool"))
        keys = {key for _, _, own, _ in effects for key in with_callers(own)}
        rows = Step.objects.filter(run__in=runs, key__in=keys).values_list(
            "run", "key", "name", "fingerprint", "status"
        )
        steps = {(run, key): rest for run, key, *rest in rows}
        for effect, run_id, own, tool in effects:
            for key in with_callers(own):
                name, fingerprint, status = steps.get((run_id, key), (tool, None, ""))
                run, is_verified = runs[run_id], status == Step.Status.VERIFIED
                call = Call(
                    effect, run_id, (run.known_id, key), run.tree_id, name, fingerprint, is_verified, key != own
                )
                self._by_name[name].append(call)
                self._by_arguments[name, fingerprint].append(call)
        self._tools_of: dict[UUID, set[str]] = defaultdict(set)
        for run_id, tool in (
            Effect.objects.filter(run__in=runs, status__in=WENT_OUT).values_list("run", "tool").distinct()
        ):
            self._tools_of[runs[run_id].tree_id].add(tool)
        # The guard did not watch the steps of release 0.1.0, so the ledger has none of their writes.
        unwatched = Checkpoint.objects.filter(step__run__in=runs, step__kind__in=("step", "source"), position=None)
        self._unwatched = set(unwatched.values_list("step__name", flat=True).distinct())
        # Used or undone. Other runs of the tree use some too, so a call that is not in here must be looked at again.
        self._spent = family.used_by(self._root.id)

    def reuse(self, action: Action) -> None:
        """Finishes the call if the family has made an equal one that this tree has not used."""
        for call in self._equal(action.step):
            if self._fits(call, action) and not self._is_repeat(action.step) and self._take(call, action):
                return

    def _equal(self, step: LiveStep) -> list[Call]:
        """The unused writes with its name and arguments, that of the same place first."""
        found = (
            one for one in self._by_arguments.get((step.name, step.fingerprint), ()) if one.effect not in self._spent
        )
        return sorted(found, key=lambda call: call.place != self._place_of(step))

    def _place_of(self, step: LiveStep) -> tuple[UUID, str]:
        return self._session.run.known_id, step.key

    def _fits(self, call: Call, action: Action) -> bool:
        step, tool = action.step, action.tool
        if call.fell_back and not call.is_verified:
            return False
        if tool.sends_files and not step.journal.read(lambda: _had_the_files(call, workspace.given(step))):
            return False
        if tool.is_findable or not any(getattr(tool.function, name, True) for name in CAPTURED):
            return True
        # A tool that is made inside a run holds variables beside its arguments, which no fingerprint covers.
        return call.place == self._place_of(step) and not step.journal.read(lambda: self._has_differed(step))

    def _is_repeat(self, step: LiveStep) -> bool:
        """A repeatable write that has taken the place of an earlier one, and has yet to be approved or to succeed."""
        taken = Reuse.objects.filter(run=self._session.run.id, step_key=step.key, how=Reuse.How.REPEATED)
        return step.saved is not None and step.journal.read(taken.exists)

    def _take(self, call: Call, action: Action) -> bool:
        step, session = action.step, self._session
        # What a different write has overwritten since must be written again.
        again = action.tool.repeatable and step.journal.read(lambda: self._was_overtaken or self._has_differed(step))
        if action.tool.verify and not again and not call.is_verified:
            effect = step.journal.read(lambda: Effect.objects.get(id=call.effect))
            if effect.status == Effect.Status.DONE and effect.result is not None:
                happened = f"{step} was already carried out as effect {effect.key}, and will not be called again."
                delivery.require_verified(action, delivery.result_of(session, action.tool, effect), happened)
        taken = step.decide(lambda: None if step.journal.called_off else self._take_locked(call, step, again))
        if taken is None:
            session.hand_back()
        self._spent.add(call.effect)
        return bool(taken)

    @cached_property
    def _was_overtaken(self) -> bool:
        """Whether another fork came between the original and this one."""
        earlier = family.roots(self._root).filter(observe=False, created_at__lt=self._root.created_at).last()
        return earlier is not None and earlier.id != self._root.forked_from

    def _take_locked(self, call: Call, step: LiveStep, again: bool) -> bool | Wait:
        run = self._session.run
        effect = Effect.objects.select_for_update(no_key=True).filter(id=call.effect).first()
        if effect is None or effect.status != Effect.Status.DONE:
            return False
        if (ours := effect.reuses.filter(run__in=family.tree(self._root.id).values("id"))).exists():
            if effect.id in family.used_by(self._root.id):
                return False
            ours.delete()  # Of a copied call that the code no longer makes.
        done = f"{step} was carried out by run {effect.run_id}"
        if not run.observe and (once.is_being_undone(effect) or _has_open_undo(effect)):
            detail = f"{done}, and is being undone. This run goes on by itself once that is settled."
            return step.add_wait(Reason.SETTLING, detail, due_at=step.journal.now + LOOK_AGAIN_AFTER)
        outer = Checkpoint.objects.filter(step__run=call.run, step__key=call.place[1]).values_list("output", flat=True)
        result = outer.first() if call.fell_back else effect.result
        if result is None and not again:
            advice = f"An operator can supply one: `resolve {effect.handle} --happened RESULT`, and resume."
            return step.add_wait(Reason.EFFECT_CONFLICT, f"{done}, which got no result for it. {advice}")
        how = Reuse.How.REPEATED if again and not run.observe else Reuse.How.INHERITED
        Reuse.objects.create(effect=effect, run_id=run.id, step_key=step.key, how=how, at=step.journal.now)
        if result is None or again:
            step.open()
            return True
        if once.was_edited(effect):
            step.context[once.SENT_WITH] = clean_json(effect.shown_arguments)
        step.change = history.borrow(run.id, call.run, call.place[1])
        step.finish(self._session.unpack(result), via="reused")
        step.log("effect.reused", effect=effect.key, run=effect.run_id, reference=effect.reference)
        return True

    def _rival(self, step: LiveStep) -> Call | None:
        """The write of the family that this call most likely stands in for, of those that the tree has not matched."""
        if not any(self._unmatched(step)):
            return None
        self._spent |= step.journal.read(self._spent_by_now)
        here = self._place_of(step)
        return min(
            self._unmatched(step),
            key=lambda call: (call.name != step.name, call.fingerprint != step.fingerprint, call.place != here),
            default=None,
        )

    def _spent_by_now(self) -> set[UUID]:
        undone = family.effects(self._root).filter(status=Effect.Status.UNDONE)
        return family.used_by(self._root.id) | set(undone.values_list("id", flat=True))

    def _unmatched(self, step: LiveStep) -> Iterator[Call]:
        """Another tool's write counts too if it has these arguments, or if its run never called this tool."""
        strangers = {tree for tree, tools in self._tools_of.items() if step.name not in tools}
        for name, calls in self._by_name.items():
            for call in (
                calls if strangers or name == step.name else self._by_arguments.get((name, step.fingerprint), ())
            ):
                may_be_it = name == step.name or call.tree in strangers or call.fingerprint == step.fingerprint
                if may_be_it and call.effect not in self._spent:
                    yield call

    @cached_property
    def _displaced(self) -> set[tuple[str, str]]:
        """The calls whose recorded result went to one with other arguments, so that the code may yet make them."""
        saved = list(self._session.saved.values())
        return {(one.name, one.fingerprint) for one in saved if any(mark.startswith(ACCEPTED) for mark in one.marks)}

    def needs(self, step: LiveStep) -> list[Need]:
        """Why a person must approve a write that was not reused."""
        if (step.name, step.fingerprint) in self._displaced:
            return [Need(DISPLACED)]
        if (call := self._rival(step)) is None or self._is_repeat(step):
            is_unwatched = step.kind != "tool" and step.name in self._unwatched
            return [Need(RESTORED)] if self._is_doubted else [Need(UNWATCHED)] if is_unwatched else []
        tool, reference = step.journal.read(Effect.objects.filter(id=call.effect).values_list("tool", "reference").get)
        is_equal = (call.name, call.fingerprint) == (step.name, step.fingerprint)
        why = (
            f"This run is a fork, and run {call.run} has already called {tool} "
            f"{'with these very arguments' if is_equal else 'in what may be the same matter'}"
            f"{f' ({reference})' if reference else ''}. That stands: if you approve, both have happened."
        )
        if is_equal and call.is_verified:
            why += " If you reject, the run goes on with the earlier result."
        return [Need(self._session.secrets.text(why))]

    def described(self, action: Action, fields: dict[str, Any]) -> dict[str, Any]:
        """A request's fields, with old beside new. The summary warns too, as lists and notifications show no more."""
        step = action.step
        if (call := self._rival(step)) is None or self._is_repeat(step):
            return fields
        effect = step.journal.read(lambda: Effect.objects.get(id=call.effect))
        old, new = (
            step.journal.read(lambda: blobs.readable(effect.arguments)),
            codec.readable(action.encoded_arguments()),
        )
        hidden = {*action.tool.secret, *effect.secret}
        changed = {
            name: f"{MASK} (another value)" for name in hidden if name in old and new.get(name, old[name]) != old[name]
        }
        columns = [
            [GONE_OUT, _facts(effect.tool, masked(old, hidden))],
            ["Now asked for", _facts(step.name, masked(new, hidden) | changed)],
        ]
        return fields | {
            "summary": f"In addition to an earlier call: {fields.get('summary') or step.name}",
            "evidence": clean_json(columns) + fields.get("evidence", []),
        }

    def may_doubt(self, step: LiveStep) -> bool:
        is_displaced = (step.name, step.fingerprint) in self._displaced
        return self._is_doubted or is_displaced or step.name in self._unwatched or any(self._unmatched(step))

    def has_equal(self, step: LiveStep) -> bool:
        return bool(self._equal(step))

    def keep_earlier(self, step: LiveStep) -> None:
        """For a call that a person does not want to write again: finishes it as it ended before, if it is the same."""
        for call in self._equal(step):
            if call.is_verified and not step.finished:
                step.decide(lambda call=call: self._take_locked(call, step, again=False))  # type: ignore[misc]
                self._spent.add(call.effect)


def _had_the_files(call: Call, tree: str) -> bool:
    marks = Step.objects.filter(run=call.run, key=call.place[1]).values_list("marks", flat=True).first()
    given = history.given(marks or ())
    return given == tree or (given is not None and trees.fingerprint(given) == trees.fingerprint(tree))


def _has_open_undo(effect: Effect) -> bool:
    return Effect.objects.filter(undoes=effect, status=Effect.Status.PENDING).exists()


def _facts(tool: str, arguments: Any) -> list[list[Any]]:
    named = arguments if isinstance(arguments, dict) else {"arguments": arguments}
    return [["(tool)", tool], *([name, value] for name, value in named.items())]
