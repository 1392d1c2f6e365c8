"""The private PostgreSQL: on loopback only, with a generated password."""

import hashlib
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil
import psycopg

from waypost.local import SetupError, programs
from waypost.local.account import unprivileged
from waypost.local.home import LOOPBACK, Home
from waypost.local.server import Server, server_environment

# The first that the system has is used. Plain "C" would make case-insensitive search fail for non-ASCII text.
LOCALES = ("C.UTF-8", "en_US.UTF-8")


class Postgres(Server):
    title = "PostgreSQL"
    stop_signal = signal.SIGINT  # Its "fast" shutdown, which does not wait for clients.
    hurry_signal = signal.SIGQUIT
    patience = 30.0

    def __init__(self, home: Home, options: Mapping[str, object] | None = None) -> None:
        super().__init__(home, "postgres")
        self.data = home.path / "postgres"
        self.options = {"max_connections": 200, **(options or {})}

    @property
    def url(self) -> str:
        return f"postgres://waypost:{self.address.password}@{LOOPBACK}:{self.address.port}/waypost"

    def connect(self, database: str = "waypost") -> psycopg.Connection[Any]:
        return psycopg.connect(self.url, dbname=database, autocommit=True, connect_timeout=5)

    def start(self) -> None:
        if not self.data.exists():
            self._initialise()
        super().start()
        with self.connect("postgres") as connection:
            if not connection.execute("SELECT FROM pg_database WHERE datname = 'waypost'").rowcount:
                connection.execute("CREATE DATABASE waypost")

    def launch(self, log: IO[bytes]) -> None:
        program = programs.postgres_folder(self.home.path, self._major_version()) / "postgres"
        options = {"listen_addresses": LOOPBACK, "port": self.address.port, "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in {**options, **self.options}.items()]
        self._remove_stale_lock()
        with unprivileged(program, self.data) as access:
            command = [*access.prefix, str(program), "-D", access.path]
            common = {"cwd": "/", "env": server_environment(), "stdout": log, "stderr": log, **access.options}
            self._set_password(command, common)
            self.spawn([*command, *flags], **common)

    def answers(self) -> bool:
        try:
            self.connect("postgres").close()
        except psycopg.OperationalError as error:
            if self.running and "password authentication failed" in str(error):
                raise SetupError(
                    f"PostgreSQL refuses the saved password. Delete {self.home.path / 'postgres.json'}, "
                    "and the next start sets a new one."
                ) from None
            return False
        return True

    def _initialise(self) -> None:
        """Builds the cluster aside, so that an interrupted first start leaves no half of one."""
        program = programs.postgres_folder(self.home.path) / "initdb"
        for abandoned in self.home.path.glob("postgres.new-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        draft = self.home.folder(f"postgres.new-{os.getpid()}")
        flags = ["--username=waypost", "--encoding=UTF8", "--auth=reject", "--no-instructions"]
        if self.options.get("fsync") == "off":
            flags.append("--no-sync")
        with unprivileged(program, draft) as access:
            for locale in LOCALES:
                command = [*access.prefix, str(program), "-D", access.path, f"--locale={locale}", *flags]
                result = subprocess.run(
                    command, cwd="/", env=server_environment(), capture_output=True, text=True, **access.options
                )
                if "locale" not in result.stderr:
                    break
        if result.returncode != 0:
            raise SetupError(f"PostgreSQL could not create its data in {self.data}: {' '.join(result.stderr.split())}")
        (draft / "pg_hba.conf").write_text(f"host all all {LOOPBACK}/32 scram-sha-256\n")
        draft.rename(self.data)

    def _set_password(self, command: list[str], options: dict[str, Any]) -> None:
        """In single-user mode, whenever the saved password is new, so that losing it never locks anyone out."""
        applied = self.data / "waypost_password.sha256"
        digest = hashlib.sha256(self.address.password.encode()).hexdigest()
        if applied.exists() and applied.read_text() == digest:
            return
        statement = f"ALTER ROLE waypost PASSWORD '{self.address.password}'\n"
        single = [*command[:-2], "--single", *command[-2:], "--exit_on_error=on", "postgres"]
        quiet = {**options, "stdout": subprocess.DEVNULL}
        if subprocess.run(single, input=statement.encode(), **quiet).returncode == 0:
            applied.write_text(digest)

    def _major_version(self) -> int:
        try:
            return int((self.data / "PG_VERSION").read_text().partition(".")[0])
        except PermissionError:
            raise SetupError(f"{self.data} belongs to another user. Start Waypost as the user who made it.") from None
        except (OSError, ValueError):
            raise SetupError(
                f"{self.data} is not a PostgreSQL data directory. Restore it, or move it away to start empty."
            ) from None

    def _remove_stale_lock(self) -> None:
        """PostgreSQL takes any process with its old id for itself. Its shared memory still guards the data."""
        lock = self.data / "postmaster.pid"
        if not lock.exists():
            return
        with suppress(ValueError, FileNotFoundError, psutil.NoSuchProcess):
            owner = psutil.Process(abs(int(lock.read_text().partition("\n")[0])))
            if owner.name().startswith("post") and owner.status() != psutil.STATUS_ZOMBIE and self._is_served_by(owner):
                return
        lock.unlink(missing_ok=True)

    def _is_served_by(self, process: psutil.Process) -> bool:
        try:
            return Path(process.cwd()) == self.data.resolve()
        except psutil.AccessDenied:
            return True  # Unknown, so PostgreSQL decides.
