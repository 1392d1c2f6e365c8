import os
import signal
import socket
import stat
import subprocess
import sys

import psycopg
import pytest
import redis

from tests.support.launch import alive, eventually
from waypost.local.home import Home

CHILDREN = ("postgres", "redis", "web", "worker")


def query(installation, statement):
    with psycopg.connect(installation.home.database_url(), autocommit=True) as connection:
        return connection.execute(statement).fetchall()


def remember(installation):
    query(installation, "INSERT INTO auth_group (name) VALUES ('kept') RETURNING id")


def remembered(installation):
    return query(installation, "SELECT count(*) FROM auth_group WHERE name = 'kept'") == [(1,)]


def test_a_first_start_is_private_and_ctrl_c_stops_everything_and_keeps_the_data(installation):
    up = installation.launch("up").ready()
    home = installation.home
    assert up.healthy()
    assert installation.run("migrate", "--check").returncode == 0
    for secret in ("postgres.json", "redis.json", "redis.conf", "secret_key"):
        assert stat.S_IMODE((home.path / secret).stat().st_mode) == 0o600
    assert stat.S_IMODE(installation.folder.stat().st_mode) == 0o700
    assert query(installation, "SHOW listen_addresses") == [("127.0.0.1",)]
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(home.database_url(), password="wrong")
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", home.address("redis").port).ping()
    assert f"already running from {home.path} (process {up.process.pid})" in installation.refusal("up", "--port=0")
    remember(installation)
    before, processes = (home.database_url(), home.redis_url(), home.secret_key()), up.descendants()

    os.killpg(up.process.pid, signal.SIGINT)  # As a terminal sends it.

    assert up.process.wait(90) == 0
    eventually(lambda: not any(map(alive, processes)), 30)
    assert "Traceback" not in up.output
    assert "is not running" in installation.refusal("migrate")
    again = installation.launch("up", "--no-worker").ready()
    assert remembered(installation)
    assert (home.database_url(), home.redis_url(), home.secret_key()) == before
    assert not installation.pid("worker")
    assert "did not end cleanly" not in again.output
    assert again.stop(signal.SIGTERM) == 0


def test_each_child_that_dies_is_restarted(migrated):
    up = migrated.launch("up").ready()
    remember(migrated)
    for child in CHILDREN:
        dead = migrated.pid(child)
        assert dead in up.descendants()
        os.kill(dead, signal.SIGKILL)
        eventually(lambda child=child, dead=dead: migrated.pid(child) not in (0, dead) and alive(migrated.pid(child)))
    eventually(up.healthy)
    assert remembered(migrated)
    assert redis.Redis.from_url(migrated.home.redis_url()).ping()
    assert "PostgreSQL was ended by signal 9" in up.output
    assert up.stop(signal.SIGHUP) == 0


def test_a_start_after_kill_9_of_up_alone_replaces_its_orphans(migrated):
    first = migrated.launch("up").ready()
    remember(migrated)
    orphans = first.descendants()
    first.stop(signal.SIGKILL)

    second = migrated.launch("up", "--no-worker", port=first.url.rpartition(":")[2]).ready()

    eventually(lambda: not any(map(alive, orphans)), 30)
    assert second.healthy() and remembered(migrated)


def test_a_start_after_a_power_cut_spares_the_new_owners_of_old_pids_and_ports(migrated):
    first = migrated.launch("up", "--no-worker").ready()
    remember(migrated)
    processes = [first.process.pid, *first.descendants()]
    for pid in processes:
        if alive(pid):
            os.kill(pid, signal.SIGKILL)
    eventually(lambda: not any(map(alive, processes)))
    # PostgreSQL only takes a process of its own user for a rival.
    owner = {"user": (migrated.home.path / "postgres").stat().st_uid} if os.geteuid() == 0 else {}
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd="/", **owner) as bystander:
        for record in (migrated.home.path / "pids").iterdir():
            record.write_text(f"{bystander.pid} {record.read_text().partition(' ')[2]}")
        lock = migrated.home.path / "postgres" / "postmaster.pid"
        lock.write_text("\n".join([str(bystander.pid), *lock.read_text().split("\n")[1:]]))

        with socket.create_server(("127.0.0.1", migrated.home.address("postgres").port)):
            second = migrated.launch("up", "--no-worker").ready()

        assert second.healthy() and remembered(migrated)
        assert bystander.poll() is None


