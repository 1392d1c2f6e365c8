"""The side of approvals that runs inside an agent's pass."""

import time
from datetime import timedelta
from typing import Any, NoReturn

from django.contrib.auth.models import Group

from waypost.approvals import requests, rules
from waypost.approvals.models import Decision, Request, Rule
from waypost.runs import codec
from waypost.runs.database import prepared
from waypost.runs.engine.call import Call
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.session import Session
from waypost.runs.errors import Rejected, Skip, TimedOut, UsageError
from waypost.runs.models import Reason, Wait
from waypost.runs.text import clean, clean_json

# How long a busy pass may go by the rules that it loaded.
RULES_FRESH_SECONDS = 0.25


def rules_for(session: Session, tool: str, *, writes: bool) -> list[Rule]:
    loaded_at, loaded = session.memo.get("rules", (float("-inf"), []))
    if time.monotonic() > loaded_at + RULES_FRESH_SECONDS:
        loaded = session.journal.read(rules.enabled)
        session.memo["rules"] = time.monotonic(), loaded
    return rules.for_tool(loaded, tool, writes=writes)


def decided(call: Call) -> Request | None:
    """The call's request if it was approved or answered, and None if it has made none. Otherwise this raises."""
    if call.record is None:
        return None

    # Only this call makes its first request, and nobody takes an approval back, so neither needs the run's lock.
    request = call.journal.read(lambda: _standing(call))
    if request is None or request.status == Request.Status.APPROVED:
        return request

    def look() -> Request | Wait | None:
        request = _standing(call)
        if request is None:
            return None
        if request.status == Request.Status.PENDING:
            return call.add_wait(Reason.APPROVAL, **requests.wait_fields(request))
        if request.status == Request.Status.EXPIRED:
            call.fail(TimedOut(f"Nobody decided on {request.tool} before its deadline."))
        elif request.status == Request.Status.REJECTED:
            vote = request.decisions.get(verdict=Decision.Verdict.REJECT)
            by = vote.user.get_username()
            call.fail(Rejected(f"{by} rejected {request.tool}: {vote.reason}", by=by, reason=vote.reason))
        return request

    request = call.decide(look)
    if call.finished:
        call.conclude()
    return request


def _standing(call: Call) -> Request | None:
    condition = "run_id = %s AND step_key = %s AND status NOT IN ('edited', 'withdrawn')"
    return next(iter(prepared.select(Request, condition, [call.session.run.id, call.key])), None)


def approved_arguments(call: Call, request: Request) -> bytes:
    arguments = call.session.unpack(request.arguments)
    if requests.digest(call.name, arguments) != request.digest:
        call.wait(
            Reason.CHECKPOINT_CORRUPT,
            f"The arguments stored with request {request.id} are not those that were approved. "
            "An operator can restore them from a backup and resume, or cancel the run.",
        )
    return arguments


def request(call: Call, arguments: bytes, needs: list[rules.Need], tool: str = "", **fields: Any) -> NoReturn:
    def open_request() -> Wait | None:
        if call.journal.called_off:
            return None
        made = requests.create(call.session.run, call.key, tool or call.name, arguments, needs, **fields)
        return call.add_wait(Reason.APPROVAL, **requests.wait_fields(made))

    call.decide(open_request)
    call.session.hand_back()


def ask(scope: Scope, question: str, schema: Any, group: str | None, timeout: timedelta | None) -> Any:
    if not isinstance(question, str) or not question.strip():
        raise UsageError(f"ask needs a question in words, not {question!r}.")
    call = Call(scope, "ask", "ask", {"question": question})
    if call.finished:
        return call.outcome(schema)
    call.go_live()
    if scope.session.run.observe:
        call.fail(Skip(f"In observe mode nobody is asked: {question}"), via="simulated")
        return call.conclude()
    why = "The agent has a question."
    if answered := decided(call):
        answer = call.session.unpack(answered.answer or b"null")
        try:
            codec.decode(answer, schema)
        except codec.Mismatch as error:
            # A validator can turn down what the JSON Schema let through.
            why = f"The agent asks again, because it could not use the last answer ({error})."
            call.journal.transaction(lambda: requests.close(answered, Request.Status.WITHDRAWN, detail=why))
        else:
            call.finish(codec.pinned(answer, schema))
            return call.conclude(schema)
    if group and not call.journal.read(Group.objects.filter(name=group).exists):
        call.wait(Reason.ERROR, f"It has a question for the group {group}, which an admin must add. Then resume.")
    needs = [rules.Need(why, group=group or "", deadline=timeout)]
    fields = {
        "kind": Request.Kind.QUESTION,
        "summary": clean(question),
        "schema": clean_json(codec.json_schema(schema)),
    }
    request(call, codec.encode(call.arguments), needs, **fields)
