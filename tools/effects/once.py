"""`once`: a business identity that one call, in any run of a tenant, may act under."""

from contextlib import suppress
from uuid import UUID

from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from waypost.approvals.models import Request
from waypost.runs import codec, context
from waypost.runs.database import sql
from waypost.runs.declarations.parameters import masked
from waypost.runs.engine import workspace
from waypost.runs.errors import UsageError
from waypost.runs.masking import Mask
from waypost.runs.models import Reason, Run, Step, Wait
from waypost.runs.models.step import UNVISITED
from waypost.runs.state import blobs, secrets
from waypost.runs.text import clean_json
from waypost.runs.workspace import trees
from waypost.tools.effects import delivery, ledger, renaming
from waypost.tools.effects.action import Action
from waypost.tools.models import Effect, Reuse

Status = Effect.Status

REUSE_ANYWAY = "reuse despite other arguments"
ACT_APART = "act although held elsewhere"
# In the checkpoint of a reuse: the holder's arguments, where they are not this call's.
SENT_WITH = "sent_with"
# The unique index is per tenant, so it cannot order a run that has a tenant and one that has none.
ONE_AT_A_TIME = "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))"


def identities(action: Action) -> list[str]:
    """The one to claim, and the same with each object as a dict, which is how an unannotated step once gave it."""
    tool = action.tool
    assert tool.once is not None
    with context.entered(context.InCall(action.step.session, f"once= of {tool}")):
        value = tool.ask(tool.once, action.arguments)
    if value is None:
        raise UsageError(f"once= of {tool} returned None. It must give every call an identity.")
    try:
        # Plain, so that 42 and "42" differ but a UUID and its text do not.
        forms = [value]
        with suppress(codec.Mismatch):
            forms.append(codec.from_tree(codec.to_tree(value)))
        return [codec.fingerprint(codec.plain(codec.to_tree(form, canonical=True))) for form in forms]
    except codec.Unstorable as error:
        raise UsageError(f"The identity from once= of {tool} cannot be stored: {error}.") from None


def fingerprints(action: Action) -> list[str]:
    """Of the arguments as asked for and as sent. The files that a tool is given count among them."""
    step = action.step
    files = step.journal.read(lambda: trees.fingerprint(workspace.given(step))) if action.tool.sends_files else ""
    return [step.fingerprint + files, codec.fingerprint(action.tool.parameters.completed(action.arguments)) + files]


def holder(action: Action, forms: list[str]) -> Effect | None:
    """Under the tool's name, one that it had before, or one that it may have had.

    Failing one of the run's own tenant, it may be a stranger: one of the two has a tenant, and the other has none.
    """
    tenant, saved = action.step.session.run.tenant, action.step.saved
    name, others = action.tool.name, renaming.holders().filter(once__in=forms).exclude(id=action.key)
    if saved and ACT_APART in saved.marks:
        others = others.filter(once_tenant=tenant)
    elif tenant:
        others = others.filter(once_tenant__in=(tenant, ""))
    found = list(others.only("tool", "tool_version", "run", "once_tenant").order_by("created_at"))
    candidates = [one for one in found if renaming.is_renamed(one.tool, name)]
    candidates += [one for one in found if renaming.may_be_renamed(one, action.step.session.run)]
    for candidate in sorted(candidates, key=lambda one: (is_stranger(action, one), one.tool != name)):
        if locked := others.filter(id=candidate.id).select_for_update(no_key=True).first():
            return locked
    return None


def is_stranger(action: Action, other: Effect) -> bool:
    return other.once_tenant != action.step.session.run.tenant


