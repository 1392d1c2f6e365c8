from typing import Any

from runs import control
from runs.models import Run
from waypost.management.operating import RunCommand


class Command(RunCommand):
    help = "Hold a run after its current step, until it is resumed."

    def act(self, run: Run, credit: dict[str, Any], **options: Any) -> None:
        self.report(control.pause(run, **credit))
