import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from waypost._inside import agent_definition
from waypost.runs.control import submission
from waypost.runs.durations import Duration, to_timedelta
from waypost.runs.labels import checked as checked_labels
from waypost.testing.crash.report import CrashReport, CrashtestFailed
from waypost.testing.crash.responder import NO_ANSWER, Script
from waypost.testing.crash.session import FOR_REAL, CrashTest


def crashtest(
    agent: Callable[..., Any] | str,
    input: Mapping[str, Any] | None = None,
    *,
    reset: Callable[..., Any] | None = None,
    read: Callable[..., Any] | None = None,
    ignore: Collection[str] = (),
    sample: int | None = None,
    seed: int = 0,
    signals: Mapping[str, Any] | None = None,
    answer: Any = NO_ANSWER,
    completions: Mapping[str, Any] | None = None,
    policy: str | None = None,
    tenant: str | None = None,
    labels: Mapping[str, str] | None = None,
    timeout: Duration = 600,
    save: str | Path | None = None,
    against: str | Path | None = None,
) -> CrashReport:
    """Runs the agent once for each fault, with its tools called for real. Raises CrashtestFailed on a difference."""
    __tracebackhide__ = True
    definition = agent_definition(agent)
    test = CrashTest(
        agent=definition,
        arguments=submission.checked_input(definition, input),
        policy=policy,
        tenant=tenant or "",
        labels=checked_labels(labels),
        reset=reset,
        read=read,
        ignore=[ignore] if isinstance(ignore, str) else ignore,
        sample=sample,
        seed=seed,
        script=Script(signals or {}, answer, completions or {}),
        seconds=to_timedelta(timeout, "timeout").total_seconds(),
        save=None if save is None else Path(save),
        against=None if against is None else Path(against),
        say=lambda line: print(line, file=sys.stderr),
    )
    test.say(FOR_REAL.format(agent=definition.name))
    report = test.run()
    if not report.ok:
        raise CrashtestFailed(report)
    print(report)
    return report
