"""When a cron line ticks. Times go in and come out in UTC, where every moment has one name."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from waypost.runs.errors import Refused

# Searched in turn, so that a minutely schedule that was off for a year is not walked tick by tick.
LOOK_BACK = (timedelta(hours=1), timedelta(days=1), timedelta(days=32))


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

    for local in CronSim(line, moment.astimezone(ZoneInfo(zone))):
        # From inside a repeated hour, cronsim also gives the ticks of that hour's first pass.
        if (tick := local.astimezone(UTC)) > moment:
            yield (moment := tick)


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
