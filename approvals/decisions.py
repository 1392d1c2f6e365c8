"""What reviewers do to requests. The run's lock puts rival decisions in order, and the first valid one wins."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.db import transaction

from waypost.approvals import fields, requests, roles, rules, tenant_grants
from waypost.approvals.models import Decision, Request
from waypost.runs import codec, conf, limits
from waypost.runs.codec import schemas
from waypost.runs.control import artifacts
from waypost.runs.database import clock, prepared
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import Definition
from waypost.runs.declarations.secrets import values_of
from waypost.runs.errors import Refused
from waypost.runs.masking import MASK
from waypost.runs.models import Run
from waypost.runs.state import blobs, events, lifecycle, seam, secrets, waits
from waypost.runs.text import clean, clean_json
from waypost.runs.values import Artifact


class AlreadyDecided(Refused):
    """Somebody or something else closed the request first."""


def requirements_met_by(request: Request, user: Any) -> list[int]:
    if not roles.has_role(user, roles.REVIEWER):
        return []
    groups = roles.groups_of(user)
    called_in = not groups.isdisjoint(request.escalated_to)
    needs = request.requirements
    met = [place for place, need in enumerate(needs) if called_in or not need["group"] or need["group"] in groups]
    # Where rules name the people, the code's plain "somebody" lets nobody else in.
    by_rule = [place for place, need in enumerate(needs) if need["rule"]]
    return met if not by_rule or set(met) & set(by_rule) else []


def obstacle(request: Request, user: Any, *, approving: bool = True) -> str:
    """Why this user may not decide this pending request; empty if they may."""
    name = user.get_username()
    if not roles.has_role(user, roles.REVIEWER):
        return f"{name} does not have the reviewer role."
    if not tenant_grants.covers(user, request.tenant):
        return f"This request is for {tenant_grants.in_words([request.tenant])}, where {name} has no role."
    if not requirements_met_by(request, user):
        groups = sorted({need["group"] for need in request.requirements if need["group"]} | set(request.escalated_to))
        return f"This request is for {' or '.join(groups)}, and {name} is not a member."
    is_own = request.kind == Request.Kind.APPROVAL and request.run.submitted_by_id == user.pk
    if approving and is_own and not settings.WAYPOST_ALLOW_SELF_APPROVAL:
        return f"{name} submitted this run, so somebody else must approve it."
    return ""


def missing_votes(request: Request) -> list[int]:
    """For each requirement, how many more approvals it needs."""
    return _missing(request, [one for one in request.decisions.all() if one.verdict == Decision.Verdict.APPROVE])


def _missing(request: Request, approvals: list[Decision]) -> list[int]:
    votes = [one.counts_for for one in approvals]
    return [
        max(need["approvers"] - sum(place in vote for vote in votes), 0)
        for place, need in enumerate(request.requirements)
    ]


def what_became_of(request: Request) -> str:
    if request.status == Request.Status.EXPIRED:
        return f"Request {request.id} expired with no decision."
    if request.status == Request.Status.WITHDRAWN and request.answer is not None:
        return f"Request {request.id} was already answered. The agent could not use that, and asked again."
    if request.status == Request.Status.WITHDRAWN:
        return f"Request {request.id} was withdrawn by its run."
    verdict = {"approved": "approve", "rejected": "reject", "edited": "edit", "answered": "answer"}[request.status]
    deciders = [one for one in request.decisions.select_related("user") if one.verdict == verdict]
    names = " and ".join(one.user.get_username() for one in deciders)
    text = f"Request {request.id} was already {request.status} by {names}"
    if request.status == Request.Status.EDITED:
        return f"{text}, and replaced by request {request.replacement.id}."
    return f"{text}: {deciders[-1].reason}" if deciders[-1].reason else f"{text}."


@transaction.atomic
@events.together()
def approve(request: Request, user: Any, *, note: str = "", edit: Any = None) -> Request:
    """Returns the request that now stands: a new one after an edit, and still pending if more votes are needed."""
    run, request = _lock_pending(request, user, approving=True)
    if request.kind == Request.Kind.QUESTION:
        raise Refused(f"Request {request.id} is a question. It needs an answer: `{conf.program()} answer`.")
    if edit is not None and (arguments := edited_arguments(request, edit)) != blobs.unpack(request.arguments):
        request = _replace(run, request, user, arguments, note)
        if obstacle(request, user):
            return request
    # Where one vote is enough, a pending request has none yet.
    needs_one = [need["approvers"] for need in request.requirements] == [1]
    earlier = [] if needs_one else list(request.decisions.filter(verdict=Decision.Verdict.APPROVE))
    if any(vote.user_id == user.pk for vote in earlier):
        raise Refused(f"{user.get_username()} has already approved this request. It needs somebody else too.")
    if not any(_missing(request, [*earlier, _vote(request, user, Decision.Verdict.APPROVE, note)])):
        _conclude(run, request, Request.Status.APPROVED, user)
    return request


@transaction.atomic
@events.together()
def reject(request: Request, user: Any, reason: str) -> Request:
    if not reason.strip():
        raise Refused("A rejection needs a reason. The agent is told it.")
    run, request = _lock_pending(request, user, approving=False)
    _vote(request, user, Decision.Verdict.REJECT, reason.strip())
    _conclude(run, request, Request.Status.REJECTED, user)
    return request


@transaction.atomic
@events.together()
def answer(request: Request, user: Any, value: Any) -> Request:
    """`value` is plain JSON."""
    run, request = _lock_pending(request, user, approving=True)
    if request.kind != Request.Kind.QUESTION:
        raise Refused(f"Request {request.id} is not a question. It needs `approve` or `reject`.")
    if problem := schemas.problem(request.schema, value) or fields.unknown(request.schema, value):
        raise Refused(f"The answer does not fit the question. {problem}.")
    data = _encoded(lambda: codec.to_tree(value), "answer")
    artifacts.admit(run.id, artifacts.named_in(data, [request.schema]))
    request.answer = blobs.pack(run.id, data)
    _vote(request, user, Decision.Verdict.ANSWER, "")
    _conclude(run, request, Request.Status.ANSWERED, user)
    return request


def _lock_pending(request: Request, user: Any, *, approving: bool) -> tuple[Run, Request]:
    run = lifecycle.lock(request.run_id)
    request = prepared.get(Request, request.id)
    request.run = run
    if request.status != Request.Status.PENDING:
        raise AlreadyDecided(what_became_of(request))
    # The sweeper may not have come by yet.
    if request.expires_at and request.expires_at <= clock.now():
        raise AlreadyDecided(f"Request {request.id} expired at {clock.in_words(request.expires_at)}.")
    if problem := obstacle(request, user, approving=approving):
        raise Refused(problem)
    return run, request


def _vote(request: Request, user: Any, verdict: str, reason: str) -> Decision:
    counts_for = requirements_met_by(request, user)
    vote = Decision(request=request, user=user, verdict=verdict, reason=clean(reason), counts_for=counts_for)
    vote.at = clock.expression()
    vote.save()
    requests.log(request, "approval.decision", actor=user.get_username(), verdict=verdict, reason=reason)
    return vote


def _conclude(run: Run, request: Request, status: str, user: Any) -> None:
    requests.close(request, status, actor=user.get_username())
    awaited = list(waits.open_for(run.id).filter(key=request.step_key))
    lifecycle.wake(run, awaited, status, actor=user.get_username())


def edited_arguments(request: Request, edit: Any) -> bytes:
    """The arguments with the edit applied. An object changes only the fields that it names."""
    if not isinstance(edit, dict):
        raise Refused('An edit is a JSON object of the arguments to change, such as {"amount": 40}.')
    # Whoever sends back the arguments as they were shown does not mean to replace a secret by its mask.
    edit = {name: value for name, value in edit.items() if not (name in request.secret and value == MASK)}
    tree = codec.load(blobs.unpack(request.arguments))
    arguments = _encoded(
        lambda: codec.overlay(codec.with_fields_set(tree, edit), _merged(codec.plain(tree), edit)), "edit"
    )
    old, edited = codec.plain(tree), codec.readable(arguments)
    if names := fields.fixed_changes(request.schema, old, edited):
        raise Refused(f"{request.tool} does not let an edit change {', '.join(names[:5])}. Reject the call instead.")
    unchanged = {name for name, value in old.items() if edited.get(name) == value}
    schema = request.schema | {"properties": request.schema.get("properties", {}) | dict.fromkeys(unchanged, True)}
    if problem := schemas.problem(schema, edited) or fields.unknown(request.schema, edited, old):
        raise Refused(f"The edit does not fit {request.tool}. {problem}.")
    if tool := tool_of(request):
        try:
            tool.parameters.restore(arguments)
        except codec.Mismatch as error:
            raise Refused(f"The edit does not fit {request.tool}. {error}.") from None
    artifacts.require_stored(_new_artifacts(request, arguments))
    return arguments


def _new_artifacts(request: Request, arguments: bytes) -> list[Artifact]:
    old, new = (artifacts.named_in(data, [request.schema]) for data in (blobs.unpack(request.arguments), arguments))
    return [one for one in new if one not in old]


def tool_of(request: Request) -> Definition | None:
    """The loaded tool with the request's parameters. Another version, or a namesake, would misjudge an edit."""
    loaded = [tool for tool in registry.everything("tool") if tool.name == request.tool and tool.is_findable]
    return next((tool for tool in reversed(loaded) if clean_json(tool.parameters.schema) == request.schema), None)


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: _merged(old.get(name), value) for name, value in new.items()}
    return new


