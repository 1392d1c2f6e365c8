"""Lends the run's files to one attempt at a time. Replay never comes here, so only a live call restores them."""

import logging
import os
import threading
from collections import deque
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from waypost.runs import codec, masking
from waypost.runs.context import PROGRAMS, InCall, logged, unchecked
from waypost.runs.database import clock
from waypost.runs.declarations import exclusions, options
from waypost.runs.declarations.definitions import StepDefinition, definition_of
from waypost.runs.declarations.parameters import Arguments, copied
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import with_callers
from waypost.runs.engine.session import Session
from waypost.runs.engine.watch import IN_WAYPOST
from waypost.runs.errors import StorageError, UsageError, describe
from waypost.runs.models import Reason
from waypost.runs.models.step import WROTE
from waypost.runs.state.streaming import BlobDamaged
from waypost.runs.text import sentence
from waypost.runs.workspace import cache, history, trees
from waypost.runs.workspace.disk import Unstorable
from waypost.runs.workspace.folder import Folder
from waypost.runs.workspace.trees import Change

# In a mark of a step whose outside write is recorded before its checkpoint, before the change that it made.
LEFT = "left "
# The mark of such a step that never returned, once an operator has agreed to go on.
WITHOUT_FILES = "without its files"
LOOK_UP_SECONDS = 0.1
MOST_SAVES = 5
TRY_STORAGE_AFTER = timedelta(seconds=30)
NO_FILES = nullcontext()

logger = logging.getLogger(__name__)


class _Workspace:
    """For one pass. The folder belongs to the first in line."""

    def __init__(self) -> None:
        self.folder: Folder | None = None
        self.line: deque[Turn] = deque()
        self.moved = threading.Condition()
        self.is_closed = False


def turn(
    step: LiveStep, definition: StepDefinition, *, in_doubt: bool = False
) -> AbstractContextManager["Turn | None"]:
    """Around an attempt and its commit, outside its timeout. A call that has its turn gets the same again."""
    return (step.turn or Turn(step, definition, in_doubt)) if definition.workspace else NO_FILES


def turn_of_fallback(step: LiveStep, definition: StepDefinition) -> AbstractContextManager["Turn | None"]:
    """A plain function finds what the failed attempt found. A step or tool takes its own turn, if it wants one."""
    if step.turn:
        step.turn.end()
    return NO_FILES if definition_of(definition.fallback) else turn(step, definition)


def arguments_for(step: LiveStep, definition: StepDefinition, arguments: Arguments) -> Arguments:
    """For the function. A path in the folder of an earlier call becomes that path in its own."""
    if step.turn:
        with suppress(codec.Unstorable, codec.Mismatch):
            own = _start_of_json(step.turn.path)
            if (moved := cache.ANY_PATH.sub(lambda _: own, data := codec.encode(arguments))) != data:
                return definition.parameters.restore(moved)
    return copied(arguments)


def _start_of_json(path: Path) -> bytes:
    return codec.dump(str(path))[:-1]


