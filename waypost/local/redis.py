"""The private Redis. It carries only wake-ups, so it saves nothing."""

from typing import IO

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from waypost.local import programs
from waypost.local.home import LOOPBACK, Home
from waypost.local.server import Server, server_environment


class Redis(Server):
    title = "Redis"
    start_seconds = 60.0

    def __init__(self, home: Home) -> None:
        super().__init__(home, "redis")

    @property
    def url(self) -> str:
        return f"redis://:{self.address.password}@{LOOPBACK}:{self.address.port}/0"

    def client(self) -> redis.Redis:
        return client_for(self.url)

    def flush(self) -> None:
        with self.client() as client:
            client.flushall()

    def launch(self, log: IO[bytes]) -> None:
        # A file, because any user can read a command line.
        lines = [f"bind {LOOPBACK}", f"port {self.address.port}", f"requirepass {self.address.password}", 'save ""']
        configuration = self.home.write("redis.conf", "\n".join([*lines, ""]))
        command = [str(programs.redis_server(self.home.path)), str(configuration)]
        self.spawn(command, cwd=self.home.folder("redis"), env=server_environment(), stdout=log, stderr=log)

    def answers(self) -> bool:
        try:
            with self.client() as client:
                return bool(client.ping())
        except redis.RedisError:
            return False


def client_for(url: str) -> redis.Redis:
    """One that fails quickly, for checks."""
    return redis.Redis.from_url(url, socket_timeout=3, socket_connect_timeout=3, retry=Retry(NoBackoff(), 0))
