from argparse import ArgumentParser
from collections import Counter
from datetime import timedelta
from typing import Any

from waypost.management.base import WaypostCommand, operator_name
from waypost.runs.database import clock
from waypost.runs.durations import LONGEST
from waypost.runs.errors import Refused
from waypost.runs.state import copies, events


class Command(WaypostCommand):
    help = "Remove finished runs past their retention. Open runs, unresolved effects and once identities stay."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--older-than", type=float, default=90, metavar="DAYS", help="since the end (default 90)")
        parser.add_argument(
            "--decisions-older-than",
            type=float,
            default=3650,
            metavar="DAYS",
            help="for the record of who decided what (default 3650)",
        )
        parser.add_argument("--transcripts-older-than", type=float, metavar="DAYS", help="to remove those sooner")
        parser.add_argument("--dry-run", action="store_true", help="only count")

    def handle(self, *, older_than: float, decisions_older_than: float, dry_run: bool, **options: Any) -> None:
        from waypost import pruning

        sooner = options["transcripts_older_than"]
        if not (0 <= older_than <= decisions_older_than <= LONGEST.days and 0 <= (sooner or 0) <= LONGEST.days):
            raise Refused(f"Days must be from 0 to {LONGEST.days}, and decisions are kept at least as long as runs.")
        now = clock.now()
        runs_before, decisions_before = now - timedelta(older_than), now - timedelta(decisions_older_than)
        if dry_run:
            totals = {
                "trees": pruning.prunable(runs_before).count(),
                "decisions": pruning.archived(decisions_before).count(),
            }
            line = "It would remove {trees:,} run trees and {decisions:,} archived decisions."
        else:
            removed = sum(pruning.prune_runs(runs_before), Counter[str]())
            totals = {name: removed[name] for name in ("trees", "runs", "steps")}
            totals["decisions"] = pruning.prune_decisions(decisions_before)
            line = "Removed {trees:,} run trees ({runs:,} runs, {steps:,} steps) and {decisions:,} archived decisions."
        if sooner is not None:
            before = now - timedelta(sooner)
            totals["transcripts"] = (
                pruning.with_transcripts(before).count() if dry_run else pruning.prune_transcripts(before)
            )
            line += " Also the transcripts of {transcripts:,} runs."
        if not dry_run and (uploads := pruning.prune_uploads()):
            totals["uploads"] = uploads
            line += " Also {uploads:,} uploads that no run used."
        if any(totals.values()) and not dry_run:
            events.log(None, "runs.pruned", actor=operator_name(None), older_than_days=older_than, **totals)
        self.emit(totals, lambda: [line.format(**totals)])
        if not dry_run:
            copies.collect()
