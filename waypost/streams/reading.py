"""Turns cursors into entries, for any number of readers in one query."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Q
from django.utils.crypto import salted_hmac

from waypost.runs import codec
from waypost.runs.database import sql
from waypost.runs.masking import Mask
from waypost.runs.models import FINAL, Run, Status, StreamEntry
from waypost.runs.state import secrets
from waypost.runs.values import Entry, Kind

POLL_SECONDS = 0.04
PAGE_ENTRIES = 500
PAGE_BYTES = 256 * 1024
# The log has other kinds, which are not for a run's customers.
SHOWN = frozenset(Kind)

# One statement, so that a run which has ended is seen with all of its entries.
PAGES = """
SELECT wanted.run, wanted.after, run.link, run.status, last, number, kind, entry.key, attempt, data
FROM unnest(%(runs)s::uuid[], %(after)s::bigint[]) AS wanted(run, after)
LEFT JOIN waypost_run AS run ON run.id = wanted.run
CROSS JOIN LATERAL (
    SELECT coalesce(max(number), run.entries_before, 0) AS last FROM waypost_streamentry WHERE run_id = wanted.run
) AS log
LEFT JOIN LATERAL (
    SELECT * FROM (
        SELECT *, total_bytes - first_value(total_bytes) OVER (ORDER BY number) AS taken FROM waypost_streamentry
        WHERE run_id = wanted.run AND number > wanted.after AND number <= last AND last > wanted.after
        ORDER BY number LIMIT %(entries)s
    ) AS ahead WHERE taken < %(bytes)s
) AS entry ON true
WHERE number IS NOT NULL OR run.status IS NULL OR run.ended_at IS NOT NULL
ORDER BY number
"""
# What these calls wrote just before and after a page, as far as it is text: JSON that starts with a quote.
TEXT_BESIDE = """
SELECT number, kind, key, attempt, data FROM (
    SELECT *, sum(length(data)) OVER (
        PARTITION BY kind, key, attempt, number < %(first)s ORDER BY abs(number - %(first)s)
    ) - length(data) AS nearer
    FROM waypost_streamentry
    WHERE run_id = %(run)s AND number BETWEEN %(first)s - %(reach)s AND %(last)s + %(reach)s
      AND number NOT BETWEEN %(first)s AND %(last)s AND key = ANY(%(keys)s) AND get_byte(data, 0) = ascii('"')
) AS beside WHERE nearer < %(bytes)s
"""
# How many entries of other calls may lie between two pieces of one secret.
REACH = 2000


class Cursor(NamedTuple):
    run: UUID
    # The id of the last entry that the reader has.
    after: int


@dataclass
class Page:
    entries: list[Entry]
    # Where to go on. None once the run has ended and all is read.
    next: Cursor | None

    @cached_property
    def events(self) -> bytes:
        """Made once for all of its readers. No event has a name, so that `onmessage` gets them all."""
        events = [f"id: {entry.id}\ndata: {json.dumps(vars(entry))}\n\n" for entry in self.entries]
        if self.next and self.next.after > (self.entries[-1].id if self.entries else 0):
            events.append(f"id: {self.next.after}\n\n")  # Moves the client past entries that it is not shown.
        return "".join(events).encode()


def last_id(run: Run) -> int:
    """`end` has one too, so that a reader who comes back with it is sent nothing twice."""
    newest = StreamEntry.objects.filter(run=run.id).order_by("-number").values_list("number", flat=True).first()
    return (newest or run.entries_before) + run.is_final


def holding(run: Run, after: int) -> Run:
    """The run of its chain, from this one on, whose entries come next. Those with none are passed over."""
    if run.status != Status.HANDED_OVER:
        return run
    # A fork that has not handed over has a stream of its own, like any other fork.
    later = Run.objects.filter(
        Q(first_id=None) | Q(status=Status.HANDED_OVER), chain_id=run.chain_id, link__gt=run.link
    )
    later = later.defer("input", "result").order_by("link", "created_at")
    nearest = list(later[:2])
    if nearest[1:] and nearest[1].entries_before <= after:
        return later.filter(entries_before__lte=after).last() or run
    return nearest[0] if nearest and last_id(run) - 1 <= after else run


def read(cursors: Collection[Cursor]) -> dict[Cursor, Page]:
    """Leaves out the cursors that have nothing new. Tenants are not checked: look the run up first."""
    found: dict[Cursor, list[tuple[Any, ...]]] = defaultdict(list)
    wanted = {"runs": [one.run for one in cursors], "after": [one.after for one in cursors]}
    links: dict[UUID, int] = {}
    for run, after, link, *row in sql.rows(PAGES, wanted | {"entries": PAGE_ENTRIES, "bytes": PAGE_BYTES}):
        found[Cursor(run, after)].append(tuple(row))
        links[run] = link
    masks = secrets.masks(cursor.run for cursor in found)
    return {cursor: _page(cursor, rows, masks[cursor.run], links[cursor.run]) for cursor, rows in found.items()}


def _page(cursor: Cursor, rows: list[tuple[Any, ...]], mask: Mask, link: int) -> Page:
    status, last, first, *_ = rows[0]
    entries = [_entry(*row[2:]) for row in rows if row[3] in SHOWN]
    if mask:
        entries = _masked(cursor.run, entries, mask)
    if link:  # The runs of a chain give their calls the same keys.
        entries = [replace(one, step=f"run {link + 1}/{one.step}") for one in entries]
    # With no entry of its own, it may follow runs of its chain that are pruned.
    if (first := first or last + 1) > cursor.after + 1:
        entries.insert(0, Entry(first - 1, Kind.GAP.value, data={"missed": first - 1 - cursor.after}))
    reached = rows[-1][2] or max(cursor.after, last)
    if reached < last or (status is not None and status not in FINAL):
        return Page(entries, Cursor(cursor.run, reached))
    if status == Status.HANDED_OVER and (later := holding(Run.objects.get(id=cursor.run), reached)).id != cursor.run:
        return Page(entries, Cursor(later.id, reached))
    if status is None or reached == last:
        entries.append(Entry(reached + 1, Kind.END.value, data={"status": status or "pruned"}))
    return Page(entries, None)


def _entry(number: int, kind: str, key: str, attempt: int, data: bytes) -> Entry:
    return Entry(number, kind, key, attempt, codec.load(bytes(data)))


def _masked(run: UUID, entries: list[Entry], mask: Mask) -> list[Entry]:
    """A secret may have been written in pieces, so what an attempt has said is masked as one text."""
    answers: dict[tuple[str, str, int], list[Entry]] = defaultdict(list)
    if said := [one for one in entries if isinstance(one.data, str)]:
        page = {"run": run, "first": said[0].id, "last": said[-1].id, "keys": list({one.step for one in said})}
        # A character may take six bytes, and its entry two more.
        beside = sql.rows(TEXT_BESIDE, page | {"reach": REACH, "bytes": 8 * mask.longest})
        for one in sorted([*said, *(_entry(*row) for row in beside)], key=lambda one: one.id):
            answers[one.kind, one.step, one.attempt].append(one)
    texts: dict[int, str] = {}
    for answer in answers.values():
        texts |= zip((one.id for one in answer), mask.pieces([one.data for one in answer]), strict=True)
    steps = {key: _shown_key(key, mask) for key in {one.step for one in entries}}
    return [
        replace(one, step=steps[one.step], data=texts[one.id] if one.id in texts else mask.data(one.data))
        for one in entries
    ]


def _shown_key(key: str, mask: Mask) -> str:
    """Readers keep text by it, so two that differ only in a secret must still differ."""
    if (shown := mask.text(key)) == key:
        return key
    return f"{shown} ({salted_hmac(__name__, key, algorithm='sha256').hexdigest()[:8]})"
