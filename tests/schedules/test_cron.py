from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waypost.schedules import cron


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def ticks(line, after, count):
    return [f"{tick:%d %H:%M}" for tick in islice(cron.ticks_after(line, "Europe/Berlin", utc(after)), count)]


# In Berlin, 02:00 becomes 03:00 on 31 March 2030, and 03:00 becomes 02:00 on 27 October. Both happen at 01:00 UTC.


def test_a_time_of_day_follows_the_local_clock():
    assert ticks("0 7 * * *", "2030-03-30 00:00", 2) == ["30 06:00", "31 05:00"]


def test_times_that_the_clocks_jump_over_tick_once_at_the_jump():
    assert ticks("0,30 2,3 * * *", "2030-03-31 00:00", 3) == ["31 01:00", "31 01:30", "01 00:00"]


@pytest.mark.parametrize("after", ["2030-10-27 00:30", "2030-10-27 01:15"])
def test_a_time_that_comes_twice_ticks_only_the_first_time(after):
    assert ticks("30 2 * * *", "2030-10-27 00:00", 1) == ["27 00:30"]
    assert ticks("30 2 * * *", after, 1) == ["28 01:30"]


@pytest.mark.parametrize("day", ["2030-03-31", "2030-10-27"])
def test_an_hourly_line_keeps_its_rhythm_through_both_changes(day):
    assert ticks("30 * * * *", f"{day} 00:00", 3) == [f"{day[-2:]} 0{hour}:30" for hour in range(3)]


@settings(max_examples=60)
@given(
    line=st.sampled_from(["*/20 * * * *", "30 2 * * *", "0,30 1-3 * * *", "0 9 * * mon", "0 0 L * *", "5 */6 * * *"]),
    zone=st.sampled_from(["UTC", "Europe/Berlin", "Australia/Sydney", "America/Santiago"]),
    start=st.sampled_from(["2030-03-30 20:00", "2030-04-06 10:00", "2030-10-26 20:00"]),
    minutes=st.integers(0, 600) | st.integers(0, 60_000),
)
def test_the_latest_tick_is_the_one_that_walking_them_all_would_find(line, zone, start, minutes):
    walk = cron.ticks_after(line, zone, utc(start))
    first = last = next(walk)
    now = first + timedelta(minutes=minutes)
    while (following := next(walk)) <= now:
        last = following
    assert cron.latest_tick(line, zone, first, now) == last
    assert next(cron.ticks_after(line, zone, now)) == following


@pytest.mark.parametrize("start", ["2030-04-05 12:00", "2030-10-04 12:00"])
@pytest.mark.parametrize(
    ("line", "minutes", "hours"),
    [("5 */6 * * *", [5], [0, 6, 12, 18]), ("45 * * * *", [45], range(24)), ("*/20 1,2 * * *", [0, 20, 40], [1, 2])],
)
def test_no_tick_is_lost_where_the_clocks_move_by_half_an_hour(start, line, minutes, hours):
    zone = ZoneInfo("Australia/Lord_Howe")
    moments = [utc(start) + timedelta(minutes=passed) for passed in range(0, 3 * 24 * 60, 5)]
    due = [one for one in moments if (local := one.astimezone(zone)).minute in minutes and local.hour in hours]

    assert list(islice(cron.ticks_after(line, zone.key, moments[0] - timedelta(seconds=1)), len(due))) == due
    for moment in (one for one in moments if one < due[-1]):
        assert next(cron.ticks_after(line, zone.key, moment)) == next(one for one in due if one > moment)


def test_a_line_whose_times_are_all_jumped_over_has_no_tick():
    assert ticks("* 2 * 3 0L", "2030-01-01 00:00", 1) == []
