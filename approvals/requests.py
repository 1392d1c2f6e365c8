"""A request's life apart from decisions: opening, deadlines and withdrawal. The caller holds the run's lock."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from waypost.approvals import conditions, rules, search
from waypost.approvals.description import Description
from waypost.approvals.models import Request, Rule
from waypost.runs import codec
from waypost.runs.database import clock
from waypost.runs.engine.scope import FALLBACK_SCOPE
from waypost.runs.models import Run, Wait
from waypost.runs.state import blobs, events, lifecycle, secrets, waits
from waypost.runs.text import clean, clean_json


def digest(tool: str, arguments: bytes) -> str:
    return codec.digest(tool.encode() + b"\0" + arguments)


PENDING = "SELECT FROM waypost_request WHERE run_id = %(run)s AND status = 'pending'"


def create(run: Run, step_key: str, tool: str, arguments: bytes, needs: list[rules.Need], **fields: Any) -> Request:
    now = clock.now()
    deadlines = [(now + after, action, group) for after, action, group in rules.deadlines(needs)]
    request = Request(
        run=run,
        tenant=run.tenant,
        step_key=step_key,
        tool=tool,
        arguments=blobs.pack(run.id, arguments),
        digest=digest(tool, arguments),
        requirements=clean_json([need.requirement() for need in needs]),
        deadlines=[{"at": at.isoformat(), "action": action, "group": group} for at, action, group in deadlines],
        created_at=now,
        due_at=deadlines[0][0],
        expires_at=next((at for at, action, _ in deadlines if action == Rule.OnDeadline.EXPIRE), None),
        **fields,
    )
    request.words = search.of_asking(request, secrets.mask(run.id))
    request.save(force_insert=True)
    log(request, "approval.requested", summary=request.summary, status=request.status)
    return request


def described(description: Description | None) -> dict[str, Any]:
    """A description as a request's fields."""
    if description is None:
        return {}
    amount = conditions.number(None if description.amount is None else str(description.amount))
    return {
        "summary": clean(str(description.summary), 1000),
        "amount": amount if amount is not None and amount.copy_abs() < Decimal(10) ** 29 else None,
        "currency": clean(str(description.currency), 20),
        "evidence": clean_json(
            [
                [title, [[label, _shown(value)] for label, value in facts.items()]]
                for title, facts in description.evidence.items()
            ]
        ),
    }


def _shown(value: Any) -> Any:
    try:
        return codec.plain(codec.to_tree(value))
    except codec.Unstorable:
        return str(value)


def wait_fields(request: Request) -> dict[str, Any]:
    """What the run's wait says and does while this request is pending."""
    deciding = [need for need in request.requirements if need["rule"]] or request.requirements
    # One vote counts for every rule of its group, so only the largest need of each is named.
    largest = {need["group"]: need for need in sorted(deciding, key=lambda need: need["approvers"])}
    who = " and ".join(map(_who, largest.values()))
    if request.escalated_to:
        who += f" (or {' or '.join(request.escalated_to)})"
    if request.kind == Request.Kind.QUESTION:
        detail = f"It waits for {who} to answer request {request.id}: {request.summary}"
    else:
        detail = f"It waits for {who} to approve or reject {request.tool} (request {request.id})."
    due_at = datetime.fromisoformat(request.deadlines[0]["at"]) if request.deadlines else None
    return {"detail": clean(detail), "topic": str(request.id), "due_at": due_at}


def _who(need: dict[str, Any]) -> str:
    people = "a reviewer" if need["approvers"] == 1 else f"{need['approvers']} reviewers"
    return f"{people} in {need['group']}" if need["group"] else people


def close(request: Request, status: str, *, actor: str = "", **facts: Any) -> None:
    request.status, request.closed_at = status, clock.now()
    request.words += search.of_deciding(request)
    request.save(update_fields=["status", "closed_at", "answer", "words"])
    log(request, "approval.closed", actor=actor, status=status, **facts)


def log(request: Request, kind: str, /, *, actor: str = "", **facts: Any) -> None:
    events.log(request.run_id, kind, request.step_key, actor=actor, request=request.id, tool=request.tool, **facts)


def reach_deadline(run: Run, wait: Wait) -> None:
    request = run.requests.filter(step_key=wait.key, status=Request.Status.PENDING).first()
    if request is None:
        lifecycle.wake(run, [wait], "due")
        return
    deadline = request.deadlines.pop(0)
    if deadline["action"] == Rule.OnDeadline.EXPIRE:
        close(request, Request.Status.EXPIRED)
        lifecycle.wake(run, [wait], "expired")
        return
    if deadline["action"] == Rule.OnDeadline.ESCALATE and deadline["group"] not in request.escalated_to:
        request.escalated_to.append(deadline["group"])
        log(request, "approval.escalated", group=deadline["group"])
    else:
        log(request, "approval.overdue")
    request.save(update_fields=["deadlines", "escalated_to"])
    Wait.objects.filter(id=wait.id).update(**wait_fields(request))


def withdraw_all(run: Run) -> None:
    for request in Request.objects.filter(run=run.id, status=Request.Status.PENDING):
        close(request, Request.Status.WITHDRAWN)


def withdraw_left_behind(run: Run, keys: set[str], why: str = "The code no longer makes this call.") -> None:
    """Approving them would send nothing. If the code comes to such a call after all, it asks again."""
    for request in run.requests.filter(status=Request.Status.PENDING):
        if any(request.step_key == key or request.step_key.startswith(key + FALLBACK_SCOPE) for key in keys):
            close(request, Request.Status.WITHDRAWN, detail=why)
            waits.close(waits.open_for(run.id).filter(key=request.step_key), "withdrawn")
