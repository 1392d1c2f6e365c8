"""Waypost's own processes, as `up` runs them."""

import errno
import http.client
import os
import signal
import socket
import sys
import time

from django.db import Error, connection

from waypost import search_path
from waypost.local import SetupError
from waypost.local.home import LOOPBACK, Home
from waypost.local.process import Process


class Python(Process):
    def run_module(self, module: str, *arguments: str, **options: object) -> None:
        search_path.pass_on()
        environment = {**os.environ, "WAYPOST_HOME": str(self.home.path), "PYTHONUNBUFFERED": "1"}
        self.spawn([sys.executable, "-P", "-m", module, *arguments], env=environment, **options)


class Task(Python):
    """A command that runs to its end before the rest starts, such as `migrate`."""

    title = "The set-up"

    def __init__(self, home: Home) -> None:
        super().__init__(home, "task")


class Worker(Python):
    title = "The worker"
    hurry_signal = signal.SIGTERM  # The first lets it finish its steps; the second does not.

    def __init__(self, home: Home) -> None:
        super().__init__(home, "worker")

    def start(self) -> None:
        self.run_module("waypost", "worker")

    def answers(self) -> bool:
        from waypost.runs import models  # Needs Django to be set up, which stopping an orphan does not.

        try:
            return models.Worker.objects.alive().filter(pid=self.pid).exists()
        except Error:
            return False
        finally:
            connection.close()


class Web(Python):
    """We hold the port ourselves, so it is known to be ours before anything starts, and across restarts."""

    title = "The console"

    def __init__(self, home: Home, port: int) -> None:
        super().__init__(home, "web")
        self.port = port
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/"

    def claim_port(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while True:
            try:
                self._socket.bind((LOOPBACK, self.port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE or time.monotonic() >= deadline:
                    raise self._refusal(error) from None
                time.sleep(0.1)
            else:
                self.port = self._socket.getsockname()[1]
                return

    def release_port(self) -> None:
        self._socket.close()

    def start(self) -> None:
        try:
            self._socket.listen()
        except OSError as error:
            raise self._refusal(error) from None
        self.run_module("waypost.local.web", str(self._socket.fileno()), pass_fds=[self._socket.fileno()])

    def answers(self) -> bool:
        client = http.client.HTTPConnection(LOOPBACK, self.port, timeout=1)
        try:
            client.request("GET", "/healthz")
            return client.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            client.close()

    def _refusal(self, error: OSError) -> SetupError:
        problem = "is taken by another program" if error.errno == errno.EADDRINUSE else f"is refused ({error.strerror})"
        return SetupError(f"Port {self.port} {problem}. Choose another with --port.")
