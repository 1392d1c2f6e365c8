"""A whole crash test: the reference, the control, then each window."""

import inspect
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import OperationalError
from django.db.models import Model

from waypost.display.text import in_words
from waypost.file_input import Files
from waypost.runs import codec
from waypost.runs.control import submission
from waypost.runs.database import clock
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.errors import Refused, describe, reword
from waypost.runs.masking import Mask
from waypost.runs.models import Run
from waypost.runs.state import broker, secrets
from waypost.testing import scratch
from waypost.testing.crash import judging, outcome, saved, windows
from waypost.testing.crash.comparison import Comparison
from waypost.testing.crash.launcher import launcher_for
from waypost.testing.crash.outcome import Outcome
from waypost.testing.crash.report import CrashReport, Row
from waypost.testing.crash.responder import Script
from waypost.testing.crash.trial import Setup, Trial, replay_later
from waypost.testing.crash.windows import Window

FOR_REAL = (
    "crashtest calls the tools of {agent} FOR REAL, once for every window, and grants every approval itself. "
    "Point them at test accounts."
)

Hook = Callable[..., Any]


@dataclass(kw_only=True)
class CrashTest:
    agent: AgentDefinition
    arguments: dict[str, Any]
    # Of the artifacts in the arguments.
    files: Files = field(default_factory=Files)
    policy: str | None = None
    tenant: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    reset: Hook | None = None
    read: Hook | None = None
    ignore: Collection[str] = ()
    sample: int | None = None
    seed: int = 0
    script: Script = field(default_factory=Script)
    seconds: float = 600
    # Files for the reference: one to write if the test passes, and one that an earlier release wrote.
    save: Path | None = None
    against: Path | None = None
    say: Callable[[str], None] = print
    # The secrets of all trials so far. Outcomes are compared as they are, and masked when told.
    _mask: Mask = field(default_factory=Mask, init=False)

    def __post_init__(self) -> None:
        if self.agent.is_closure or self.agent.function.__module__ == "__main__":
            raise Refused(f"Workers must be able to import {self.agent}. Define it at the top level of a module.")
        if self.sample is not None and self.sample < 1:
            raise Refused("A sample needs at least 1 window.")
        if not self.seconds > 0:
            raise Refused("The timeout must be more than 0 seconds.")
        if self.save:
            saved.require_writable(self.save)

    def run(self) -> CrashReport:
        try:
            return self._run()
        except Refused as refusal:
            reword(refusal, self._mask.text(str(refusal)))
            raise

    def _run(self) -> CrashReport:
        began, earlier = time.time(), self.against and saved.read(self.against, self.agent.name)
        with self._setup() as setup:
            self.say("Running it with no fault, for the reference.")
            reference = self._undisturbed(setup)
            setup.launcher.preload(reference.trace.libraries)
            rows = [self._masked(judging.judge_replay(replay_later(setup)))]
            self.say("Running it with no fault again, to learn what differs anyway.")
            comparison = Comparison(reference, self._undisturbed(setup), self.ignore, began)
            if earlier:
                rows.append(self._masked(judging.judge_release(comparison.changes_since(earlier, self._mask))))
            whole = len(rows)
            possible = windows.every(reference.calls)
            chosen = windows.sample(possible, reference.calls, self.sample or len(possible), self.seed)
            for number, window in enumerate(chosen, 1):
                rows.append(row := self._masked(judging.judge(*self._try(setup, window), comparison)))
                self.say(f"[{number}/{len(chosen)}] {row.call}: {in_words(row.fault)}: {in_words(row.verdict)}")
        report = CrashReport(
            agent=self.agent.name,
            windows=rows[whole:] + rows[:whole],
            possible=len(possible) + whole,
            seed=self.seed if len(chosen) < len(possible) else None,
            world_compared=self.read is not None,
            not_compared=self._mask.data(comparison.not_compared),
            seconds=round(time.time() - began, 1),
        )
        if self.save and report.ok:
            saved.write(self.save, {"agent": self.agent.name} | comparison.lasting(self._mask))
            self.say(f"The reference is saved as {self.save}.")
        return report

    def _masked(self, row: Row) -> Row:
        hide = self._mask.data
        return replace(row, call=hide(row.call), differences=hide(row.differences), notes=hide(row.notes))

    @contextmanager
    def _setup(self) -> Iterator[Setup]:
        rows, before = self._configuration(), (broker.muted, clock.offset)
        self.files.fetch(() if rows is None else submission.artifacts_in(self.arguments))
        broker.muted, clock.offset = True, timedelta(0)
        try:
            with (
                tempfile.TemporaryDirectory(prefix="waypost-crashtest-") as folder,
                scratch.empty_database(private=rows is None),
                launcher_for(self.agent) as launcher,
            ):
                database = scratch.Scratch(rows or (), self.files.store)  # While the launcher starts.
                options = {"policy": self.policy, "tenant": self.tenant, "labels": self.labels}
                yield Setup(
                    self.agent, self.arguments, options, self.script, self.seconds, database, launcher, Path(folder)
                )
        finally:
            broker.muted, clock.offset = before

    def _configuration(self) -> list[Model] | None:
        try:
            return scratch.configuration()
        except OperationalError:
            if not settings.DATABASE_IS_PRIVATE:
                raise
        self.say("Waypost's database is not running, so this test has the default policies and no approval rules.")
        return None

    def _undisturbed(self, setup: Setup) -> Outcome:
        _, found = self._try(setup, None)
        if trouble := "; ".join(filter(None, [*found.problems, found.trouble])):
            raise Refused(f"A crash test needs a run that succeeds with no fault, but {trouble}")
        return found

    def _try(self, setup: Setup, window: Window | None) -> tuple[Trial, Outcome]:
        setup.scratch.reset()
        if self.reset:
            self._call_hook("reset", self.reset)
        trial = Trial(setup, window)
        trial.play()
        for mask in secrets.masks(Run.objects.values_list("id", flat=True)).values():
            self._mask.add(mask.values)
        found = outcome.read(trial)
        if self.read:
            try:
                found.fields["world"] = codec.readable(codec.encode(self._call_hook("read", self.read)))
            except codec.Unstorable as error:
                raise Refused(f"What the read hook returned cannot be compared: {error}.") from None
        return trial, found

    def _call_hook(self, name: str, hook: Hook) -> Any:
        """It gets those of the agent's arguments that it has parameters for."""
        try:
            wanted = set(inspect.signature(hook).parameters)
        except ValueError:
            wanted = set()
        arguments = self.agent.parameters.with_defaults(self.arguments)
        try:
            return hook(**{name: value for name, value in arguments.items() if name in wanted})
        except Exception as error:
            raise Refused(f"The {name} hook raised {describe(error)}") from error