def _encoded(make_tree: Callable[[], Any], what: str) -> bytes:
    try:
        data = codec.dump(make_tree())
    except codec.Mismatch as error:
        raise Refused(f"The {what} does not fit. {error}.") from None
    except (codec.Unstorable, RecursionError) as error:
        raise Refused(f"The {what} cannot be stored: {error}.") from None
    if len(data) > limits.INPUT_BYTES:
        raise Refused(f"The {what} takes {len(data):,} bytes, and the limit is {limits.INPUT_BYTES:,}.")
    return data


def _replace(run: Run, old: Request, user: Any, arguments: bytes, note: str) -> Request:
    """The edit goes through the rules again, and never needs less than the call did."""
    artifacts.admit(run.id, _new_artifacts(old, arguments))
    secrets.add(run.tree_id, values_of(codec.readable(arguments), old.secret))
    _vote(old, user, Decision.Verdict.EDIT, note)
    requests.close(old, Request.Status.EDITED, actor=user.get_username())
    needs = rules.needs_after_edit(old.requirements, old.tool, codec.readable(arguments), old.tenant)
    # A group that was called in stands in for every rule, and was not called in for a new one.
    is_for_the_same = {need.rule for need in needs} <= {need["rule"] for need in old.requirements}
    # The old sentence and amount would describe another call.
    words = seam.above.describe_edit(tool_of(old), arguments)
    _keep_files(old, words.get("evidence", []), codec.readable(arguments))
    new = requests.create(
        run,
        old.step_key,
        old.tool,
        arguments,
        needs,
        replaces=old,
        escalated_to=old.escalated_to if is_for_the_same else [],
        schema=old.schema,
        secret=old.secret,
        workspace=old.workspace,
        **words,
    )
    new.run = run
    waits.open_for(run.id).filter(key=old.step_key).update(**requests.wait_fields(new))
    return new


def _keep_files(old: Request, evidence: list[Any], arguments: Any) -> None:
    """An edit is described outside its run, where a file may be out of reach, and one that is stored has no owner."""
    before = {(title, label): value for title, facts in old.evidence for label, value in facts}
    for title, facts in evidence:
        for fact in facts:
            file: Any = before.get((title, fact[0]))
            if artifacts.is_file(file) and fact[1] == file["name"]:
                fact[1] = file
    # What only looks like a file in the editor's own values must not make a stored blob a download.
    for one in set(artifacts.in_plain(evidence)) - set(artifacts.in_plain(arguments)):
        with suppress(Refused):
            artifacts.admit(old.run_id, [one])
