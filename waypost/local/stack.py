"""All that `up` runs: started in order, kept alive, and stopped in reverse."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack

import redis
from django.conf import settings
from django.db import connection

from waypost.local import SetupError, require_standalone
from waypost.local.children import Task, Web, Worker
from waypost.local.home import Home
from waypost.local.postgres import Postgres
from waypost.local.process import Process
from waypost.local.redis import Redis, client_for
from waypost.local.reloading import Reloader
from waypost.local.supervisor import TICK_SECONDS, StopSignals, Watched, describe_end, say
from waypost.runs import conf

READY_SECONDS = 120.0
# A killed gunicorn's children hold its port until they notice that it is gone.
ORPHANED_PORT_SECONDS = 20.0


class Stack:
    def __init__(self, port: int, *, with_worker: bool, reload: bool = False) -> None:
        require_standalone()
        self.home = Home(settings.WAYPOST_HOME)
        self.signals = StopSignals()
        self.postgres, self.redis = Postgres(self.home), Redis(self.home)
        self.task, self.worker, self.web = Task(self.home), Worker(self.home), Web(self.home, port)
        self.with_worker = with_worker
        self.reloader = Reloader(self.worker if with_worker else None, self.web) if reload else None
        self._started: list[Process] = []

    def run(self, prepare: Callable[[], str]) -> None:
        """Until a signal. `prepare` is called once the database is migrated, and returns lines for the greeting."""
        with self.home.lock(), self.signals, ExitStack() as cleanup:
            for process in (self.postgres, self.redis, self.task, self.web):
                cleanup.callback(process.stop)
            cleanup.callback(self._stop_worker)
            cleanup.callback(self.web.release_port)
            try:
                self._take_over()
                self._start_servers()
                if news := self.run_command("migrate", "--no-input", "--verbosity=0"):
                    say(news.rstrip())
                self._serve(prepare())
            except Exception:
                if not self.signals.received():  # Otherwise the error is only that of a start cut short.
                    raise
        say(f"Waypost has stopped. Its data stays in {self.home.path}.")

    def run_command(self, *arguments: str) -> str:
        """Returns what it printed. In a new process, because ours read its settings before the servers had ports."""
        with tempfile.TemporaryFile("w+") as output:
            self.task.run_module("waypost", *arguments, stdout=output)
            self._wait_for(lambda: not self.task.running)
            self.task.stop()
            if self.task.exit_code == 2:
                raise SystemExit(2)  # It has said why.
            if self.task.exit_code != 0:
                raise SetupError(f"Waypost did not start: `{arguments[0]}` {describe_end(self.task)}.")
            output.seek(0)
            return output.read()

    def _serve(self, notes: str) -> None:
        # The worker first, so that whoever sees /healthz answer can also submit a run.
        for child in (self.worker, self.web) if self.with_worker else (self.web,):
            # The reloader looks after its worker, which may well refuse the code at first.
            child.start() if self.reloader and child is self.worker else self._start(child)
            self._wait_until_ready(child)
        say(f"\nWaypost is ready at {self.web.url}\n{notes}\nCtrl-C stops it and keeps the data.\n")
        watched = [Watched(process) for process in self._started]
        while not self.signals.received():
            for each in watched:
                each.tend()
            if self.reloader:
                self.reloader.tend()
            time.sleep(TICK_SECONDS)

    def _take_over(self) -> None:
        orphans = [
            process
            for process in (self.task, self.worker, self.web, self.redis, self.postgres)
            if process.stop_orphan()
        ]
        if orphans:
            say("The last start did not end cleanly; what it left running has been stopped.")
        self.web.claim_port(ORPHANED_PORT_SECONDS if self.web in orphans else 0)
        os.environ["WAYPOST_URL"] = conf.environment.text("WAYPOST_URL", self.web.url)  # For links in notifications.

    def _start_servers(self) -> None:
        say(f"Starting Waypost in {self.home.path}")
        self.postgres.cancelled = self.redis.cancelled = self.signals.received
        if settings.REDIS_IS_PRIVATE:
            self._start(self.redis)
        else:
            _check_redis(conf.redis_url())
        if settings.DATABASE_IS_PRIVATE:
            self._start(self.postgres)
            connection.settings_dict.update(conf.database(self.postgres.url))  # It had no port until now.

    def _start(self, process: Process) -> None:
        self._check_progress()
        process.start()
        self._started.append(process)

    def _wait_until_ready(self, child: Worker | Web) -> None:
        deadline = time.monotonic() + READY_SECONDS
        self._wait_for(lambda: child.answers() or not child.running or time.monotonic() > deadline)
        if time.monotonic() > deadline:
            raise SetupError(f"Waypost did not start. {child.title} was not ready after {READY_SECONDS:g} s.")

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._check_progress()
            time.sleep(TICK_SECONDS)
        self._check_progress()

    def _check_progress(self) -> None:
        """During a start, a death means that something is set up wrongly, and a restart would only repeat it."""
        if self.signals.received():
            raise SetupError("The start was interrupted.")
        for process in self._started:
            if not process.running:
                raise SetupError(f"Waypost did not start. {process.title} {describe_end(process)}.")

    def _stop_worker(self) -> None:
        """Waits for its current steps, however long: their own timeouts bound them."""
        self.web.send(self.web.stop_signal)
        self.worker.send(self.worker.stop_signal)
        workers = [self.worker, *(self.reloader.retiring if self.reloader else ())]
        if not all(worker.wait(3) for worker in workers):
            say("Waiting for the worker to finish its current steps. Ctrl-C again stops it at once.")
        while self.signals.count < 2 and not all(worker.wait(TICK_SECONDS) for worker in workers):
            pass
        for worker in workers:
            worker.stop()


def _check_redis(url: str) -> None:
    try:
        with client_for(url) as client:
            client.ping()
    except (redis.RedisError, ValueError, TypeError) as error:
        raise SetupError(f"The Redis that REDIS_URL names cannot be used: {str(error).rstrip('.')}.") from None
