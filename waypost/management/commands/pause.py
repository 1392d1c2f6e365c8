from typing import Any

from waypost.management.operating import RunCommand
from waypost.runs.control import operating
from waypost.runs.models import Run


class Command(RunCommand):
    help = "Hold a run and its attached children after their current steps, until it is resumed."

    def act(self, run: Run, credit: dict[str, Any], **options: Any) -> None:
        self.report(operating.pause(run, **credit))
