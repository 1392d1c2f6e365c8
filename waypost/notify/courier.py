"""Delivers what is due on one channel."""

import logging
import random
from collections.abc import Callable
from datetime import timedelta

from django.db import transaction

from waypost.notify import digests, dispatch, senders
from waypost.notify.models import Channel, Message
from waypost.runs.database import clock
from waypost.runs.errors import DoNotRetry, OutcomeUnknown, Retry, describe
from waypost.runs.text import clean

MOST_ATTEMPTS = 30
FIRST_DELAY = timedelta(seconds=10)
LONGEST_DELAY = timedelta(hours=1)
UNCONFIRMED = "An attempt is under way, or its worker was lost."

logger = logging.getLogger(__name__)


def serve(channel_id: int, go_on: Callable[[], bool] = lambda: True) -> None:
    rows = Channel.objects.filter(id=channel_id)
    while go_on() and rows.filter(enabled=True).update(busy_until=clock.expression(dispatch.CLAIM)):
        if (channel := rows.first()) is None:
            return
        if message := _claim(channel):
            _attempt(channel, message)
        elif not (dispatch.is_ripe(channel) and digests.gather(channel)):
            break
    rows.update(busy_until=None)


@transaction.atomic
def _claim(channel: Channel) -> Message | None:
    """The attempt is counted and the next one scheduled first, so a crash needs no tidying up."""
    due = channel.messages.filter(status=Message.Status.PENDING, due_at__lte=clock.expression())
    message = due.order_by("due_at").select_for_update(skip_locked=True).first()
    if message:
        message.attempts += 1
        again = clock.expression(dispatch.CLAIM)
        channel.messages.filter(id=message.id).update(attempts=message.attempts, due_at=again, error=UNCONFIRMED)
    return message


def _attempt(channel: Channel, message: Message) -> None:
    row = Message.objects.filter(id=message.id, attempts=message.attempts)
    try:
        if message.attempts > MOST_ATTEMPTS:
            raise DoNotRetry("Its last attempt never finished.")
        senders.send(channel, message)
    except Exception as error:
        cause = clean(str(error) if isinstance(error, Retry | DoNotRetry | OutcomeUnknown) else describe(error), 1000)
        logger.warning("Attempt %s at a notification on channel %s failed: %s", message.attempts, channel, cause)
        if isinstance(error, DoNotRetry) or message.attempts >= MOST_ATTEMPTS:
            row.update(status=Message.Status.FAILED, error=cause)
        else:
            asked = error.after if isinstance(error, Retry) else None
            row.update(due_at=clock.expression(max(_delay(message.attempts), asked or timedelta(0))), error=cause)
    else:
        row.update(status=Message.Status.SENT, error="")


def _delay(attempts: int) -> timedelta:
    return min(FIRST_DELAY * 3 ** min(attempts - 1, 10), LONGEST_DELAY) * random.uniform(0.8, 1)


def send_again(channel: Channel) -> int:
    """Gives failed messages a new round of attempts, and ends the pause of those that wait for their next."""
    unsent = channel.messages.filter(status__in=[Message.Status.FAILED, Message.Status.PENDING], attempts__gt=0)
    idle = unsent.exclude(error=UNCONFIRMED, due_at__gt=clock.expression())
    return idle.update(status=Message.Status.PENDING, attempts=0, due_at=clock.expression())
