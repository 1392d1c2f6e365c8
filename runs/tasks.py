"""The one Celery task. A message and a poll both start it, on the thread pool of a supervised executor."""

from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Host
from waypost.runs.models import Run
from waypost.runs.state.celery_app import TASK, app


class ClaimingHost(Host):
    """What the task needs of an executor. Anywhere else nothing would renew a lease, so nothing is claimed."""

    caches_workspaces = True

    def claim(self) -> Run | None:
        return None

    def after(self, run: Run) -> None:
        """Has the task start once more, if a run may be queued that no message will announce."""


host = ClaimingHost()


@app.task(name=TASK, shared=False, lazy=False, trail=False)
def execute_run() -> None:
    """Claims the next run, and executes its steps until it waits, ends or yields. PostgreSQL says which run."""
    if run := host.claim():
        execute(run, host)
        host.after(run)
