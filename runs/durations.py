from datetime import timedelta

Duration = timedelta | int | float

LONGEST = timedelta(days=36500)
UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def to_timedelta(value: Duration, option: str, *, allow_zero: bool = False) -> timedelta:
    if isinstance(value, bool) or not isinstance(value, timedelta | int | float):
        raise TypeError(f"{option} must be a timedelta or a number of seconds, not {value!r}.")
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not (0 <= seconds <= LONGEST.total_seconds()) or (seconds == 0 and not allow_zero):
        least = "zero or more" if allow_zero else "more than zero"
        raise ValueError(f"{option} must be {least} and at most 100 years, not {value!r}.")
    return timedelta(seconds=seconds)


def optional_timedelta(value: Duration | None, option: str, *, allow_zero: bool = False) -> timedelta | None:
    return None if value is None else to_timedelta(value, option, allow_zero=allow_zero)


def time_left(value: Duration | None, option: str) -> timedelta | None:
    """For a time that is worked out from a deadline, which may have passed."""
    is_past = isinstance(value, Duration) and value < value * 0  # type: ignore[operator]
    return optional_timedelta(0 if is_past else value, option, allow_zero=True)


def in_words(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    for unit, size in UNITS:
        if seconds >= 2 * size or seconds == size:
            count = round(seconds / size)
            return f"{count} {unit}{'' if count == 1 else 's'}"
    seconds = round(seconds, 1)
    return f"{seconds:g} second{'' if seconds == 1 else 's'}"
