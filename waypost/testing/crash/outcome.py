"""What a trial left behind, read from the scratch database before it is reset."""

import stat
from collections import Counter
from dataclasses import dataclass
from typing import Any

from waypost.approvals.models import Request
from waypost.checks import history
from waypost.runs.control.explain import explanation
from waypost.runs.models import Run, Status, Step
from waypost.runs.state import blobs, chains
from waypost.runs.workspace import trees
from waypost.runs.workspace.history import latest
from waypost.testing.crash.trace import Trace
from waypost.testing.crash.trial import Trial
from waypost.testing.crash.windows import SeenCall
from waypost.tools.effects import resuming
from waypost.tools.models import Effect
from waypost.tools.models.effect import WENT_OUT


@dataclass
class Outcome:
    # What is compared: result, children, effects, approvals, files and, with a `read` hook, world.
    fields: dict[str, Any]
    # Run ids and idempotency keys, and the receivers' own ids, each by the name of what it belongs to.
    ids: dict[str, str]
    references: dict[str, str]
    calls: list[SeenCall]
    # For each call with a function, what it is declared to be, as in "a step".
    declared: dict[str, str]
    trace: Trace
    # Why it did not succeed; empty if it did.
    trouble: str
    ended: bool
    problems: list[str]


def read(trial: Trial) -> Outcome:
    names, runs = trial.names, list(Run.objects.order_by("created_at"))
    effects = {names.call(one.run_id, one.step_key): one for one in Effect.objects.filter(status__in=WENT_OUT)}
    steps = {names.call(one.run_id, one.key): one for one in Step.objects.defer("inputs")}
    asked = Request.objects.values_list("run_id", "step_key")
    children = {names.run(run.id): {"status": run.status, "result": blobs.readable(run.result)} for run in runs[1:]}
    fields = {
        "result": blobs.readable(chains.current(runs[0]).result),
        "children": children,
        "effects": {
            name: {"status": one.status, "arguments": one.shown_arguments, "result": blobs.readable(one.result)}
            for name, one in effects.items()
        },
        "approvals": dict(Counter(names.call(run, key) for run, key in asked)),
    }
    if files := {names.run(run.id) or "run": own for run in runs if (own := _files(latest(run.id)))}:
        fields["files"] = files
    problems = [f"{name} was sent twice" for name, effect in effects.items() if effect.duplicated]
    problems += [problem for run in runs for problem in history.discrepancies(run)]
    return Outcome(
        fields=fields,
        ids={f"run {names.run(run.id)}": str(run.id) for run in runs} | {n: one.key for n, one in effects.items()},
        references={name: effect.reference for name, effect in effects.items() if effect.reference},
        calls=[
            SeenCall(
                name,
                steps[name].name.partition(":")[0] if name in steps else name,
                frozenset(entry["what"] for entry in entries),
                writes=name in effects,
                waited=name in trial.waited,
            )
            for name, entries in trial.trace.calls.items()
        ],
        declared={name: _declaration(step, effects.get(name)) for name, step in steps.items()},
        trace=trial.trace,
        trouble=_trouble(runs),
        ended=all(run.is_final for run in runs),
        problems=trial.problems + problems,
    )


def _files(tree: str) -> dict[str, str]:
    """Without .git, which has the time in it."""
    return {
        trees.readable(path): f"{stat.filemode(one.mode)} {one.content[:16] if one.is_file else one.content}".strip()
        for path, one in trees.entries(tree).items()
        if not trees.is_gits(path)
    }


def _declaration(step: Step, effect: Effect | None) -> str:
    if effect is None:
        return "a read-only tool" if step.kind == "tool" else f"a {step.kind}"
    tool = resuming.tool_of(effect)
    options = [name for name in ("atomic", "repeatable", "idempotent_for", "lookup") if getattr(tool, name, None)]
    return f"a tool declared {options[0]}" if options else "a tool"


def _trouble(runs: list[Run]) -> str:
    open_runs = [run for run in runs if not run.is_final]
    run = next(
        (run for run in open_runs if run.status == Status.BLOCKED), next(iter(open_runs), chains.current(runs[0]))
    )
    if run.status == Status.SUCCEEDED:
        return ""
    # The advice that follows is for the operator of a real run.
    why = explanation(run, served={f"{run.agent}@{run.version}"}).partition(" A developer")[0].partition(" An operator")
    return f"{run.agent} is {run.status}{f' ({run.reason})' if run.reason else ''}: {why[0]}"