def test_ctrl_c_during_the_first_start_leaves_nothing_running_and_the_next_start_works(installation):
    first = installation.launch("up")
    eventually(lambda: list(installation.home.path.glob("postgres.new-*")) or installation.pid("postgres"))
    redis_pid = installation.pid("redis")
    os.killpg(first.process.pid, signal.SIGINT)
    assert first.process.wait(90) == 0
    assert not alive(redis_pid)
    assert "Traceback" not in first.output
    assert installation.launch("up", "--no-worker").ready().healthy()


def test_a_taken_port_is_named_before_anything_starts(installation):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is taken" in installation.refusal("up", f"--port={port}")
    assert not (installation.home.path / "postgres").exists()


def test_the_users_own_database_is_used_beside_a_private_redis_and_healthz_follows_it(installation, own_servers):
    installation.env["DATABASE_URL"] = own_servers.postgres.url
    up = installation.launch("up", "--no-worker").ready()
    assert alive(installation.pid("redis"))
    assert not (installation.home.path / "postgres").exists()
    own_servers.postgres.stop()
    with pytest.raises(OSError, match="503"):
        up.get("/healthz")
    own_servers.postgres.start()
    assert up.healthy()
    assert up.stop() == 0
    assert own_servers.postgres.running


def test_unreachable_servers_of_the_users_own_are_named_without_their_passwords(installation, own_servers):
    own_servers.postgres.stop()
    own_servers.redis.stop()
    for name, server in (("DATABASE_URL", own_servers.postgres), ("REDIS_URL", own_servers.redis)):
        message = installation.refusal("up", "--port=0", **{name: server.url})
        assert f"that {name} names cannot be used" in message
        assert server.address.password not in message
        assert not installation.pid("redis")


@pytest.mark.slow
def test_web_processes_that_start_together_agree_on_one_secret_key(tmp_path):
    script = "import sys, pathlib, waypost.local.home as h; print(h.Home(pathlib.Path(input())).ensure_secret_key())"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(4)]
    for process in processes:
        print(tmp_path / "home", file=process.stdin, flush=True)
    assert {process.communicate()[0].strip() for process in processes} == {Home(tmp_path / "home").secret_key()}


SLOW_AGENT = """
import pathlib, time
from waypost import agent, step

@step
def wait_for_go():
    pathlib.Path("began").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.05)

@agent
def slow():
    wait_for_go()
"""


@pytest.mark.parametrize("impatient", [False, True])
def test_ctrl_c_waits_for_the_current_step_unless_it_is_pressed_again(migrated, impatient):
    (migrated.folder / "my_agents.py").write_text(SLOW_AGENT)
    migrated.env["WAYPOST_AGENTS"] = "my_agents"
    up = migrated.launch("up").ready()
    assert migrated.run("submit", "slow").returncode == 0
    eventually((migrated.folder / "began").exists)
    processes = up.descendants()

    up.process.send_signal(signal.SIGINT)
    eventually(lambda: "Ctrl-C again" in up.output)
    assert query(migrated, "SELECT status FROM waypost_run") == [("running",)]
    if impatient:
        up.process.send_signal(signal.SIGINT)
    else:
        (migrated.folder / "go").touch()

    assert up.process.wait(90) == 0
    eventually(lambda: not any(map(alive, processes)), 30)


def test_a_broken_agent_module_stops_the_start_with_its_cause(migrated):
    (migrated.folder / "my_agents.py").write_text("1 / 0")
    result = migrated.run("up", "--port=0", WAYPOST_AGENTS="my_agents")
    assert result.returncode == 2
    assert "my_agents.py, line 1" in result.stderr
    assert not any(map(migrated.pid, CHILDREN))
