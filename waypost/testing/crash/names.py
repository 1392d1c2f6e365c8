"""Names for runs and calls that are the same in every run of an agent, which ids are not."""

import re
from typing import Any

from waypost.runs.models import Run, Step
from waypost.runs.state import blobs

CHILD_ID = re.compile(r"(?<=result:)[0-9a-f]{8}-[0-9a-f]{4}")


class Names:
    """The submitted run is "", and a child is named after the call that spawned it."""

    def __init__(self) -> None:
        self._runs: dict[str, str] = {}

    def run(self, run_id: Any) -> str:
        run_id = str(run_id)
        if run_id not in self._runs:
            run = Run.objects.only("parent_id", "agent", "key", "chain_id", "link").get(id=run_id)
            if run.link:
                self._runs[run_id] = f"{self.run(run.chain_id)} successor {run.link}".lstrip()
            elif run.parent_id:
                self._learn_children(str(run.parent_id))
            else:
                first = Run.objects.order_by("created_at").values_list("id", flat=True).first()
                self._runs[run_id] = "" if run.id == first else f"submit:{run.agent}"
        return self._runs[run_id]

    def call(self, run_id: Any, key: str) -> str:
        run, key = self.run(run_id), CHILD_ID.sub(lambda found: self._child(str(run_id), found[0]), key)
        return f"{run} > {key}" if run else key

    def _child(self, parent: str, start: str) -> str:
        if not any(known.startswith(start) for known in list(self._runs)):
            self._learn_children(parent)
        return next((name for known, name in list(self._runs.items()) if known.startswith(start)), start)

    def _learn_children(self, parent: str) -> None:
        spawns = Step.objects.filter(run_id=parent, kind="spawn", status=Step.Status.VERIFIED)
        for key, output in spawns.values_list("key", "checkpoint__output"):
            if isinstance(child := blobs.readable(output), dict) and "id" in child:
                self._runs[child["id"]] = self.call(parent, key)
