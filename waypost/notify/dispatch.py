"""The sweeper's part: one statement, and a courier process for each channel that has work.

A process rather than a thread, so that the supervisor loads no client library and a hung send can be ended.
"""

import subprocess
import sys
import time
from datetime import timedelta
from typing import Any

from django.db import transaction

from waypost.notify.models import Channel, Message, Notice
from waypost.runs.database import clock, prepared, sql
from waypost.runs.state import broker

# Longer than a courier lets one send take, so nothing that is claimed is ever in two hands.
CLAIM = timedelta(seconds=90)
# A steady trickle of news is sent after this many quiet times.
MOST_QUIET_TIMES = 20
KEPT_FOR = timedelta(days=30)
TIDY_SECONDS = 600
TIDY_BATCH = 2000

RIPE = f"""(
    SELECT max(at) + channel.quiet_time <= now OR min(at) + {MOST_QUIET_TIMES} * channel.quiet_time <= now
    FROM waypost_notice WHERE channel_id = channel.id
)"""
CHANNELS = "waypost_channel AS channel, (SELECT statement_timestamp() + %(offset)s AS now) AS clock"
CLAIM_CHANNELS = f"""
UPDATE waypost_channel SET busy_until = statement_timestamp() + %(offset)s + %(claim)s WHERE id IN (
    SELECT id FROM {CHANNELS}
    WHERE enabled AND (busy_until IS NULL OR busy_until <= now) AND ({RIPE} OR EXISTS (
        SELECT FROM waypost_message WHERE channel_id = channel.id AND status = 'pending' AND due_at <= now
    ))
    FOR NO KEY UPDATE OF channel SKIP LOCKED
) RETURNING id
"""


def claim_channels() -> list[int]:
    return [row[0] for row in prepared.rows(CLAIM_CHANNELS, {"offset": clock.offset, "claim": CLAIM})]


def is_ripe(channel: Channel) -> bool:
    question = f"SELECT FROM {CHANNELS} WHERE id = %(id)s AND {RIPE}"
    return bool(sql.rows(f"SELECT EXISTS ({question})", {"offset": clock.offset, "id": channel.id})[0][0])


@transaction.atomic
def tidy() -> None:
    old = Message.objects.filter(created_at__lt=clock.expression(-KEPT_FOR))
    stray = Notice.objects.exclude(channel_id__in=Channel.objects.values("id"))
    for rows in (old, stray):
        batch: list[Any] = list(rows.select_for_update(skip_locked=True).values_list("id", flat=True)[:TIDY_BATCH])
        rows.filter(id__in=batch).delete()


class Dispatcher:
    def __init__(self) -> None:
        self._couriers: list[subprocess.Popen[bytes]] = []
        self._next_tidy = 0.0

    def sweep(self) -> None:
        if broker.muted:  # In a sandbox, from which nothing may leave.
            return
        self._couriers = [courier for courier in self._couriers if courier.poll() is None]
        for channel_id in claim_channels():
            command = [sys.executable, "-P", "-m", "waypost.notify", str(channel_id)]
            self._couriers.append(subprocess.Popen(command, stdin=subprocess.DEVNULL))
        if time.monotonic() >= self._next_tidy:
            self._next_tidy = time.monotonic() + TIDY_SECONDS
            tidy()
