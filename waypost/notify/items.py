"""Events as news: what each says, where it leads, and whether anybody still has to act."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.urls import NoReverseMatch, reverse

from waypost.approvals.models import Request
from waypost.runs import conf
from waypost.runs.declarations.parameters import masked
from waypost.runs.declarations.secrets import masked_in
from waypost.runs.masking import Mask
from waypost.runs.models import Event, Run, Status, Wait
from waypost.runs.state import blobs, secrets
from waypost.runs.text import clean
from waypost.tools.models import Effect

BLOCKED, FAILED = "run.blocked", "run.failed"
ARGUMENT_BYTES = 4000
# What may differ in the same block: the names that do exist, and a provider's words, which often hold a time or an id.
ASIDE = re.compile(r" \(there is: [^)]*\)|(?<= refuses the account) \(.*\)", re.DOTALL)


@dataclass
class Item:
    type: str
    event: Event
    run: Run
    summary: str
    open: bool = True
    request: Request | None = None
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def url(self) -> str:
        return link(f"approvals/{self.request.id}/" if self.request else f"runs/{self.run.id}/")

    @property
    def matter(self) -> tuple[object, ...]:
        """The same for two events of which a person needs to hear only the later."""
        if self.request:
            return (self.request.id,)
        return (self.run.id, self.event.key) if self.type == BLOCKED else (self.event.id,)

    def as_json(self) -> dict[str, Any]:
        source = {"event": self.event.id, "at": self.event.at.isoformat(), "run": str(self.run.id)}
        news = {"agent": self.run.agent, "summary": self.summary, "url": self.url, "open": self.open}
        whose = {name: value for name in ("tenant", "labels") if (value := getattr(self.run, name))}
        return {"type": self.type} | source | whose | news | self.facts


def link(path: str) -> str:
    mount = "/"
    if not (conf.is_standalone() or urlsplit(settings.WAYPOST_URL).path):
        with suppress(NoReverseMatch):
            mount = reverse("waypost:home")
    return f"{settings.WAYPOST_URL}{mount}{path}"


def load(event_ids: list[int]) -> list[Item]:
    """In a fixed number of queries, but for large arguments. What has been pruned is left out."""
    events = list(Event.objects.filter(id__in=event_ids).order_by("id"))
    runs = Run.objects.defer("input", "result").in_bulk({event.run_id for event in events})
    asked = {event.data["request"] for event in events if event.kind.startswith("approval.")}
    by_id = {str(request.id): request for request in Request.objects.filter(id__in=asked)}
    calls = {"run__in": runs, "step_key__in": {event.key for event in events}}
    hidden = {(one.run_id, one.step_key): one for one in Effect.objects.filter(**calls).exclude(secret=[])}
    blocks: dict[tuple[object, str], list[Wait]] = defaultdict(list)
    for wait in Wait.objects.filter(run__in=runs, key__in=calls["step_key__in"]).defer("data").order_by("id"):
        blocks[wait.run_id, wait.key].append(wait)
    items, masks = [], secrets.masks(runs)
    for event in events:
        if event.run_id is None or (run := runs.get(event.run_id)) is None or run.rehearsal:
            continue
        run.labels = masks[run.id].data(run.labels)
        if not event.kind.startswith("approval."):
            if _is_repeat(event, blocks[run.id, event.key]):
                continue
            is_blocked = _is_blocked(event, run, blocks[run.id, event.key])
            items.append(_of_run(event, run, hidden.get((run.id, event.key)), is_blocked, masks[run.id]))
        elif request := by_id.get(event.data["request"]):
            request.run = run
            items.append(_of_request(event, request, masks[run.id]))
    return items


def _is_repeat(event: Event, waits: list[Wait]) -> bool:
    """A saved setting or a probe has blocked calls try again. One that meets the very same block is no news."""
    before = [wait for wait in waits if wait.closed_at and wait.closed_at <= event.at]
    if event.kind != "wait.opened" or not before or before[-1].outcome != "due":
        return False
    return ASIDE.sub("", before[-1].detail) == ASIDE.sub("", event.data.get("detail", ""))


def _is_blocked(event: Event, run: Run, waits: list[Wait]) -> bool:
    """Also while it is about to try again by itself, since the same block would not be told then."""
    if not waits or waits[-1].reason != event.data.get("reason"):
        return False
    return waits[-1].closed_at is None or (waits[-1].outcome == "due" and run.status in (Status.QUEUED, Status.RUNNING))


def _of_request(event: Event, request: Request, mask: Mask) -> Item:
    arguments = _arguments(request)
    summary = _redacted(mask.text(request.summary), request, arguments) or f"Call {request.tool}"
    shown = mask.data(arguments) if request.kind == Request.Kind.QUESTION else masked(arguments, request.secret)
    facts = {
        "request": str(request.id),
        "kind": request.kind,
        "tool": request.tool,
        "arguments": shown if len(json.dumps(shown)) <= ARGUMENT_BYTES and arguments else None,
        "due": request.due_at.isoformat(),
    }
    facts |= {"group": event.data["group"]} if "group" in event.data else {}
    return Item(event.kind, event, request.run, summary, request.status == Request.Status.PENDING, request, facts)


def _of_run(event: Event, run: Run, effect: Effect | None, is_blocked: bool, mask: Mask) -> Item:
    detail, step = mask.text(str(event.data.get("detail", ""))), mask.text(event.key)
    detail = _redacted(detail, effect, _arguments(effect)) if effect else clean(detail, 1000)
    if event.kind == "wait.opened":
        return Item(BLOCKED, event, run, detail, is_blocked, facts={"reason": event.data["reason"], "step": step})
    if event.kind == "run.status":
        return Item(FAILED, event, run, detail or "It failed.", facts={"reason": event.data["reason"]})
    if event.kind == "effect.duplicate":
        summary = f"{event.data.get('tool')} may have acted twice: {detail}. Check the receiver."
        return Item(event.kind, event, run, summary, facts={"tool": event.data.get("tool"), "step": step})
    return Item(event.kind, event, run, detail, facts={"cap": event.data.get("cap")})


def _arguments(call: Request | Effect) -> dict[str, Any]:
    """Empty if they are damaged: the notification goes without them."""
    found = blobs.readable(call.arguments)
    return found if isinstance(found, dict) else {}


def _redacted(text: str, call: Request | Effect, arguments: dict[str, Any]) -> str:
    """A tool's description or error may quote a secret argument."""
    return clean(masked_in(text, arguments, call.secret), 1000)
