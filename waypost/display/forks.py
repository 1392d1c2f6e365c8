"""The reports of forks and rehearsals as text for a terminal."""

import shlex
from collections.abc import Iterator
from typing import Any

from waypost.display.text import compact, effect_lines, plural, table
from waypost.runs import conf

Report = dict[str, Any]
AGAIN = {
    "signal": "gets the signal that the original got",
    "ask": "keeps its answer until the first difference",
    "sleep": "counts the time already waited until the first difference",
    "spawn": "the child is made anew",
}


def what_becomes_of(calls: Report) -> str:
    if calls["wrote"]:
        return (
            "is reused if equal, or else asks a person" if calls["kind"] == "tool" else "asks a person, since it wrote"
        )
    return AGAIN.get(calls["kind"], "runs again")


def cut_in_words(plan: Report) -> str:
    cut = plan["cut"]
    child = f" in child {cut['run']}" if cut["run"] != plan["run"] else ""
    return f"{'at ' + cut['step'] if cut['step'] else 'after the last finished call'}{child}, {cut['why']}"


def plan_lines(plan: Report) -> Iterator[str]:
    yield f"A fork of run {plan['run']}{', which only observes' if plan['observe'] else ''}"
    yield f"Cut       {cut_in_words(plan)}"
    yield f"Copied    {plural(plan['copied'], 'finished call')}"
    if count := plan["model_calls"]:
        yield f"Models    {count:,} call{'s run' if count > 1 else ' runs'} again, at ${plan['model_cost']} last time"
    for run in plan["cancels"]:
        yield f"Cancels   run {run}, with no undo"
    if plan["again"]:
        yield from ("", "From the cut on")
        rows = [(one["name"], one["kind"], one["calls"], what_becomes_of(one)) for one in plan["again"]]
        yield from table(("NAME", "KIND", "CALLS", "IN THE FORK"), rows, "  ")
    before, after = ([one for one in plan["writes"] if one["copied"] is copied] for copied in (True, False))
    yield from effect_lines("Already gone out, and copied", before)
    yield from effect_lines("Already gone out: an equal call is reused, and a changed one asks a person", after)
    yield ""
    yield plan["refused"] or "Nothing was changed."


def pair_lines(pair: Report, indent: str = "") -> Iterator[str]:
    yield f"{indent}{pair['step']}: {pair['change']}"
    if pair["change"] == "same":
        return
    sides = {label: pair[label] for label in ("old", "new") if pair[label]}
    gave_other = len(sides) == 2 and pair["old"]["output"] != pair["new"]["output"]
    for label, side in sides.items():
        state = f" ({side['status'].replace('_', ' ')})" * (side["status"] != "verified")
        gave = f" gave {compact(side['output'], 300)}" * (gave_other and side["status"] != "in_progress")
        yield f"{indent}  {label}  {compact(side['arguments'], 300)}{gave}{state}"
    yield from (f"{indent}  {line}" for line in pair["differences"][:3])


def ending_lines(ending: Report, indent: str = "") -> Iterator[str]:
    for label, side in ending.items():
        result = f": {compact(side['result'], 300)}" if side["status"] == "succeeded" else ""
        yield f"{indent}  {label}  {side['status']}{result}"


def comparison_lines(report: Report) -> Iterator[str]:
    yield f"Run {report['run']} (new) beside run {report['original']} (old)"
    yield f"The first {report['same']:,} calls are the same." if report["calls"] else "Every call is the same."
    for pair in report["calls"]:
        yield from pair_lines(pair)
    yield "The end"
    yield from ending_lines(report["ending"])


def rehearsal_lines(report: Report) -> Iterator[str]:
    for run in report["runs"]:
        yield f"{run['run']}  {'DIFFERS' if run['verdict'] == 'differs' else run['verdict']}  ${run['cost']}"
        if run["verdict"] == "differs":
            if run["difference"]:
                yield from pair_lines(run["difference"], "  ")
            if run["cause"]:
                yield "  It began to differ at"
                yield from pair_lines(run["cause"], "  ")
            if run["ending"]["old"] != run["ending"]["new"]:
                yield "  The end"
                yield from ending_lines(run["ending"], "  ")
            yield f"  All of it: `{conf.program()} show {run['rehearsal'][:8]} --compare`"
        if run["detail"] and run["verdict"] != "same":
            yield f"  {run['detail']}"
    if names := list(dict.fromkeys(name for run in report["runs"] for name in run["unsteady_steps"])):
        yield f"These steps did not give what they gave before for the same arguments: {', '.join(names)}."
        yield (
            "If one reads data that has moved on, the clock or chance, take it from the record: declare it "
            f"read_only=True, or add `{shlex.join(word for name in names for word in ('--keep', name))}`."
        )
    verdicts = [run["verdict"] for run in report["runs"]]
    tally = ", ".join(f"{verdicts.count(one)} {one}" for one in dict.fromkeys(verdicts)) or "no past run to try"
    yield f"{'PASSED' if report['ok'] else 'FAILED'}: {report['agent']}, {tally}. It spent ${report['cost']}."
