"""PostgreSQL refuses to run as root. This finds root a way to run it that loosens no folder's permissions."""

import os
import pwd
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from waypost.local import SetupError

USER_NAMESPACE = ["unshare", "--user", "--map-user=65534", "--map-group=65534"]


@dataclass(frozen=True)
class Access:
    """How to run a program on a folder: its path as the program sees it, a command prefix, and Popen's options."""

    path: str
    prefix: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)


@contextmanager
def unprivileged(program: Path, folder: Path) -> Iterator[Access]:
    if os.geteuid() != 0:
        yield Access(str(folder))
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        for access in _ways(folder, descriptor):
            if _works(access, program):
                _hand_over(folder, access.options.get("user", 0), access.options.get("group", 0))
                yield access
                return
    finally:
        os.close(descriptor)
    raise SetupError(
        f"PostgreSQL refuses to run as root, and no other account can reach both {program} and {folder}. "
        "Run Waypost as an ordinary user, or install the system's PostgreSQL and set WAYPOST_HOME=/var/lib/waypost."
    )


def _ways(folder: Path, descriptor: int) -> Iterator[Access]:
    if account := _account():
        options = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        yield Access(str(folder), options=options)
        if sys.platform == "linux":  # The account is handed this one folder, already open, and none of its parents.
            yield Access(f"/proc/self/fd/{descriptor}", options={**options, "pass_fds": [descriptor]})
    if shutil.which("unshare"):  # For programs that only root can reach, such as conda's under /root.
        yield Access(str(folder), prefix=USER_NAMESPACE)


def _account() -> pwd.struct_passwd | None:
    for name in ("postgres", "_postgres", "nobody"):
        with suppress(KeyError):
            return pwd.getpwnam(name)
    return None


def _works(access: Access, program: Path) -> bool:
    check = ["/bin/sh", "-c", 'test -d "$1" && "$2" --version', "sh", access.path, str(program)]
    try:
        return subprocess.run([*access.prefix, *check], cwd="/", capture_output=True, **access.options).returncode == 0
    except OSError:
        return False


def _hand_over(folder: Path, user: int, group: int) -> None:
    if folder.stat().st_uid != user:
        for path in [*folder.rglob("*"), folder]:  # The folder last, so that an interrupted change is done again.
            os.chown(path, user, group, follow_symlinks=False)
