"""The overview's plots. Of crashes and requests, each bar reads a bounded number: the newest of its time."""

from datetime import datetime, timedelta
from decimal import Decimal
from statistics import median
from typing import Any

from django.core.cache.backends.locmem import LocMemCache

from waypost.console.ops.plots import Period, Plot, plot
from waypost.console.tags import duration
from waypost.display.text import plural
from waypost.runs import codec, tenancy
from waypost.runs.database import sql
from waypost.telemetry import samples

SAMPLE = 100

SPEND = """
SELECT start, coalesce(cost, 0), calls, under_way FROM unnest(%s::timestamptz[]) AS start, LATERAL (
    SELECT sum(cost) AS cost, count(*) AS calls, count(*) FILTER (WHERE status = 'reserved') AS under_way
    FROM waypost_charge WHERE {visible} AND at >= start AND at < start + %s
) AS spent
"""
# Money is summed in full, so each process keeps the sums that can no longer change.
settled_spend = LocMemCache("settled spend", {"TIMEOUT": 6 * 3600})
LAST_COMMIT_AFTER = timedelta(minutes=1)


def plots(period: Period, now: datetime) -> list[Plot]:
    starts = period.starts(now)
    by_bucket = _by_bucket(samples.crashes(starts, period.bucket, SAMPLE))
    return [
        _recovery(starts, by_bucket),
        _heartbeats(starts, by_bucket),
        _approvals(starts, _by_bucket(samples.approvals(starts, period.bucket, SAMPLE))),
        _spend(period, starts, now),
    ]


def _by_bucket(rows: list[tuple[Any, ...]]) -> dict[datetime, list[Any]]:
    found: dict[datetime, list[Any]] = {}
    for start, *rest in rows:
        found.setdefault(start, []).append(rest)
    return found


def _recovery(starts: list[datetime], crashes: dict[datetime, list[Any]]) -> Plot:
    judged = {start: [unaided for _, unaided in rows if unaided is not None] for start, rows in crashes.items()}
    rates = {start: sum(outcomes) / len(outcomes) for start, outcomes in judged.items() if outcomes}
    every = [outcome for outcomes in judged.values() for outcome in outcomes]
    return plot(
        "Recovery rate",
        _percent(sum(every) / len(every)) if every else "–",
        f"{sum(every):,} of {plural(len(every), 'crash', 'crashes')} needed nobody" if every else "No crashes",
        starts,
        rates,
        _percent,
        top=1,
        kind=lambda rate: "good" if rate == 1 else "bad",
    )


def _percent(share: float) -> str:
    return f"{int(share * 100)}%"


def _heartbeats(starts: list[datetime], crashes: dict[datetime, list[Any]]) -> Plot:
    lost = {start: sum(loss == "lease_expired" for loss, _ in rows) for start, rows in crashes.items()}
    more = "+" if any(lost[start] and len(rows) == SAMPLE for start, rows in crashes.items()) else ""
    return plot(
        "Missed heartbeats",
        f"{sum(lost.values()):,}{more}",
        "Leases that ran out on a silent worker",
        starts,
        {start: count for start, count in lost.items() if count},
        lambda count: f"{count:,.0f}{more if count == SAMPLE else ''}",
        kind=lambda count: "bad",
    )


def _approvals(starts: list[datetime], closed: dict[datetime, list[Any]]) -> Plot:
    waited = {start: [one.total_seconds() for (one,) in rows] for start, rows in closed.items()}
    every = [seconds for bucket in waited.values() for seconds in bucket]
    return plot(
        "Time waiting for approval",
        duration(median(every)) if every else "–",
        f"Median of {plural(len(every), 'request')}" if every else "Nothing was decided",
        starts,
        {start: median(seconds) for start, seconds in waited.items()},
        duration,
    )


def _spend(period: Period, starts: list[datetime], now: datetime) -> Plot:
    visible = tenancy.condition()
    keys = {start: f"{period.name}:{start.timestamp()}:{codec.digest(visible.encode())}" for start in starts}
    known = settled_spend.get_many(keys.values())
    unknown = [start for start, key in keys.items() if key not in known]
    for start, cost, calls, under_way in sql.rows(SPEND.format(visible=visible), [unknown, period.bucket]):
        known[keys[start]] = cost, calls
        if not under_way and start + period.bucket + LAST_COMMIT_AFTER < now:
            settled_spend.set(keys[start], (cost, calls))
    return plot(
        "Spend",
        rounded_dollars(sum(cost for cost, _ in known.values())),
        plural(sum(calls for _, calls in known.values()), "metered call"),
        starts,
        {start: float(known[key][0]) for start, key in keys.items() if known[key][1]},
        rounded_dollars,
    )


def rounded_dollars(amount: Decimal | float) -> str:
    return f"${amount:,.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"