def claim(action: Action) -> None:
    """Returns with the identity held by this call's effect, or with the call finished from the holder's result."""
    forms, verified = identities(action), set[UUID]()
    once = forms[0]

    def take() -> Effect | Wait | None:
        action.step.open()
        sql.rows(ONE_AT_A_TIME, [once])
        own = Effect.objects.filter(id=action.key).first()
        if own and own.once not in ("", once):
            _give_up(own)
        while (other := holder(action, forms)) is None or _take_over(action, other):
            if other:
                continue
            try:
                with transaction.atomic():
                    action.effect = _hold(action, own, once)
                return None
            except IntegrityError as error:
                if "effect_once" not in str(error):
                    raise
        return _defer_to(action, other, verified)

    while unverified := action.step.decide(take):
        happened = f"{action.step} was already carried out as effect {unverified.key}, and will not be called again."
        delivery.require_verified(action, delivery.result_of(action.step.session, action.tool, unverified), happened)
        verified.add(unverified.id)


def _give_up(effect: Effect) -> None:
    """After an edit. Were it kept while waiting for the new one, two calls could wait for each other."""
    Effect.objects.filter(id=effect.id).update(once="")
    ledger.wake_rivals(effect.tool, effect.once)


def _is_left_behind(action: Action, other: Effect) -> bool:
    """Whether it belongs to a call of this very run that the code no longer makes, so that it will never finish."""
    session = action.step.session
    saved = session.saved.get(other.step_key) if other.run_id == session.run.id else None
    return saved is not None and UNVISITED in saved.marks


def _take_over(action: Action, other: Effect) -> bool:
    if other.status != Status.PROPOSED or not _is_left_behind(action, other):
        return False
    Effect.objects.filter(id=other.id).update(once="")
    return True


def _hold(action: Action, effect: Effect | None, once: str) -> Effect:
    tenant = action.step.session.run.tenant
    if effect is None:
        return action.add_effect(Status.PROPOSED, once=once, once_tenant=tenant, fingerprints=fingerprints(action))
    effect.once, effect.once_tenant, effect.fingerprints = once, tenant, fingerprints(action)
    effect.save(update_fields=["once", "once_tenant", "fingerprints"])
    return effect


def _defer_to(action: Action, other: Effect, verified: set[UUID]) -> Effect | Wait | None:
    """Returns the holder if its result must first pass `verify=`, which cannot run in a transaction."""
    step = action.step
    topic, whose = ledger.once_topic(other.tool, other.once), f"run {other.run_id}" if other.run_id else "a pruned run"
    if is_stranger(action, other):
        # Those who read this may not see the other run, so nothing of it is told, and its result is never taken.
        detail = (
            f"{step} has a once= identity that a run with {'a' if other.once_tenant else 'no'} tenant holds too, so it "
            "may have been carried out already. An operator must check the receiver, then cancel this run, or have it "
            "make its own call: `resume --accept`."
        )
        return step.add_wait(Reason.EFFECT_CONFLICT, detail, topic=topic, changes=[(step.key, ACT_APART)])
    if (
        not renaming.is_renamed(other.tool, action.tool.name)
        and (same := f"was {other.tool}") not in step.remember().marks
    ):
        detail = (
            f"{step} has the same once= identity as effect {other.key} of {whose}, whose tool {other.tool} this code "
            f"does not declare with once=. {renaming.advice(other.tool)} "
            "An operator can also go on with that effect's result in this one call: `resume --accept`."
        )
        return step.add_wait(Reason.EFFECT_CONFLICT, detail, topic=topic, changes=[(step.key, same)])
    if action.tool.undo and is_being_undone(other):
        detail = f"{step} was carried out by {whose}, which is being undone. This run goes on by itself after that."
        return step.add_wait(Reason.TOOL, detail, topic=topic)
    if undo := Effect.objects.filter(undoes=other, status=Status.PENDING).first():
        detail = (
            f"{step} was carried out by {whose}, and its undo went out but got no answer. An operator must check "
            f"the receiver, then: {undo.resolve_command}."
        )
        return step.add_wait(Reason.EFFECT_CONFLICT, detail, topic=topic)
    if not has_same_arguments(action, other) and REUSE_ANYWAY not in step.remember().marks:
        _take_over_secrets(action, other)
        ours = masked(codec.readable(action.encoded_arguments()), action.tool.secret)
        changes = "; ".join(list(codec.differences(other.shown_arguments, ours))[:3])
        changes = changes or ("the workspace's files" if action.tool.sends_files else "a hidden value or a type")
        changes = changes if other.run_id else "its own were removed with its run"
        edited = " A reviewer had edited that call." if was_edited(other) else ""
        detail = (
            f"{step} has the same once= identity as effect {other.key} of {whose}, but other arguments ({changes})."
            f"{edited} "
            "An operator can cancel this run, or go on with that effect's result: `resume --accept`."
        )
        return step.add_wait(Reason.EFFECT_CONFLICT, detail, topic=topic, changes=[(step.key, REUSE_ANYWAY)])
    settled = other.status in (Status.DONE, Status.PENDING) and (
        _is_left_behind(action, other) or not _awaits_checks(other)
    )
    if settled and other.status == Status.DONE and other.result is not None:
        if action.tool.verify and other.id not in verified and not _step_of(other, Step.Status.VERIFIED).exists():
            return other
        _take_over_secrets(action, other)
        blobs.keep_artifacts(step.session.run.id, result := blobs.unpack(other.result))
        if other.run_id and other.fingerprints[-1] != fingerprints(action)[-1]:
            step.context[SENT_WITH] = clean_json(other.shown_arguments)
        step.finish(result, via="reused")
        if other.run_id:
            where = {"at": step.journal.now, "step_key": step.key}
            Reuse.objects.get_or_create(effect=other, run_id=step.session.run.id, defaults=where)
        step.log("effect.reused", effect=other.key, run=other.run_id, reference=other.reference)
        return None
    if settled:
        detail = (
            f"{step} was already carried out by {whose}, which got no result for it. "
            f"An operator can supply one: `resolve {other.handle} --happened RESULT`"
            f"{', or say that it came to nothing: `--did-not-happen`' if other.status == Status.PENDING else ''}."
        )
        return step.add_wait(Reason.EFFECT_CONFLICT, detail, topic=topic)
    detail = f"{step} is already under way in {whose}. This run goes on by itself when that is settled."
    return step.add_wait(Reason.TOOL, detail, topic=topic)


