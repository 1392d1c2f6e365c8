import signal

import pytest

from tests.support.launch import eventually
from waypost.local import SetupError
from waypost.local.home import Home
from waypost.local.postgres import Postgres
from waypost.local.process import Process
from waypost.local.supervisor import Watched


def test_data_survives_a_restart_at_the_same_address(own_servers):
    url = own_servers.postgres.url
    with own_servers.postgres.connect() as connection:
        connection.execute("INSERT INTO auth_group (name) VALUES ('kept')")
    own_servers.postgres.restart()
    with own_servers.postgres.connect() as connection:
        assert connection.execute("SELECT FROM auth_group WHERE name = 'kept'").rowcount == 1
    assert own_servers.home.database_url() == url


def test_a_lost_password_file_does_not_lock_the_data_away(own_servers):
    old = own_servers.postgres
    old.stop()
    (own_servers.home.path / "postgres.json").unlink()
    new = Postgres(own_servers.home)
    try:
        new.start()
        assert new.address.password != old.address.password
        with new.connect() as connection:
            assert connection.execute("SELECT FROM django_migrations").rowcount > 0
    finally:
        new.stop()


def test_a_frozen_server_can_still_be_stopped(own_servers):
    for server in (own_servers.postgres, own_servers.redis):
        server.send(signal.SIGSTOP)
        server.stop()
        assert server.exit_code == 0


def test_a_server_that_cannot_start_says_why(own_servers):
    postgres = own_servers.postgres
    postgres.stop()
    postgres.retry_seconds = 0
    postgres.options["no_such_option"] = 1
    with pytest.raises(SetupError, match="PostgreSQL did not start.*no_such_option.*postgres.log"):
        postgres.start()


def test_a_damaged_address_file_is_named(tmp_path):
    (tmp_path / "redis.json").write_text("{")
    with pytest.raises(SetupError, match="redis.json is damaged"):
        Home(tmp_path).redis_url()


def test_a_home_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "home").touch()
    with pytest.raises(SetupError, match="cannot use .*home as its home"):
        Home(tmp_path / "home").create()


def test_a_child_that_keeps_dying_is_restarted_ever_more_slowly(tmp_path, capsys):
    class Doomed(Process):
        title = "It"

        def start(self):
            self.spawn(["sh", "-c", "exit 3"])

    doomed = Doomed(Home(tmp_path), "doomed")
    doomed.start()
    watched = Watched(doomed)
    eventually(lambda: watched.tend() or watched.delay >= 1)
    assert capsys.readouterr().out.splitlines() == [
        f"It exited with code 3. Restarting it in {delay} s." for delay in (0.25, 0.5, 1)
    ]
