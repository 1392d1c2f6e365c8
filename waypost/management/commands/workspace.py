from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from waypost import reports
from waypost.display.diffs import UNREADABLE, Diff
from waypost.management.base import WaypostCommand
from waypost.runs.control import lookup
from waypost.runs.errors import Refused
from waypost.runs.models import Run, Step
from waypost.runs.state import chains
from waypost.runs.workspace import history
from waypost.runs.workspace.folder import export
from waypost.runs.workspace.trees import EMPTY, Change


class Command(WaypostCommand):
    help = "Show how a run has changed its files since the first step that made any, or copy them into a folder."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("run", metavar="RUN", help="its id, or the start of it")
        parser.add_argument("--step", metavar="KEY", help="what that step changed, or what that tool is given")
        parser.add_argument("--all", action="store_true", help="show every file, and not only the changes")
        parser.add_argument("--to", metavar="FOLDER", help="copy the files there, secrets and all; it must be empty")

    def handle(self, **options: Any) -> None:
        run = lookup.run(options["run"])
        run = chains.current(run) if options["step"] is None else run
        step = None if options["step"] is None else lookup.step(run, options["step"])
        change = _of_step(step) if step else _of_run(run)
        is_given = step is not None and history.given(step.marks) is not None
        try:
            if options["to"] is not None:
                count = _copy(change.after, Path(options["to"]).expanduser().resolve())
                return self.emit({"paths": count}, lambda: [f"Copied {count:,} paths to {options['to']}."])
            diff = Diff(run.id, Change(EMPTY, change.after) if options["all"] else change, is_given=is_given)
            files = [reports.file_report(file) for file in diff.files()]
        except UNREADABLE as error:
            raise Refused(str(error)) from None
        self.emit(files, lambda: _lines(files))


def _of_run(run: Run) -> Change:
    if not history.first(run.id):
        raise Refused(f"Run {run.id} has no files: no step of its own with workspace=True has left any.")
    return history.since_first(run.id, history.latest(run.id))[1]


def _of_step(step: Step) -> Change:
    if change := history.shown_for(step):
        return change
    raise Refused("That step has changed no file, and was given none to send.")


def _copy(tree: str, folder: Path) -> int:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise Refused(f"{folder} is not empty. Name a new folder.")
        return export(tree, folder)
    except OSError as error:
        raise Refused(f"The files cannot be copied to {folder}: {error.strerror or error}.") from None


def _lines(files: list[reports.Report]) -> Iterator[str]:
    if not files:
        yield "No file differs."
    for file in files:
        yield " ".join([f"=== {file['path']} ({file['change']})", *file["notes"]])
        yield from (line.expandtabs(4) for line in file["patch"])
