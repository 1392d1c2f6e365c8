"""Turns cursors into entries, for any number of readers in one query."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Q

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
TEXT_BESIDE = """
SELECT data FROM waypost_streamentry
WHERE run_id = %s AND key = %s AND attempt = %s AND kind = 'text' AND number BETWEEN %s AND %s
ORDER BY number {} LIMIT %s
"""
# How many entries of other calls may lie between two pieces of one secret.
REACH = 2000


class Cursor(NamedTuple):
    run: UUID
    # The id of the last entry that the reader has.
    after: int


class Page(NamedTuple):
    entries: list[Entry]
    # Where to go on. None once the run has ended and all is read.
    next: Cursor | None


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
    entries = [
        Entry(number, kind, key, attempt, codec.load(bytes(data)))
        for _, _, number, kind, key, attempt, data in rows
        if kind in SHOWN
    ]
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


def _masked(run: UUID, entries: list[Entry], mask: Mask) -> list[Entry]:
    """A value may have become secret after it was written in pieces, so an answer is masked as one text."""
    answers: dict[tuple[str, int], list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.kind == Kind.TEXT:
            answers[entry.step, entry.attempt].append(entry)
    texts: dict[int, str] = {}
    for answer, own in answers.items():
        first, last, most = own[0].id, own[-1].id, mask.longest
        before = sql.rows(TEXT_BESIDE.format("DESC"), [run, *answer, first - REACH, first - 1, most])[::-1]
        later = sql.rows(TEXT_BESIDE.format("ASC"), [run, *answer, last + 1, last + REACH, most])
        head, tail = ("".join(codec.load(bytes(data)) for (data,) in rows) for rows in (before, later))
        pieces = mask.pieces([head[-most:], *(one.data for one in own), tail[:most]])
        texts |= zip((one.id for one in own), pieces[1:-1], strict=True)
    return [
        replace(one, step=mask.text(one.step), data=texts[one.id] if one.id in texts else mask.data(one.data))
        for one in entries
    ]
