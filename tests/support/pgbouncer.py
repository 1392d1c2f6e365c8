"""PgBouncer in transaction mode, in front of the test database."""

import signal

import psycopg
import pytest

from tests.support import programs
from tests.support.sandbox import shared_servers
from waypost.local.account import unprivileged
from waypost.local.home import LOOPBACK
from waypost.local.server import Server, server_environment

PROGRAM = programs.find("pgbouncer")


class PgBouncer(Server):
    title = "PgBouncer"
    stop_signal = signal.SIGKILL  # Any other may wait for its clients.

    def __init__(self, servers):
        super().__init__(servers.home, "pgbouncer")
        self.behind = servers.postgres.address

    def url(self, database):
        return f"postgres://waypost:{self.behind.password}@{LOOPBACK}:{self.address.port}/{database}"

    def launch(self, log):
        folder = self.home.folder("pgbouncer")
        (folder / "users").write_text(f'"waypost" "{self.behind.password}"\n')
        with unprivileged(PROGRAM, folder) as access:
            settings = {
                "listen_addr": LOOPBACK,
                "listen_port": self.address.port,
                "unix_socket_dir": "",
                "auth_type": "scram-sha-256",
                "auth_file": f"{access.path}/users",
                "stats_users": "waypost",
                "pool_mode": "transaction",
                # Few server connections, taken in turn, so that whatever relies on its session meets another's.
                "default_pool_size": 6,
                "min_pool_size": 3,
                "server_round_robin": 1,
                "max_client_conn": 300,
            }
            lines = ["[databases]", f"* = host={LOOPBACK} port={self.behind.port}", "[pgbouncer]"]
            (folder / "ini").write_text(
                "\n".join([*lines, *(f"{key} = {value}" for key, value in settings.items()), ""])
            )
            command = [*access.prefix, PROGRAM, f"{access.path}/ini"]
            self.spawn(command, cwd="/", env=server_environment(), stdout=log, stderr=log, **access.options)

    def answers(self):
        try:
            psycopg.connect(self.url("postgres"), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True


@pytest.fixture
def pgbouncer(transactional_db):
    if not PROGRAM:
        programs.missing("PgBouncer is not installed.")
    pooler = PgBouncer(shared_servers())
    pooler.start()
    yield pooler
    pooler.stop()
