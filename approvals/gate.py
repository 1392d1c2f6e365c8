"""The side of approvals that runs inside an agent's pass."""

import time
from contextlib import suppress
from datetime import timedelta
from typing import Any, NoReturn

from django.contrib.auth.models import Group

from waypost.approvals import requests, roles, rules
from waypost.approvals.fields import with_order
from waypost.approvals.models import Decision, Request, Rule
from waypost.runs import codec
from waypost.runs.database import prepared
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Session
from waypost.runs.errors import Rejected, Skip, TimedOut, UsageError
from waypost.runs.models import Reason, Wait
from waypost.runs.state import seam
from waypost.runs.text import clean, clean_json

# How long a busy pass may go by the rules that it loaded.
RULES_FRESH_SECONDS = 0.25
STANDING = "run_id = %s AND step_key = %s AND status NOT IN ('edited', 'withdrawn')"


def rules_for(session: Session, tool: str, *, writes: bool) -> list[Rule]:
    loaded_at, loaded = session.memo.get("rules", (float("-inf"), []))
    if time.monotonic() > loaded_at + RULES_FRESH_SECONDS:
        loaded = session.journal.read(lambda: rules.enabled(session.run.tenant))
        session.memo["rules"] = time.monotonic(), loaded
    return rules.for_tool(loaded, tool, writes=writes)


def decided(step: LiveStep) -> Request | None:
    """The call's request if it was approved or answered, and None if it has made none. Otherwise this raises."""
    if step.saved is None:
        return None

    # Only this call makes its first request, and nobody takes an approval back, so neither needs the run's lock.
    request = step.journal.read(lambda: _standing(step))
    if request is None or request.status == Request.Status.APPROVED:
        return request

    def look() -> Request | Wait | None:
        request = _standing(step)
        if request is None:
            return None
        if request.status == Request.Status.PENDING:
            return step.add_wait(Reason.APPROVAL, **requests.wait_fields(request))
        if request.status == Request.Status.EXPIRED:
            step.fail(TimedOut(f"Nobody decided on {request.tool} before its deadline."))
        elif request.status == Request.Status.REJECTED:
            vote = request.decisions.get(verdict=Decision.Verdict.REJECT)
            by = vote.user.get_username()
            step.fail(Rejected(f"{by} rejected {request.tool}: {vote.reason}", by=by, reason=vote.reason))
        return request

    request = step.decide(look)
    if step.finished:
        step.conclude()
    return request


def was_rejected(step: LiveStep) -> bool:
    request = step.saved and step.journal.read(lambda: _standing(step))
    return request is not None and request.status == Request.Status.REJECTED


def _standing(step: LiveStep) -> Request | None:
    return next(iter(prepared.select(Request, STANDING, [step.session.run.id, step.key])), None)


def approved_arguments(step: LiveStep, request: Request) -> bytes:
    arguments = step.session.unpack(request.arguments)
    if requests.digest(step.name, arguments) != request.digest:
        step.wait(
            Reason.CHECKPOINT_CORRUPT,
            f"The arguments stored with request {request.id} are not those that were approved. "
            "An operator can restore them from a backup and resume, or cancel the run.",
        )
    return arguments


def request(
    step: LiveStep,
    arguments: bytes,
    needs: list[rules.Need],
    tool: str = "",
    replaces: Request | None = None,
    **fields: Any,
) -> NoReturn:
    def open_request() -> Wait | None:
        if step.journal.called_off:
            return None
        if replaces:
            requests.close(replaces, Request.Status.WITHDRAWN, detail=needs[0].why)
        made = requests.create(
            step.session.run, step.key, tool or step.name, arguments, needs, replaces=replaces, **fields
        )
        return step.add_wait(Reason.APPROVAL, **requests.wait_fields(made))

    step.decide(open_request)
    step.session.hand_back()


def ask(scope: Scope, question: str, schema: Any, group: str | None, timeout: timedelta | None) -> Any:
    if not isinstance(question, str) or not question.strip():
        raise UsageError(f"ask needs a question in words, not {question!r}.")
    step = LiveStep(scope, "ask", "ask", {"question": question})
    if step.finished:
        return step.outcome(schema)
    step.go_live()
    if scope.session.run.first_id and (earlier := seam.above.fork(scope.session).earlier_answer(step)):
        with suppress(codec.Mismatch):
            codec.decode(earlier, schema)
            step.finish(earlier, via="reused")
            return step.conclude(schema)
    if scope.session.run.observe:
        step.fail(Skip(f"In observe mode nobody is asked: {question}"), via="simulated")
        return step.conclude()
    why = "The agent has a question."
    if answered := decided(step):
        answer = step.session.unpack(answered.answer or b"null")
        try:
            codec.decode(answer, schema)
        except codec.Mismatch as error:
            # A validator can turn down what the JSON Schema let through.
            why = f"The agent asks again, because it could not use the last answer ({error})."
        else:
            step.finish(codec.pinned(answer, schema))
            return step.conclude(schema)
    if group and group not in roles.ROLES and not step.journal.read(Group.objects.filter(name=group).exists):
        step.wait(Reason.ERROR, f"It has a question for the group {group}, which an admin must add. Then resume.")
    needs = [rules.Need(why, group=group or "", deadline=timeout)]
    fields = {
        "kind": Request.Kind.QUESTION,
        "summary": clean(question),
        "schema": clean_json(with_order(codec.json_schema(schema))),
    }
    request(step, codec.encode(step.arguments), needs, replaces=answered, **fields)
