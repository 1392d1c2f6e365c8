"""A small disk of the run's own, in memory, so that filling it harms nothing else."""

import errno
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MEGABYTE = 2**20
SIZE = 2048 * MEGABYTE


class Disk:
    def __init__(self, path: Path) -> None:
        """Where this user cannot mount one, it is a plain folder and is never filled."""
        self.path = path
        path.mkdir(0o711)
        if shutil.which("mount") and os.geteuid() == 0:
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={SIZE},mode=711", "waypost-chaos", path], check=False)

    @property
    def is_mounted(self) -> bool:
        return self.path.is_mount()

    @contextmanager
    def full(self) -> Iterator[None]:
        """It is shrunk first, so that little ballast is needed."""
        assert self.is_mounted
        ballast = self.path / "ballast"
        # PostgreSQL may add a segment of its log in between, and a disk cannot shrink below what it holds.
        self._resize(shutil.disk_usage(self.path).used + 20 * MEGABYTE)
        try:
            with ballast.open("wb", buffering=0) as file:
                try:
                    while True:
                        file.write(bytes(MEGABYTE))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            yield
        finally:
            self._resize(SIZE)
            ballast.unlink()

    def remove(self, *, keep_files: bool) -> None:
        if self.is_mounted:
            kept = self.path.with_suffix(".kept")
            try:
                if keep_files:
                    shutil.copytree(self.path, kept, symlinks=True)
            finally:
                subprocess.run(["umount", "--lazy", self.path], check=True)
            if keep_files:
                kept.replace(self.path)

    def _resize(self, size: int) -> None:
        subprocess.run(["mount", "-o", f"remount,size={size}", self.path], check=True)
