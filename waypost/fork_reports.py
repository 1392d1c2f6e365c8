"""Forks and rehearsals as plain JSON. These fields are public, like those of `reports`."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from waypost import reports
from waypost.forks import comparing, copying, cuts, family, rehearsing, starting
from waypost.forks.comparing import Change, Pair
from waypost.reports import Report
from waypost.runs import codec
from waypost.runs.budgets import caps
from waypost.runs.errors import Refused
from waypost.runs.masking import Mask
from waypost.runs.models import Meter, Reason, Run, Status, Step, Wait
from waypost.runs.state import blobs, secrets
from waypost.tools.models import Reuse


def plan_report(run: Run, from_step: str | None, *, observe: bool = False) -> Report:
    """What a fork would do, as things stand. Nothing is changed."""
    original = family.root_of(run)
    observe, cut = observe or original.observe, cuts.find(run, from_step)
    try:
        starting.require_possible(original, observe=observe)
        refusal = None
    except Refused as error:
        refusal = str(error)
    copied = {
        (part.run.id, key)
        for part, _ in copying.parts(original, cut)
        for key in part.steps.values_list("key", flat=True)
    }
    tree = family.tree_ids(original.id)
    steps = Step.objects.filter(run__in=tree).exclude(key__regex=cuts.UNDO_KEY).order_by("id")
    rows = steps.exclude(kind__in=("turn", "loop")).values_list("id", "run", "key", "kind", "name")
    later = [(id, kind, name) for id, run_id, key, kind, name in rows if (run_id, key) not in copied]
    models = [id for id, kind, _ in later if kind == "model"]
    reused = Reuse.objects.filter(run__in=tree).values_list("effect", "run", "step_key")
    inherited = {effect for effect, *call in reused if tuple(call) in copied}
    effects = list(family.standing(original).defer("result"))
    writing = {effect.tool for effect in effects}
    stopped = family.roots(original).filter(observe=False, ended_at=None)
    mask = secrets.mask(original.id)
    return {
        "run": str(original.id),
        "observe": observe,
        "refused": refusal and mask.text(refusal),
        "cut": {"run": str(cut.run_id), "step": mask.text(cut.key) or None, "why": cut.why},
        "cancels": [] if observe else [str(one.id) for one in stopped],
        "copied": len(rows) - len(later),
        "again": [
            {"kind": kind, "name": mask.text(name), "calls": count, "wrote": name in writing}
            for (kind, name), count in Counter((kind, name.partition(":")[0]) for _, kind, name in later).items()
        ],
        "model_calls": len(models),
        "model_cost": caps.plain(rehearsing.cost_of(Step.objects.filter(id__in=models))),
        "writes": [
            report | {"copied": effect.id in inherited or (effect.run_id, effect.step_key) in copied}
            for effect, report in zip(effects, reports.each(reports.effect_report, effects), strict=True)
        ],
    }


def comparison_report(fork: Run, most: int | None = None) -> Report:
    """A fork beside its original, from the first call that differs."""
    every = comparing.pairs(require_comparable(fork))
    differing = comparing.from_first_difference(every)
    return {
        "run": str(fork.id),
        "original": str(fork.forked_from),
        "same": len(every) - len(differing),
        "calls": pair_reports(fork, differing[:most]),
        "more": len(differing) - len(differing[:most]),
        "ending": ending_report(fork),
    }


def require_comparable(fork: Run) -> Run:
    if fork.forked_from is None:
        raise Refused(f"Run {fork.id} is not a fork, so there is nothing to compare it with.")
    if not Run.objects.filter(id=fork.forked_from).exists():
        raise Refused(f"Run {fork.id} was forked from run {fork.forked_from}, which has been pruned.")
    return fork


def _mask_of_both(fork: Run) -> Mask:
    """The original of an observing fork goes on, and may learn of more secrets."""
    return Mask(value for mask in secrets.masks([fork.id, fork.forked_from]).values() for value in mask.values)


def ending_report(fork: Run) -> Report:
    mask, runs = _mask_of_both(fork), Run.objects.in_bulk([fork.forked_from, fork.id])
    old, new = (
        {"status": run.status, "result": mask.data(blobs.readable(run.result))}
        for run in (runs[fork.forked_from], runs[fork.id])
    )
    return {"old": old, "new": new}


def pair_reports(fork: Run, pairs: Sequence[Pair]) -> list[Report]:
    ids = [call.id for pair in pairs for call in (pair.old, pair.new) if call]
    steps = Step.objects.select_related("checkpoint").in_bulk(ids)
    mask = _mask_of_both(fork)

    def side(call: comparing.Call | None) -> Report | None:
        if call is None:
            return None
        step = steps[call.id]
        arguments = blobs.readable(step.inputs)
        output = reports.shown_output(step, step.checkpoint) if call.output else None
        if step.kind == "model":
            # The rest is hashes of the conversation, with which a secret in it could be guessed at leisure.
            arguments = {"prompt": arguments["prompt"]} if arguments.get("prompt") else {}
            output = comparing.gist(output)
        facts = {"run": str(call.run_id), "status": call.status, "via": call.via or None}
        return facts | mask.data({"arguments": arguments, "output": output})

    def changes(old: Report | None, new: Report | None, change: Change) -> list[str]:
        field = {Change.ARGUMENTS: "arguments", Change.OUTCOME: "output"}.get(change)
        return list(codec.differences(old[field], new[field]))[:10] if old and new and field else []

    found = []
    for pair in pairs:
        call, old, new = pair.call, side(pair.old), side(pair.new)
        facts = {
            "step": mask.text(call.key),
            "kind": call.kind,
            "name": mask.text(call.name),
            "change": str(pair.change),
        }
        differences = changes(old, new, pair.change) + ["it is given other files"] * pair.has_other_files
        found.append(facts | {"differences": differences, "old": old, "new": new})
    return found


def rehearsal_report(rehearsal: Run, left: Sequence[Wait], *, compare_results: bool = True) -> Report:
    """`difference` is the first write or question that differs, and `cause` an earlier call with another outcome."""
    every, ending, mask = comparing.pairs(rehearsal), ending_report(rehearsal), secrets.mask(rehearsal.id)
    is_cut_short = rehearsal.reason == Reason.BUDGET_EXCEEDED or (
        rehearsal.status == Status.CANCELLED
        and all(wait.reason in (Reason.BUDGET_EXCEEDED, *rehearsing.PASSING) for wait in left)
    )
    # What it did not come to says nothing about the code.
    judged = [pair for pair in every if pair.new] if is_cut_short else every
    act = comparing.first_other_act(judged, rehearsing.acts(rehearsal))
    old, new = ending["old"], ending["new"]
    ends_otherwise = old["status"] != new["status"] or (compare_results and old["result"] != new["result"])
    verdict = "differs" if act or (ends_otherwise and not is_cut_short) else "unfinished" if is_cut_short else "same"
    # A new prompt that got the old answer is no cause.
    first = (
        next((pair for pair in judged if pair is act or not pair.ends_alike), None) if verdict == "differs" else None
    )
    difference, cause = (
        pair and pair_reports(rehearsal, [pair])[0]
        for pair in (act or first, first if act and act is not first else None)
    )
    meter = Meter.objects.filter(run=rehearsal).first()
    return {
        "run": str(rehearsal.forked_from),
        "rehearsal": str(rehearsal.id),
        "verdict": verdict,
        "difference": difference,
        "cause": cause,
        "unsteady_steps": [] if verdict == "same" else [mask.text(name) for name in comparing.unsteady_steps(every)],
        "ending": ending,
        "detail": None
        if rehearsal.status == Status.SUCCEEDED
        else mask.text(left[0].detail if left else rehearsal.detail),
        "cost": caps.plain(meter.cost if meter else Decimal(0)),
    }
