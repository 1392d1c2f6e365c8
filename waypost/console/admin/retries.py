"""Retry policies, shown as the timetable that they make."""

from collections.abc import Iterator
from datetime import timedelta
from difflib import get_close_matches
from itertools import accumulate
from typing import Any

from waypost.console.admin.audited import PolicyAdmin
from waypost.display.text import plural
from waypost.runs.durations import in_words
from waypost.runs.models import RetryPolicy

TRIES_SHOWN = 12


def timetable(policy: RetryPolicy) -> list[tuple[int, timedelta, timedelta]]:
    """Each try's number, the delay before it, and the time since the first, before jitter."""
    delays = [timedelta(0), *(policy.delay_after(failures) for failures in range(1, policy.max_attempts))]
    return list(zip(range(1, policy.max_attempts + 1), delays, accumulate(delays), strict=True))


def in_a_sentence(policy: RetryPolicy) -> str:
    total = timetable(policy)[-1][2]
    span = f" over {in_words(total)}" if total else " with no pause" if policy.max_attempts > 1 else ""
    then = "a person" if policy.when_exhausted == RetryPolicy.Then.BLOCK else "the agent gets StepFailed"
    return f"{plural(policy.max_attempts, 'try', 'tries')}{span}, then {then}"


def _class_names(base: type) -> Iterator[str]:
    yield base.__name__
    below: list[type] = type.__subclasses__(base)
    for one in below:
        yield from _class_names(one)


class RetryPolicyAdmin(PolicyAdmin):
    purpose = "How often a failing step or tool is tried, and what happens after that."
    reach = "A change reaches runs in flight at their next failure. A delay that has begun keeps its time."
    aside_template = "waypost/admin/timetable.html"

    list_display = ("name", "timetable", "retries_on", "revision")
    fieldsets = (
        (None, {"fields": ("name",)}),
        ("Timetable", {"fields": ("max_attempts", "first_delay", "multiplier", "max_delay", "jitter")}),
        ("Errors and crashes", {"fields": ("retry_on", "when_exhausted", "max_crashes")}),
    )

    def timetable(self, policy: RetryPolicy) -> str:
        return in_a_sentence(policy)

    def retries_on(self, policy: RetryPolicy) -> str:
        return ", ".join(sorted(policy.error_names)) or "Every error"

    def warnings(self, row: RetryPolicy) -> list[str]:
        known = set(_class_names(BaseException)) if row.error_names else set()
        return [
            f"The console knows no exception class named {name}, so this policy may never retry it."
            + "".join(f" Did you mean {near}?" for near in get_close_matches(name, known, 1, 0.8))
            for name in sorted(row.error_names - known)
        ]

    def aside(self, row: RetryPolicy) -> dict[str, Any]:
        tries = timetable(row)
        shown = tries if len(tries) <= TRIES_SHOWN else [*tries[: TRIES_SHOWN - 2], None, tries[-1]]
        return {"sentence": in_a_sentence(row), "tries": shown}
