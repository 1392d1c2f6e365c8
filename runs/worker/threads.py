"""Celery's thread pool, with one limit for the tasks that messages start and those that polls start."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from celery.concurrency.thread import TaskPool
from django.db import connections

from waypost.runs.tasks import execute_run

logger = logging.getLogger(__name__)


class ThreadPool(TaskPool):
    # A step may wait for a task of the host's own app, which runs elsewhere.
    task_join_will_block = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.busy = 0
        self._poll_when_free = False
        self._changed = threading.Condition()

    @property
    def is_full(self) -> bool:
        return self.busy >= self.limit

    def on_apply(self, target: Callable[..., Any], args: Any, kwargs: Any, **options: Any) -> Any:
        """Holds Celery's consumer while the pool is full, so that further messages stay for a worker that has room."""
        with self._changed:
            self._changed.wait_for(lambda: not self.is_full)
            # Celery would look for the task in the current app, which is the host's.
            result = self._start(partial(target, *args, **kwargs, app=self.app), **options)
            self._changed.wait_for(lambda: not self.is_full)
        return result

    def poll(self) -> None:
        with self._changed:
            self._poll_when_free = self.is_full
            if not self.is_full:
                self._start(execute_run, callback=lambda _: None)

    def on_stop(self) -> None:
        """Polling goes on even if Celery's consumer gives up."""

    def _start(self, task: Callable[[], Any], **options: Any) -> Any:
        result = super().on_apply(self._run, (task,), **options)
        self.busy += 1
        return result

    def _run(self, task: Callable[[], Any]) -> Any:
        try:
            try:
                return task()
            finally:
                connections.close_all()
        except Exception:
            logger.exception("The task that executes runs failed.")
            raise
        finally:
            with self._changed:
                self.busy -= 1
                if self._poll_when_free:
                    self.poll()
                self._changed.notify_all()
