"""`each`: one branch per item, none of which holds up the others."""

import contextvars
import threading
from collections.abc import Callable, Iterable
from typing import Any

from django.db import connection

from waypost.runs import context
from waypost.runs.declarations.definitions import definition_of
from waypost.runs.engine import branching, coroutines
from waypost.runs.engine.branching import Branch
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.watch import IN_WAYPOST
from waypost.runs.errors import Skip


def each(
    scope: Scope,
    items: Iterable[Any],
    function: Callable[[Any], Any],
    key: branching.Key,
    concurrency: int,
    errors: str,
) -> list[Any]:
    branches = branching.plan(items, function, key, concurrency, errors)
    scopes = scope.nest(scope.next_key(scope_name("each", function)), [branch.label for branch in branches])
    # Other threads could not see the transaction that an in-process test may run in.
    if concurrency == 1 or len(branches) < 2 or scope.session.dry_run or connection.in_atomic_block:
        for branch, inner in zip(branches, scopes, strict=True):
            run(branch, inner) if concurrency == 1 else context.apart(run, branch, inner)
    else:
        _run_side_by_side(scope, branches, scopes, concurrency)
    scope.session.check()
    if any(branch.waiting for branch in branches):
        scope.suspend()
    return branching.results(branches, errors)


def scope_name(construct: str, function: object) -> str:
    """A plain function's name stays out of keys, so that it can be renamed under open runs."""
    definition = definition_of(function)
    return f"{construct}:{definition.name}" if definition else construct


def run(branch: Branch, scope: Scope) -> None:
    branch.attempt(lambda: scope.run(lambda: _recording_skips(scope, branch.work)))


def _recording_skips(scope: Scope, work: Callable[[], Any]) -> Any:
    try:
        return branching.finished(work(), coroutines.run)
    except Skip as skip:
        step = LiveStep(scope, "skip", "skip")
        if not step.finished:
            step.go_live()
            step.fail(Skip(skip.reason))
        return step.outcome()


def _run_side_by_side(scope: Scope, branches: list[Branch], scopes: list[Scope], concurrency: int) -> None:
    session, free = scope.session, threading.Semaphore(concurrency)
    threads: list[threading.Thread] = []

    def in_thread(branch: Branch, inner: Scope, caught_up: threading.Event) -> None:
        try:
            with session.host.thread(session.run):
                session.back_in_agent_code()
                context.apart(run, branch, inner)
        except BaseException as error:
            branch.error = error
        finally:
            connection.close()
            caught_up.set()
            free.release()

    session.host.release_connection()
    session.host.report(IN_WAYPOST)
    for branch, inner in zip(branches, scopes, strict=True):
        free.acquire()
        if session.interrupt:
            break
        inner.caught_up = threading.Event()
        arguments = (in_thread, branch, inner, inner.caught_up)
        threads = [thread for thread in threads if thread.is_alive()]
        threads.append(threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True))
        threads[-1].start()
        # Replay stays in order, so a change that an earlier branch finds stops later ones from acting.
        inner.caught_up.wait()
    for thread in threads:
        thread.join()
    session.back_in_agent_code()
