import signal
import sys
from argparse import ArgumentParser
from decimal import Decimal
from typing import Any

from waypost import fork_reports
from waypost.display import forks
from waypost.display.text import plural
from waypost.forks import rehearsing
from waypost.management.base import WaypostCommand
from waypost.runs.budgets import caps
from waypost.runs.codec import keeping
from waypost.runs.declarations import registry
from waypost.runs.errors import Refused
from waypost.runs.models import Run

MOST_RUNS = 10_000
MOST_DOLLARS = 10**9


class Command(WaypostCommand):
    help = (
        "Try this code and its prompts on an agent's past runs, with no write outside. "
        "Model calls are made for real. Exits 1 if a run would act differently, or could not be tried to its end."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("agent", metavar="AGENT")
        add("--last", type=int, default=10, metavar="N", help="how many runs that succeeded or failed (default 10)")
        add("--budget", metavar="DOLLARS", help="for all of them (default: twice their model calls' cost, plus 1)")
        add("--keep", action="append", default=[], metavar="NAME", help="a step or model call to take from the record")
        add("--ignore-result", action="store_true", help="compare only writes, questions and how each run ends")
        add("--timeout", type=float, default=600, metavar="SECONDS", help="for each run (default 600)")
        add("--explain", action="store_true", help="only say what it may spend")

    def handle(self, **options: Any) -> None:
        registry.load()
        agent = registry.agent(options["agent"])
        if not 1 <= options["last"] <= MOST_RUNS or not options["timeout"] > 0:
            raise Refused(f"--last must be from 1 to {MOST_RUNS:,}, and --timeout more than 0.")
        originals = rehearsing.past_runs(agent.name, options["last"])
        before = sum(map(rehearsing.model_cost, originals), Decimal(0))
        budget = 2 * before + 1 if options["budget"] is None else _dollars(options["budget"])
        plan = {"agent": agent.name, "cost_before": caps.plain(before), "budget": caps.plain(budget)}
        count = plural(len(originals), "past run")
        words = f"{agent.name} has {count} to try. Their model calls cost {caps.dollars(before)} last time, "
        words += f"and this spends at most {caps.dollars(budget)}."
        if options["explain"]:
            self.emit(plan | {"runs": [{"run": str(run.id)} for run in originals]}, lambda: [words])
            return
        self.note(words)
        if self.is_from_shell:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the rehearsal under way is ended.
        runs, spent = [], Decimal(0)
        for number, original in enumerate(originals, 1):
            runs.append(found := _try(original, max(budget - spent, Decimal(0)), options))
            spent += Decimal(found["cost"])
            self.note(f"[{number}/{len(originals)}] {original.short_id}: {found['verdict']}, ${found['cost']}")
        report = (
            {"ok": all(run["verdict"] == "same" for run in runs)} | plan | {"cost": caps.plain(spent), "runs": runs}
        )
        self.emit(report, lambda: forks.rehearsal_lines(report))
        if not report["ok"]:
            sys.exit(1)


def _try(original: Run, most_cost: Decimal, options: dict[str, Any]) -> dict[str, Any]:
    played = rehearsing.rehearse(original, most_cost=most_cost, seconds=options["timeout"], kept=options["keep"])
    return fork_reports.rehearsal_report(*played, compare_results=not options["ignore_result"])


def _dollars(typed: str) -> Decimal:
    if (amount := keeping.number(typed.strip().removeprefix("$"))) is not None and 0 <= amount <= MOST_DOLLARS:
        return caps.rounded_up(amount)
    raise Refused(f"--budget must be an amount of US dollars, such as 2.50, not {typed!r:.60}.")
