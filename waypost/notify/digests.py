"""Turns a channel's notices into messages, in one transaction, so that each is told exactly once."""

import json
from collections import defaultdict
from typing import Any

from django.db import transaction

from waypost.approvals import decisions, roles, tenant_grants
from waypost.notify import items, wording
from waypost.notify.items import Item
from waypost.notify.models import Channel, Message, Notice
from waypost.runs.database import clock
from waypost.runs.errors import Refused
from waypost.runs.text import clean

MOST_NOTICES = 5000
ITEMS_PER_WEBHOOK = 500
NOBODY = "Nobody who can act on this has a mail address, so nobody was told."


@transaction.atomic
def gather(channel: Channel) -> bool:
    """False if there was nothing to take."""
    if not Channel.objects.filter(id=channel.id).select_for_update(no_key=True, skip_locked=True).first():
        return False
    notices = dict(channel.notices.order_by("at").values_list("id", "event_id")[:MOST_NOTICES])
    # It may have been given to another tenant since these notices were left.
    news = [item for item in items.load(list(notices.values())) if channel.hears_of(item.run.tenant)]
    # A program hears of everything; people only of what still needs them.
    current = [item for item in {item.matter: item for item in news}.values() if item.open]
    if channel.kind == Channel.Kind.WEBHOOK:
        for start in range(0, len(news), ITEMS_PER_WEBHOOK):
            batch = news[start : start + ITEMS_PER_WEBHOOK]
            _add(channel, wording.subject(batch), _payload("notifications", [item.as_json() for item in batch]))
    elif channel.kind == Channel.Kind.MAIL:
        for recipient, theirs in _by_recipient(channel, current).items():
            unsendable = {} if recipient else {"status": Message.Status.FAILED, "error": NOBODY}
            _add(channel, wording.subject(theirs), wording.text(theirs), recipient=recipient, **unsendable)
    elif current:
        _add(channel, wording.subject(current), wording.text(current))
    Notice.objects.filter(id__in=notices).delete()
    return bool(notices)


def add_test(channel: Channel, user: Any) -> None:
    """A worker sends it, since it is the workers' secrets and network that have to work."""
    if not channel.enabled:
        raise Refused(f"The channel {channel} is off, so it sends nothing.")
    text = f"{user.get_username()} is testing the channel {channel}. Links lead to {items.link('')}\n"
    recipients = [""]
    if channel.kind == Channel.Kind.MAIL:
        own = roles.address_of(user) if channel.to_people else ""
        recipients = list(dict.fromkeys(channel.recipients + [own] * bool(own)))
    if not recipients:
        raise Refused("A test of this channel goes to your own mail address, and you have none.")
    body = _payload("test", []) if channel.kind == Channel.Kind.WEBHOOK else text
    for recipient in recipients:
        _add(channel, "[Waypost] Test message", body, recipient=recipient)


def _add(channel: Channel, subject: str, body: str, **fields: Any) -> None:
    now = clock.expression()
    channel.messages.create(subject=clean(subject), body=body, created_at=now, due_at=now, **fields)


def _payload(kind: str, news: list[dict[str, Any]]) -> str:
    return json.dumps({"type": f"waypost.{kind}", "timestamp": clock.now().isoformat(), "data": {"items": news}})


def _by_recipient(channel: Channel, news: list[Item]) -> dict[str, list[Item]]:
    """What nobody would hear of is under the empty address."""
    people = list(filter(roles.address_of, roles.holders())) if channel.to_people and news else []
    found = defaultdict(list)
    for item in news:
        wanted = channel.recipients + [roles.address_of(person) for person in people if _can_act(person, item)]
        for address in {one.lower() for one in wanted} or [""]:
            found[address].append(item)
    return found


def _can_act(person: Any, item: Item) -> bool:
    if item.request:
        return not decisions.obstacle(item.request, person)
    role = roles.ADMIN if item.type == "budget.warning" else roles.OPERATOR
    return roles.has_role(person, role) and tenant_grants.covers(person, item.run.tenant)
