"""Finding and installing the servers, on a PATH that holds only what the test puts there."""

import shutil

import pytest

from waypost.local import SetupError, programs
from waypost.local.home import Home
from waypost.local.postgres import Postgres


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir()
    for tool in ("mkdir", "cp"):
        (folder / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("MAMBA_EXE", raising=False)
    monkeypatch.delenv("CONDA_EXE", raising=False)
    monkeypatch.setattr(programs, "POSTGRES_FOLDERS", ())
    monkeypatch.setattr(programs, "REDIS_FOLDERS", ())

    def add(name, script=""):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
        return folder / name

    return add


@pytest.mark.parametrize(
    ("manager", "line"), [("apt-get", "apt-get install redis-server`"), ("brew", "`brew install redis`")]
)
def test_a_missing_server_gets_the_line_that_installs_it(on_path, tmp_path, manager, line):
    on_path(manager)
    with pytest.raises(SetupError, match=line):
        programs.redis_server(tmp_path)


def test_valkey_stands_in_for_redis(on_path, tmp_path):
    valkey = on_path("valkey-server")
    assert programs.redis_server(tmp_path) == valkey


def test_conda_installs_once_for_every_home(on_path, tmp_path):
    on_path("conda", f'echo "$@" >> "{tmp_path}/calls"; mkdir -p "$5/bin"; cp "$0" "$5/bin/redis-server"')
    found = {programs.redis_server(tmp_path / home) for home in ("one", "two")}
    assert found == {tmp_path / "cache/waypost/redis-server/bin/redis-server"}
    [call] = (tmp_path / "calls").read_text().splitlines()
    assert call.endswith("--override-channels -c conda-forge redis-server")


def test_a_failed_installation_is_reported_and_its_remains_are_never_used(on_path, tmp_path):
    on_path("micromamba", 'mkdir -p "$5/bin"; cp "$0" "$5/bin/redis-server"; echo "disk full" >&2; exit 1')
    for _ in range(2):
        with pytest.raises(SetupError, match=r"micromamba could not install it \(disk full\)"):
            programs.redis_server(tmp_path)


def test_a_postgres_that_is_too_old_is_passed_over(on_path, tmp_path):
    on_path("initdb")
    on_path("postgres", "echo 'postgres (PostgreSQL) 12.9'")
    with pytest.raises(SetupError, match="or newer is not installed"):
        programs.postgres_folder(tmp_path)


def test_data_of_another_major_version_is_named_and_left_alone(on_path, tmp_path):
    on_path("initdb")
    on_path("postgres", "echo 'postgres (PostgreSQL) 17.2'")
    data = tmp_path / "postgres"
    data.mkdir()
    (data / "PG_VERSION").write_text("16\n")
    with pytest.raises(SetupError, match="needs PostgreSQL 16, which is not installed"):
        Postgres(Home(tmp_path)).start()
    assert [path.name for path in data.iterdir()] == ["PG_VERSION"]
