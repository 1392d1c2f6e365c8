from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from waypost.management.operating import RunCommand
from waypost.reports import Report
from waypost.runs.control import operating
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.models import Run
from waypost.runs.state import chains, secrets

HEADINGS = {
    "reused": "Reused from the journal",
    "looked_up": "Looked up",
    "redone": "Run next",
    "waiting": "Still waiting",
    "changes": "Changes",
}
SHOWN = 20


class Command(RunCommand):
    help = "Clear a run's blocks and try again. What is still wrong blocks again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--explain", action="store_true", help="change nothing; show what resuming would do")
        parser.add_argument("--accept", action="store_true", help="go on past a change, on the recorded values")
        parser.add_argument("--to-version", type=int, metavar="N", help="move the run to that version of its agent")

    def act(self, run: Run, credit: dict[str, Any], **options: Any) -> None:
        if not options["explain"]:
            self.report(operating.resume(run, accept=options["accept"], version=options["to_version"], **credit))
            return
        if (run := chains.current(run)).is_final:
            raise Refused(f"Run {run.id} has already ended ({run.status}), so there is nothing to resume.")
        from waypost.runs.engine import execution

        registry.load()
        agent = registry.agent(run.agent, run.version if options["to_version"] is None else options["to_version"])
        dry_run = execution.play_dry(run, agent, accept=options["accept"])
        plan = {
            "id": str(run.id),
            "reused": dry_run.reused,
            "looked_up": dry_run.looked_up,
            "redone": dry_run.next_calls,
            "waiting": dry_run.waiting,
            "changes": dry_run.notes,
            "blocks": [{"reason": reason, "detail": detail} for reason, detail in dry_run.blocks],
            "ends": dry_run.ending or None,
        }
        mask = secrets.mask(run.id)
        plan |= {name: mask.data(plan[name]) for name in (*HEADINGS, "blocks")}
        self.emit(plan, lambda: _lines(plan))


def _lines(plan: Report) -> Iterator[str]:
    yield f"What resuming run {plan['id']} would do. Nothing was changed."
    for name, heading in HEADINGS.items():
        if entries := plan[name]:
            yield ""
            yield f"{heading} ({len(entries)}{f', the last {SHOWN} shown' if len(entries) > SHOWN else ''})"
            yield from (f"  {entry}" for entry in entries[-SHOWN:])
    for block in plan["blocks"]:
        yield ""
        yield f"It would block ({block['reason']}): {block['detail']}"
    if plan["ends"]:
        yield ""
        yield f"It would end as {plan['ends']}."
