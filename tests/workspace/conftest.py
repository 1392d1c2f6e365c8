import os
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest

from waypost import agent, step, workspace
from waypost.runs.engine.watch import Host


def listing(top):
    """All that a workspace promises to keep, read without any of its code."""
    found = {}
    for folder, folders, files in os.walk(os.fsencode(top)):
        for path in (os.path.join(folder, name) for name in folders + files):
            status = os.lstat(path)
            content = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
            if stat.S_ISREG(status.st_mode):
                content = Path(os.fsdecode(path)).read_bytes(), status.st_mtime_ns
            found[os.path.relpath(path, os.fsencode(top))] = stat.filemode(status.st_mode), content
    return found


@pytest.fixture(autouse=True)
def folders(settings, tmp_path):
    """Returns the folders that this host has."""
    settings.WAYPOST_WORKSPACE_DIR = str(tmp_path / "host")
    return lambda: sorted((tmp_path / "host").glob("*/files"))


@pytest.fixture
def caching(monkeypatch):
    """As on a worker. Otherwise each pass is like one on a new host."""
    monkeypatch.setattr(Host, "caches_workspaces", True)


@pytest.fixture
def play(sandbox):
    return lambda function, **options: sandbox.run(agent(name="work", **options)(function))


@pytest.fixture
def files():
    """`do(name)` runs the function that was put in `jobs` under that name."""
    jobs = {}

    @step(workspace=True)
    def write(path: str, text: str) -> None:
        (workspace() / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace() / path).write_text(text)

    @step(workspace=True)
    def read() -> dict[str, str]:
        return texts()

    @step(workspace=True)
    def do(name: str):
        return jobs[name](workspace())

    return SimpleNamespace(write=write, read=read, do=do, jobs=jobs)


def texts():
    return {str(one.relative_to(workspace())): one.read_text() for one in workspace().rglob("*") if one.is_file()}
