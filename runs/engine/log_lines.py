"""What a long call logs goes to its run's stream, for its page in the console. A short call's lines cost no write."""

import logging
import re
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from django.conf import settings
from wrapt import wrap_function_wrapper

from waypost.runs import blame, conf, context, limits
from waypost.runs.declarations import registry
from waypost.runs.masking import diagnostic
from waypost.runs.text import clean

KIND = "log"
IN_MEMO = "log lines"
LONG_SECONDS = 1.0
# What an entry takes besides its text.
OVERHEAD_BYTES = 200
# A program's colours. They go before masking, since `grep --color` may put one inside a secret.
COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


class LogLines:
    """Of one attempt. When they come faster than they may be written, the oldest of those that wait are left out."""

    def __init__(self, place: context.InCall) -> None:
        self._place = place
        self._waiting = deque[tuple[int, float, str, str]](maxlen=limits.LOG_LINES_WAITING)
        self._added = self._taken = self._bytes = 0
        self._adding, self._writing = threading.Lock(), threading.Lock()

    def add(self, record: logging.LogRecord) -> None:
        # With room to spare, so that a secret at the cut is still whole when it is masked.
        text = COLOUR.sub("", logging.Formatter().format(record))[: 4 * limits.LOG_LINE_CHARACTERS]
        with self._adding:
            self._added += 1
            self._waiting.append((self._added, record.created, record.levelname.lower(), text))

    def write(self, *, is_last: bool = False) -> None:
        place = self._place
        if (age := place.stream.age) < LONG_SECONDS:
            return
        with self._writing:
            has_room = self._bytes < limits.LOG_BYTES_AT_ONCE + age * limits.LOG_BYTES_PER_SECOND
            if self._waiting and (is_last or (has_room and not place.ended)):
                # The pass learns of a lost lease by its next write. A tool's result must not be dropped before that.
                with suppress(context.Interrupt):
                    place.stream.append_aside([(KIND, line) for line in self._take()])

    def _take(self) -> list[dict[str, Any]]:
        assert self._place.session is not None
        mask = self._place.session.secrets
        with self._adding:
            waiting, self._waiting = self._waiting, deque(maxlen=limits.LOG_LINES_WAITING)
        lines: list[dict[str, Any]] = []
        for number, at, level, text in waiting:
            shown = clean(diagnostic(mask.text(text)), limits.LOG_LINE_CHARACTERS)
            lines.append({"at": at, "level": level, "text": shown, "left_out": number - self._taken - 1})
            self._taken, self._bytes = number, self._bytes + OVERHEAD_BYTES + len(shown.encode())
        return lines


def install() -> None:
    """Not as a handler, which a logger that does not propagate would miss, and which would silence the last resort."""
    wrap_function_wrapper(logging.Logger, "callHandlers", _after_handlers)
    wrap_function_wrapper(logging.Logger, "isEnabledFor", _is_enabled)
    if conf.is_standalone() or not settings.LOGGING:
        for package in {agent.function.__module__.partition(".")[0] for agent in registry.agents()}:
            logger = logging.getLogger(package)
            logger.setLevel(logger.level or logging.INFO)


def _call() -> context.InCall | None:
    return place if isinstance(place := context.place(), context.InCall) and place.stream else None


def _is_only_for_page(logger: logging.Logger, level: int) -> bool:
    """Whether nothing but the root's level would drop the line. That is meant for the process's log, not the page."""
    if level < logging.INFO or level <= logger.manager.disable or not _call():
        return False
    while logger.parent and not logger.level:
        logger = logger.parent
    return logger.parent is None and level < logger.level


def _is_enabled(wrapped: Callable[..., bool], logger: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    return wrapped(*args, **kwargs) or (not logger.disabled and _is_only_for_page(logger, *args, **kwargs))


def _after_handlers(wrapped: Callable[..., None], logger: Any, args: tuple[Any, ...], _: Mapping[str, Any]) -> None:
    [record] = args
    if not _is_only_for_page(logger, record.levelno):
        wrapped(record)
    if place := _call():
        with suppress(Exception):  # Such as arguments that do not fit their message, which a handler reports.
            keep(place, record)


def keep(place: context.InCall, record: logging.LogRecord) -> None:
    """A library's lesser lines are left out, since they quote requests and queries."""
    assert place.session is not None
    is_own = blame.is_users(record.pathname, place.session.agent.function)
    if record.levelno >= (logging.INFO if is_own else logging.WARNING):
        (place.memo.get(IN_MEMO) or place.memo.setdefault(IN_MEMO, LogLines(place))).add(record)
