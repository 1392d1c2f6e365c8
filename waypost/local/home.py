"""The folder that holds one installation's data and generated secrets. Reading from it never creates it."""

import fcntl
import json
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote

from waypost.local import SetupError

LOOPBACK = "127.0.0.1"
# Below the ranges that Linux and macOS hand to outgoing connections, one of which could take a port during a restart.
PRIVATE_PORTS = range(20_000, 32_000)


@dataclass(frozen=True)
class Address:
    port: int
    password: str


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        if self.path.is_dir():
            return
        # Root runs PostgreSQL under another account, which outside Linux has to pass through this folder.
        mode = 0o711 if os.geteuid() == 0 and sys.platform != "linux" else 0o700
        with self._explaining_errors():
            self.path.mkdir(mode, parents=True, exist_ok=True)
            (self.path / ".gitignore").write_text("*\n")

    def folder(self, name: str) -> Path:
        with self._explaining_errors():
            (self.path / name).mkdir(0o700, exist_ok=True)
        return self.path / name

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The right to start and stop this home's processes. The kernel releases it, however its holder ends."""
        self.create()
        with self._explaining_errors():
            descriptor = os.open(self.path / "up.lock", os.O_RDWR | os.O_CREAT, 0o600)
        with open(descriptor, "r+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SetupError(
                    f"Waypost is already running from {self.path} (process {file.read() or 'starting'}). "
                    "Stop it first, or set WAYPOST_HOME to another folder for a second installation."
                ) from None
            file.truncate()
            file.write(str(os.getpid()))
            file.flush()
            yield

    def address(self, server: str) -> Address | None:
        if not (saved := self.read(f"{server}.json")):
            return None
        try:
            fields = json.loads(saved)
            return Address(int(fields["port"]), str(fields["password"]))
        except (ValueError, KeyError, TypeError):
            raise SetupError(
                f"{self.path / f'{server}.json'} is damaged. Delete it, and the next start makes a new one."
            ) from None

    def reserve_address(self, server: str) -> Address:
        """Keeps the last port while it is free, so that workers started by hand outlive a restart."""
        last = self.address(server)
        if last and port_is_free(last.port):
            return last
        address = Address(free_port(), last.password if last else secrets.token_hex(24))
        self.write(f"{server}.json", json.dumps(asdict(address)))
        return address

    def database_url(self, name: str = "waypost") -> str:
        if address := self.address("postgres"):
            return f"postgres://waypost:{address.password}@{LOOPBACK}:{address.port}/{name}"
        # A socket that does not exist: connecting fails at once, and never reaches somebody else's server.
        return f"postgres:///{name}?host={quote(str(self.path / 'not-started'))}"

    def redis_url(self) -> str:
        address = self.address("redis")
        return f"redis://:{address.password}@{LOOPBACK}:{address.port}/0" if address else ""

    def secret_key(self) -> str:
        return self.read("secret_key")

    def ensure_secret_key(self) -> str:
        if not self.secret_key():
            self.create()
            # Web processes that start together must end up with the same key, so the first one stays.
            self.write("secret_key", secrets.token_urlsafe(50), replace=False)
        if not (key := self.secret_key()):
            raise SetupError(f"{self.path / 'secret_key'} is empty. Delete it, and the next start makes a new one.")
        return key

    def read(self, name: str) -> str:
        with self._explaining_errors(), suppress(FileNotFoundError):
            return (self.path / name).read_text(errors="replace").strip()
        return ""

    def write(self, name: str, text: str, *, replace: bool = True) -> Path:
        """Whole or not at all, and readable by its owner alone."""
        with self._explaining_errors():
            descriptor, draft = tempfile.mkstemp(dir=self.path, prefix=".draft-")
            try:
                with open(descriptor, "w") as file:
                    file.write(text)
                    file.flush()
                    os.fsync(file.fileno())
                with suppress(FileExistsError):
                    (os.replace if replace else os.link)(draft, self.path / name)
            finally:
                Path(draft).unlink(missing_ok=True)
        return self.path / name

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SetupError(
                f"Waypost cannot use {self.path} as its home: {error.strerror}. "
                "Run it as the user who owns that folder, or set WAYPOST_HOME to another."
            ) from None


def port_is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    for _ in range(100):
        if port_is_free(port := secrets.choice(PRIVATE_PORTS)):
            return port
    raise SetupError(f"No port can be opened on {LOOPBACK}.")