class Turn:
    path: Path

    def __init__(self, step: LiveStep, definition: StepDefinition, in_doubt: bool) -> None:
        self._step, self._session = step, step.session
        self._workspace: _Workspace = step.session.memo.setdefault("workspace", _Workspace())
        self._may_be_cancelled = not in_doubt and not (step.saved and WROTE in step.saved.marks)
        # A tool that writes outside gets a copy of its own, with nothing in it that a reviewer could not see.
        self._given = given(step) if definition.sends_files else None
        self._folder: Folder | None = None
        self._is_saved = False
        # Whether it has started a program, a thread or a task, any of which may outlive it.
        self._has_started_work = options.is_async(definition.function)
        self._memo: dict[str, Any] = {}
        self.has_written = False

    def note_work_started(self, place: InCall) -> None:
        self._has_started_work, self._memo = True, place.memo

    def __enter__(self) -> Self:
        if self._step.turn is None:
            self._step.turn = self
            try:
                self._wait_in_line()
                self._restore()
            except BaseException:
                self.end()
                raise
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        try:
            if self._given is not None and self._step.turn is self and self._step.finished and not raised:
                self._report_dropped_changes()
        finally:
            self.end()

    def _wait_in_line(self) -> None:
        step, host, workspace = self._step, self._session.host, self._workspace
        with workspace.moved:
            workspace.line.append(self)
            if workspace.line[0] is self:
                return
        host.release_connection()
        host.report(IN_WAYPOST)
        with workspace.moved:
            while workspace.line[0] is not self and not (step.is_cancelled and self._may_be_cancelled):
                workspace.moved.wait(LOOK_UP_SECONDS)
        if step.is_cancelled and self._may_be_cancelled:
            step.scope.suspend()
        self._session.give_way_if_due()
        self._session.back_in_agent_code()

    def _restore(self) -> None:
        step, read = self._step, self._session.journal.read
        tree = read(lambda: history.latest(self._session.run.id)) if self._given is None else self._given
        try:
            try:
                read(lambda: self._take_folder().restore(tree))
            except StorageError:
                raise
            except (OSError, RecursionError, Unstorable, BlobDamaged):
                # What an earlier call left may be beyond repair.
                self._discard()
                read(lambda: self._take_folder().restore(tree))
        except BlobDamaged as error:
            self._discard()
            advice = "An operator can restore them from a backup and resume, or `fork` the run from an earlier step."
            step.wait(Reason.CHECKPOINT_CORRUPT, f"The workspace for {step} is damaged. {error} {advice}")
        except StorageError as error:
            detail = f"The workspace for {step} cannot be restored. {sentence(str(error))} It is tried again by itself."
            step.wait(Reason.RETRY, detail, due_at=read(clock.now) + TRY_STORAGE_AFTER)
        except OSError as error:
            self._discard()
            step.wait(
                Reason.ERROR,
                f"The workspace for {step} could not be put on this worker's disk ({describe(error)}). "
                "An operator can make room, or set WAYPOST_WORKSPACE_DIR, and resume.",
            )

    def _take_folder(self) -> Folder:
        if self._folder is None:
            run_id = self._session.run.id
            if self._given is None:
                self._folder = self._workspace.folder = self._workspace.folder or cache.take(run_id)
            else:
                self._folder = cache.new(run_id)
            self._folder.is_left_out = exclusions.matcher(self._session.agent.workspace_exclude)
            self.path = self._folder.path
        return self._folder

    def save(self, output: bytes | None) -> None:
        """After the function has returned. The change counts only if the step then commits a result."""
        if output and b'{"$path":' + _start_of_json(self.path) in output:
            raise UsageError(
                "it returns a Path in the workspace, which lies elsewhere in the next call. "
                "Return path.relative_to(workspace())"
            )
        if self._given is None:
            assert self._folder is not None
            before = self._folder.tree
            try:
                after = self._session.journal.read(self._store)
            except Unstorable as error:
                raise UsageError(f"the workspace cannot be stored as it left it: {error}") from None
            self._step.change = Change(before, after) if after != before else None

    def _store(self) -> str:
        folder, session = self._folder, self._session
        assert folder is not None
        # The console may not have this worker's environment, and shows the files.
        values = masking.secrets_of_environment() - session.secrets.values
        unseen = {value: [os.fsencode(form) for form in masking.forms_of(value)] for value in values}

        def note_secrets(data: bytes) -> None:
            if found := {value for value, forms in unseen.items() if any(form in data for form in forms)}:
                session.add_secrets(found)
                for value in found:
                    del unseen[value]

        programs = self._memo.get(PROGRAMS)
        is_in_use = self._has_started_work and (bool(programs and programs.at_work()) or folder.has_program_inside())
        tree = folder.save(session.run.id, note_secrets)
        # Beside a program at work, such as `git gc`, only two looks that agree show the files as they ever were.
        for _ in range(MOST_SAVES * is_in_use):
            if tree == (tree := folder.save(session.run.id, note_secrets)):
                break
        self._is_saved = not is_in_use
        return tree

    def _report_dropped_changes(self) -> None:
        step, paths = self._step, []
        with suppress(OSError, Unstorable):
            changed = step.journal.read(self._take_folder().changed_paths)
            paths = [trees.readable(path) for path in changed if not trees.is_gits(path)]
        if paths:
            step.journal.transaction(lambda: step.log("workspace.dropped", count=len(paths), paths=paths[:10]))
            logger.warning(
                "%s changed files in the workspace, which were dropped because it writes outside. "
                "A @step(workspace=True) keeps its changes.",
                step,
                extra=logged(self._session.run),
            )

    def end(self) -> None:
        if self._step.turn is not self:
            return
        self._step.turn, workspace = None, self._workspace
        # No restore would take away what it has half made among the paths that are left out.
        leaves_traces = self._has_started_work or (self.has_written and self._session.agent.workspace_exclude)
        try:
            if self._given is not None or (leaves_traces and not self._is_saved):
                self._discard()
        finally:
            with workspace.moved:
                workspace.line.remove(self)
                workspace.moved.notify_all()
                if workspace.is_closed and not workspace.line and (folder := workspace.folder):
                    workspace.folder = None
                    with unchecked():
                        cache.discard(folder)

    def _discard(self) -> None:
        """Whatever still writes to it can then reach no later call, by its path or through what it has open."""
        if folder := self._folder:
            self._folder = None
            if folder is self._workspace.folder:
                self._workspace.folder = None
            before = self._session.host.report(IN_WAYPOST)
            with unchecked():
                cache.discard(folder)
            self._session.host.report(before)


