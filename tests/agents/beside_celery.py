"""A host project's own Celery app, and an agent that uses it."""

from celery import Celery, current_app, current_task, shared_task, signals

from waypost import agent, tool
from waypost.runs.state import celery_app

app = Celery("shop")
heard = []
signals.worker_init.connect(lambda **_: heard.append("worker_init"), weak=False)


@shared_task
def ship(): ...


@tool(repeatable=True)
def hand_over() -> dict:
    ship.delay()
    return {
        "running_in": current_task.name,
        "current_app": current_app.main,
        "waypost_has": list(celery_app.app.tasks),
        "host_has": [name for name in app.tasks if not name.startswith("celery.")],
        "heard": heard,
    }


@agent
def ships() -> dict:
    return hand_over()
