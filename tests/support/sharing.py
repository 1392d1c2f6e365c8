"""What is dear to make is made once, by the first of a run's pytest processes to need it."""

import fcntl
import os
import shutil

import pytest


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(name, fill)` is the folder that `fill(folder)` has filled. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def made_once(name, fill):
        folder, finished = base / name, base / f"{name}.finished"
        with (base / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                finished.touch()
        return folder

    return made_once