def has_same_arguments(action: Action, other: Effect) -> bool:
    """To have asked for the same is enough where only a default differs, which a pruned run can no longer show."""
    asked, sent = fingerprints(action)
    if sent == other.fingerprints[-1]:
        return True
    return asked in other.fingerprints and other.run_id is not None and not was_edited(other)


def was_edited(effect: Effect) -> bool:
    edits = Request.objects.filter(status=Request.Status.APPROVED).exclude(replaces=None)
    return effect.run_id is not None and edits.filter(run_id=effect.run_id, step_key=effect.step_key).exists()


def _awaits_checks(other: Effect) -> bool:
    """Whether the holder's own run has yet to get, verify or accept the result."""
    return _step_of(other, Step.Status.IN_PROGRESS).filter(run__ended_at=None).exists()


def _step_of(effect: Effect, status: str) -> QuerySet[Step]:
    if effect.run_id is None:
        return Step.objects.none()
    return Step.objects.filter(run_id=effect.run_id, key=effect.step_key, status=status)


def is_being_undone(effect: Effect) -> bool:
    """By its own run, by an ancestor that it is attached to, or by a run that was ordered to."""
    if effect.undo_by and Run.objects.filter(id=effect.undo_by, ended_at=None).exists():
        return True
    run_id = effect.run_id
    while run_id:
        run = Run.objects.only("stop", "ended_at", "detached", "parent").get(id=run_id)
        if run.stop == Run.Stop.UNDO and run.ended_at is None:
            return True
        run_id = None if run.detached else run.parent_id
    return False


def _take_over_secrets(action: Action, other: Effect) -> None:
    """Those of the other run that this one is about to quote."""
    if theirs := secrets.mask(other.run_id).values:
        quoted = [other.shown_arguments, blobs.readable(other.result), other.reference]
        action.step.session.add_secrets({value for value in theirs if Mask([value]).data(quoted) != quoted})