def close(session: Session, *, has_ended: bool) -> None:
    """At the end of a pass."""
    workspace: _Workspace | None = session.memo.get("workspace")
    if workspace is None:
        return
    session.host.report(IN_WAYPOST)
    with workspace.moved:
        workspace.is_closed, folder = True, None
        if not workspace.line:
            folder, workspace.folder = workspace.folder, None
    with unchecked(), suppress(OSError):
        if folder:
            (cache.put_away if session.host.caches_workspaces and not has_ended else cache.discard)(folder)
        cache.trim(session.run.id if has_ended else None)


def given(step: LiveStep) -> str:
    """The files of a call that writes outside: those that `fix` chose for it, or for the call that it stands in for."""
    saved = (step.session.saved.get(key) for key in with_callers(step.key))
    fixed = next((tree for one in saved if one and (tree := history.given(one.marks)) is not None), None)
    return step.journal.read(lambda: history.latest(step.session.run.id)) if fixed is None else fixed


def fix(step: LiveStep) -> None:
    """Before anybody is asked, so that the approval and every attempt are about the same files."""
    if step.saved is None or history.given(step.saved.marks) is None:
        mark = history.GIVEN + given(step)

        def open_marked() -> None:
            step.open()
            step.mark(mark)

        step.journal.transaction(open_marked)


def hold_change(step: LiveStep) -> None:
    """In the transaction that records a step's outside write, after which the step never runs again."""
    if step.turn:
        step.mark(LEFT + " ".join(step.change or ()))


def recall_change(step: LiveStep, definition: StepDefinition) -> None:
    """For a step whose write has happened. If it never returned, later calls would miss its files."""
    marks = step.remember().marks
    held = next((mark.removeprefix(LEFT) for mark in marks if mark.startswith(LEFT)), None)
    if held:
        step.change = Change(*held.split(" "))
    elif held is None and definition.workspace and WITHOUT_FILES not in marks:
        step.wait(
            Reason.VERIFICATION,
            f"{step} took effect, but did not return, so its changes to the workspace are lost. An operator can "
            "`fork` the run to have the step run and write again, or go on without them: `resume --accept`.",
            changes=[(step.key, WITHOUT_FILES)],
        )
