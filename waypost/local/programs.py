"""Finds the PostgreSQL and Redis programs, and installs conda-forge's build of one that is missing."""

import fcntl
import glob
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from waypost.local import SetupError

OLDEST_POSTGRES = 15
POSTGRES_FOLDERS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
)
REDIS_FOLDERS = ("/opt/homebrew/bin", "/usr/local/bin")
# The package manager, its command, and its names for the two servers.
SYSTEM_PACKAGES = (
    ("apt-get", "sudo apt-get install", {"PostgreSQL": "postgresql", "Redis": "redis-server"}),
    ("brew", "brew install", {"PostgreSQL": "postgresql@17", "Redis": "redis"}),
    ("dnf", "sudo dnf install", {"PostgreSQL": "postgresql-server", "Redis": "valkey"}),
    ("pacman", "sudo pacman -S", {"PostgreSQL": "postgresql", "Redis": "valkey"}),
    ("apk", "sudo apk add", {"PostgreSQL": "postgresql", "Redis": "valkey"}),
)


def postgres_folder(home: Path, major: int | None = None) -> Path:
    """The folder with `postgres` and `initdb`. Existing data needs the major version that wrote it."""
    if found := _find_postgres(home, major):
        return found
    problem = _install(home, f"postgresql={major}" if major else "postgresql")
    if found := _find_postgres(home, major):
        return found
    if major:
        raise SetupError(
            f"The data in {home / 'postgres'} needs PostgreSQL {major}, which is not installed{problem}. "
            "Install that version, or move the folder away to start with an empty database."
        )
    raise SetupError(f"PostgreSQL {OLDEST_POSTGRES} or newer is not installed{problem}. {_advice('PostgreSQL')}")


def redis_server(home: Path) -> Path:
    if found := _find_redis(home):
        return found
    problem = _install(home, "redis-server")
    if found := _find_redis(home):
        return found
    raise SetupError(f"Redis is not installed{problem}. {_advice('Redis')}")


def _find_postgres(home: Path, major: int | None) -> Path | None:
    system = sorted((folder for pattern in POSTGRES_FOLDERS for folder in glob.glob(pattern)), reverse=True)
    for folder in [*os.get_exec_path(), *system, *_installed(home)]:
        if (program := shutil.which("postgres", path=folder)) and shutil.which("initdb", path=folder):
            version = _major_version(program)
            if version == major or (major is None and version >= OLDEST_POSTGRES):
                return Path(program).resolve().parent
    return None


def _find_redis(home: Path) -> Path | None:
    path = os.pathsep.join([*os.get_exec_path(), *REDIS_FOLDERS, *_installed(home)])
    found = shutil.which("redis-server", path=path) or shutil.which("valkey-server", path=path)
    return Path(found).absolute() if found else None


def _major_version(program: str) -> int:
    with suppress(OSError):
        output = subprocess.run([program, "--version"], cwd="/", capture_output=True, text=True).stdout
        if match := re.search(r"\) (\d+)", output):
            return int(match[1])
    return 0


def _stores(home: Path) -> list[Path]:
    """The user's cache serves every home and every test run. The home itself is for users who have none."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(cache).absolute() / "waypost", home / "programs"]


def _installed(home: Path) -> Iterator[str]:
    for store in _stores(home):
        for marker in sorted(glob.glob(f"{glob.escape(str(store))}/*/.complete"), reverse=True):
            yield str(Path(marker).parent / "bin")


def _install(home: Path, package: str) -> str:
    """Returns what went wrong, as a clause, if an installation was tried and failed."""
    installers = ("micromamba", os.environ.get("MAMBA_EXE"), "mamba", "conda", os.environ.get("CONDA_EXE"))
    conda = next((found for name in installers if name and (found := shutil.which(name))), None)
    store = next((store for store in _stores(home) if _can_write(store)), None)
    if conda is None or store is None:
        return ""
    prefix = store / package.replace("=", "-")
    with (store / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / ".complete").exists():
            return ""
        print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr, flush=True)
        shutil.rmtree(prefix, ignore_errors=True)
        command = [conda, "create", "-y", "-q", "-p", str(prefix), "--override-channels", "-c", "conda-forge", package]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if result.returncode != 0:
            last_line = (result.stderr or result.stdout).strip().rpartition("\n")[2].strip()
            return f", and {Path(conda).name} could not install it ({last_line})"
        (prefix / ".complete").touch()
    return ""


def _can_write(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def _advice(server: str) -> str:
    setting = "DATABASE_URL" if server == "PostgreSQL" else "REDIS_URL"
    for manager, command, packages in SYSTEM_PACKAGES:
        if shutil.which(manager):
            line = f"{command.removeprefix('sudo ') if os.geteuid() == 0 else command} {packages[server]}"
            return f"Run `{line}`, or set {setting} to a server of your own."
    return f"Install it, or set {setting} to a server of your own."
