"""Programs that only some tests need. `scripts/test` installs them where it can."""

import os
import shutil

import pytest


def missing(reason):
    """In CI, a test must not pass by being skipped."""
    (pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip)(reason)


def find(name):
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
