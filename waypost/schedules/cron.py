"""When a cron line ticks. Times go in and come out in UTC, where every moment has one name."""

from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from waypost.runs.errors import Refused

# Searched in turn, so that a minutely schedule that was off for a year is not walked tick by tick.
LOOK_BACK = (timedelta(hours=1), timedelta(days=1), timedelta(days=32))
# How far to look for a time that the clocks do not jump over.
YEARS_AHEAD = 50


def check_zone(zone: str) -> None:
    # "localtime" is whatever each worker's machine says.
    if zone == "localtime" or zone not in available_timezones():
        raise Refused(f"There is no time zone {zone!r}. Name one as in UTC, Europe/Berlin or America/New_York.")


def check_line(line: str, now: datetime) -> None:
    from cronsim import CronSimError

    if len(line.split()) != 5:
        raise Refused("A cron line has five fields: minute, hour, day of the month, month and day of the week.")
    try:
        first = next(ticks_after(line, "UTC", now), None)
    except (CronSimError, ValueError, TypeError) as error:
        raise Refused(f"This cron line cannot be read ({error}).") from None
    if first is None:
        raise Refused("This cron line names a day that never comes.")


def in_words(line: str) -> str:
    from cronsim import CronSim

    return CronSim(line, datetime.now(UTC)).explain()


def ticks_after(line: str, zone: str, moment: datetime) -> Iterator[datetime]:
    from cronsim import CronSim

    start, is_fixed = moment.astimezone(ZoneInfo(zone)), not any(one.startswith("*") for one in line.split()[:2])
    for local in CronSim(line, start) if is_fixed else _whenever_shown(line, start):
        # From inside a repeated hour, both also give ticks that have passed.
        if (tick := local.astimezone(UTC)) > moment:
            yield (moment := tick)


def _whenever_shown(line: str, start: datetime) -> Iterator[datetime]:
    """Each moment at which the zone's clocks show a time of the line. cronsim takes them to move by whole hours."""
    from cronsim import CronSim

    def passes(shown: datetime) -> list[datetime]:
        return [shown.replace(tzinfo=start.tzinfo, fold=fold).astimezone(UTC) for fold in (0, 1)]

    first, second = passes(start)
    again: deque[datetime] = deque()
    for shown in CronSim(line, start.replace(tzinfo=None) - (second - first)):
        first, second = passes(shown)
        if first > second:  # The clocks jump over it.
            if shown.year > start.year + YEARS_AHEAD:
                break
            continue
        while again and again[0] < first:
            yield again.popleft()
        yield first
        if second > first:
            again.append(second)
    yield from again


def latest_tick(line: str, zone: str, first: datetime, now: datetime) -> datetime:
    """The last one from `first`, which is a tick, up to now."""
    for since in (*(now - span for span in LOOK_BACK if now - span > first), first):
        last = None
        for tick in ticks_after(line, zone, since):
            if tick > now:
                break
            last = tick
        if last:
            return last
    return first
