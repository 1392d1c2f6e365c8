"""What follows when a write is seen, by where it is made. Importable before Django is set up."""

import logging
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NoReturn

from waypost.runs import blame, context

# A write counts for nothing if one of these modules is making it: imports, logs, traces, error reports, metrics,
# caches and temporary files. Their instrumentation is left out, since it also surrounds the user's own requests.
HARMLESS = (
    "importlib.",
    "logging.",
    "loguru._handler.",
    "opentelemetry.sdk.",
    "opentelemetry.exporter.",
    "sentry_sdk.transport.",
    "sentry_sdk.client.",
    "ddtrace.internal.writer.",
    "newrelic.core.",
    "elasticapm.transport.",
    "langsmith.client.",
    "bugsnag.delivery.",
    "honeybadger.connection.",
    "rollbar.",
    "django.core.cache.backends.db.",
    "django.core.cache.backends.filebased.",
    "diskcache.core.",
    "tiktoken.load.",
    "prometheus_client.exposition.",
    "prometheus_client.mmap_dict.",
    "tempfile.",
    # These start a program to learn about the machine.
    "platform.",
    "uuid.",
    "ctypes.util.",
    # A debugger saves its history.
    "pdb.",
)

# In the memo of a call, and then in the context of its checkpoint: it asked a model through a client of its own.
ASKED_MODEL = "asked_model"

logger = logging.getLogger(__name__)


class Stopped(BaseException):
    """Ends a step's attempt before it has written anything. It is no `Interrupt`, since the step deals with it."""


class Kind(Enum):
    HTTP = "http"
    # A POST that only asks a model. It is billed again at every replay, but changes nothing.
    MODEL = "model"
    # Mail, a database or a task queue.
    OUTSIDE = "outside"
    # A file or a program, which a step may well use.
    LOCAL = "local"


@dataclass(frozen=True)
class Write:
    kind: Kind
    # Such as "sends mail". Never a path or a query, which may hold a secret.
    what: str
    # As " at FILE, line N,".
    line: str


def is_watched() -> bool:
    place = context.place()
    return place is not None and place.on_write is not None and not context.is_unchecked()


def notice(kind: Kind, what: str) -> Write | None:
    """None if this write is nobody's concern."""
    place = context.place()
    if kind is Kind.MODEL and isinstance(place, context.InCall):
        place.memo[ASKED_MODEL] = True
    if not is_watched() or (isinstance(place, context.InCall) and kind in (Kind.LOCAL, Kind.MODEL)):
        return None
    # Looking at frames raises audit events of its own.
    with context.unchecked():
        return None if _is_harmless() else Write(kind, what, blame.called_at(context.session().agent.function))


def let_out(write: Write | None) -> Callable[[], None]:
    """Returns if it may go out, with a function to call if it then proves to have done nothing."""
    place = context.place()
    if write is None or place is None or place.on_write is None:
        return lambda: None
    with context.unchecked():
        return place.on_write(write) or (lambda: None)


def see(kind: Kind, what: str) -> Callable[[], None]:
    return let_out(notice(kind, what))


def refuse_in_agent_code(write: Write) -> NoReturn:
    fix = {
        Kind.HTTP: "Move it into a @tool, or into a @step(read_only=True) if it only reads",
        Kind.MODEL: "Use generate, or move it into a @step",
        Kind.LOCAL: "Move it into a @step or a @tool",
    }
    refuse(
        f"The agent's own code{write.line} {write.what}, and would do so again at every replay. "
        f"{fix.get(write.kind, 'Move it into a @tool')}"
    )


def forbidden(problem: str, *, reads_over_http: bool = False) -> Callable[[Write], None]:
    """For an `InCall` that may not write. `problem` says why, and what to do."""

    def on_write(write: Write) -> None:
        if not (reads_over_http and write.kind is Kind.HTTP):
            place = context.place()
            assert isinstance(place, context.InCall)
            refuse(f"The code of {place.label}{write.line} {write.what}, but {problem}")

    return on_write


def refuse(problem: str) -> NoReturn:
    session = context.session()
    if context.is_in_other_thread() and not session.dry_run:
        log_stopped_thread(problem)
    session.refuse(problem)
    raise AssertionError("A refusal ends the pass.")


def log_stopped_thread(problem: str) -> None:
    """A thread may outlive its pass, and the run then shows nothing of this."""
    run = context.session().run
    logger.warning("A thread of run %s was stopped. %s.", run.short_id, problem, extra=context.logged(run))


def _is_harmless() -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = f"{frame.f_globals.get('__name__')}."
        if module.startswith("waypost.runs.engine."):
            break
        # The garbage collector runs a finalizer in the midst of any code, even another run's.
        if module.startswith((*HARMLESS, "weakref.")) or frame.f_code.co_name == "__del__":
            return True
    return False
