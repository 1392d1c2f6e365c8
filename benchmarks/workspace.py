"""A step that changes one file of a large workspace, beside git doing the same."""

import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.sizes import Figures, Sizes, new_tag
from benchmarks.systems import System, wait_until

FILE_BYTES = 10_486
FILES_PER_FOLDER = 20
GIT = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0"]


def _file(top: Path, number: int) -> Path:
    folder = number // FILES_PER_FOLDER
    return top / f"package_{folder // 30}" / f"module_{folder}" / f"file_{number}.txt"


def _text(seed: str) -> str:
    return random.Random(seed).randbytes(FILE_BYTES // 2).hex()


def fill(top: Path, files: int) -> None:
    for number in range(files):
        _file(top, number).parent.mkdir(parents=True, exist_ok=True)
        _file(top, number).write_text(_text(str(number)))


def change(top: Path, files: int, number: int) -> None:
    _file(top, number * 7919 % files).write_text(_text(f"change {number}"))


def workspace(system: System, sizes: Sizes) -> Figures:
    """Turns of steps and of commits alternate. Each turn's first is left out of both."""
    import waypost

    marks, tag, count = system.site.marks, new_tag(), sizes.edits
    system.submit("edits", tag, files=sizes.files, count=count)
    figures = {"workspace_first": marks.take(tag, "filled") - marks.take(tag, "written")}
    wait_until(system.is_idle)
    run, before = system.ask("SELECT id::text FROM waypost_run WHERE agent = 'edits'"), system.stored_bytes()
    ours, gits = [], []
    with tempfile.TemporaryDirectory() as name:
        fill(top := Path(name), sizes.files)
        subprocess.run([*GIT, "init", "--quiet"], cwd=top, check=True)
        time.sleep(1)  # Git reads again every file that is as new as its index.
        _commit(top)
        for turn in range(3):
            waypost.signal(run, "edit")
            ours.append(marks.take(tag, f"end-{turn}") - marks.take(tag, f"start-{turn}"))
            wait_until(system.is_idle)
            for number in range(count + 1):
                if number == 1:
                    started = time.monotonic()
                change(top, sizes.files, turn * (count + 1) + number)
                _commit(top)
            gits.append(time.monotonic() - started)
    stored = system.stored_bytes() - before
    shutil.rmtree(system.site.home.path / "workspaces")
    started = time.monotonic()
    waypost.signal(run, "edit")
    return figures | {
        "workspace_restore": marks.take(tag, "start-3") - started,
        "workspace_step": 1000 * sorted(ours)[1] / count,
        "workspace_git": 1000 * sorted(gits)[1] / count,
        "workspace_storage": stored / 1024 / (3 * (count + 1)),
    }


def _commit(top: Path) -> None:
    subprocess.run([*GIT, "add", "-A"], cwd=top, check=True)
    subprocess.run([*GIT, "commit", "--quiet", "--message=Change"], cwd=top, check=True)
