"""Chooses the model for a request among a name and its fallbacks, and reserves the request's worst case."""

from dataclasses import dataclass, replace
from typing import Any

from waypost.runs.budgets import charging, stopping, terms
from waypost.runs.budgets.terms import Terms
from waypost.runs.database import prepared
from waypost.runs.engine.live_step import OPEN_STEP, LiveStep
from waypost.runs.errors import Refused
from waypost.runs.models import Charge, Reason, Wait
from waypost.tools.llm import catalog
from waypost.tools.llm.catalog import Entry
from waypost.tools.llm.pricing import WorstCase
from waypost.tools.llm.transcribing import ASKED, Transcriber
from waypost.tools.models import Provider
from waypost.tools.providers import queue

# After so many failures of one call at a provider, that call tries the next model first.
FAILURES_PER_TURN = 3
MODEL_BEFORE = """
SELECT (SELECT model FROM waypost_charge WHERE run_id = %s AND name = %s AND kind = 'model' ORDER BY id DESC LIMIT 1)"""
RESERVE = charging.reserving(f"AND {catalog.UNCHANGED} AND {queue.IS_CLEAR}", f", step AS ({OPEN_STEP}), {ASKED}")


@dataclass(frozen=True)
class Choice:
    """The named model, and those of its fallbacks that can be used."""

    name: str
    entries: list[Entry]
    seen: dict[str, Any]
    # From an earlier call of this pass. The reservation finds out whether it still holds.
    is_remembered: bool = False


def remembered(step: LiveStep, name: str) -> Choice | None:
    return None if step.saved else step.session.memo.get(f"choice {name}")


def was_clear(step: LiveStep, name: str) -> bool:
    """Whether that model's provider needed no lock at this pass's latest reservation."""
    return f"choice {name}" in step.session.memo


def read(step: LiveStep, name: str) -> Choice:
    """Blocks the call if the named model cannot be used."""
    step.session.memo.pop(f"choice {name}", None)
    try:
        rows = step.journal.read(lambda: catalog.with_fallbacks(name))
    except Refused as error:
        step.wait(Reason.ERROR, f"{step} cannot start. {error}", topic=catalog.TOPIC)
    first, *others = map(Entry.of, rows)
    if problem := first.problem():
        step.wait(Reason.ERROR, f"{step} cannot start. {problem}", topic=catalog.TOPIC)
    return Choice(name, [first, *(entry for entry in others if not entry.problem())], catalog.as_seen(rows))


def with_room(candidates: list[Entry], earlier: list[Charge]) -> list[Entry]:
    """Those that may hold a request which others have refused as too long."""
    refusing = {charge.model for charge in earlier if charge.outcome == Charge.Outcome.OVERFLOW}
    too_small = max((one.context_size or 0 for one in candidates if one.row.spec in refusing), default=0)
    return [one for one in candidates if one.row.spec not in refusing and (one.context_size or 2**62) > too_small]


def least_failed_first(candidates: list[Entry], earlier: list[Charge]) -> list[Entry]:
    """One call alone opens no breaker, and still gets its fallback."""
    failed = [(one.provider, one.model) for one in earlier if one.outcome == Charge.Outcome.OUTAGE]
    return sorted(candidates, key=lambda one: failed.count((one.service, one.row.spec)) // FAILURES_PER_TURN)


def admit(
    step: LiveStep, choice: Choice, cases: list[WorstCase], transcriber: Transcriber
) -> tuple[WorstCase, Charge] | None:
    """Returns once a request may be sent, or with None if what was remembered does not allow it."""
    memo, name, is_clear = step.session.memo, choice.name, False

    def reserve(case: WorstCase, under: Terms | None) -> tuple[WorstCase, Charge] | None:
        row = case.entry.row
        values = step.values() | choice.seen | transcriber.asked(case.entry)
        values |= {"charged": row.name, "model": row.spec, "provider": case.entry.service}
        if not (charge := charging.reserve(step, under, case.cost, case.tokens, sql=RESERVE, **values)):
            return None
        step.remember()
        return case, charge

    def check_and_reserve(case: WorstCase) -> tuple[WorstCase, Charge]:
        row = case.entry.row
        if (was := memo.get(f"model {row.name}")) is None:
            [(was,)] = prepared.rows(MODEL_BEFORE, [step.session.run.id, row.name])
        reserved = reserve(case, charging.make_room(step, case.cost, case.tokens))
        assert reserved is not None
        if was not in (None, row.spec):
            step.log("version.changed", what="model", detail=f"The model {row.name} changed from {was} to {row.spec}.")
        if row.name != name:
            step.log("model.fallback", detail=f"The model {row.name} ({row.spec}) stands in for {name}.")
        return reserved

    def choose() -> tuple[WorstCase, Charge] | Wait:
        """Only a provider that is out of service is passed over, not a busy one."""
        nonlocal is_clear
        if is_clear := queue.is_clear(cases[0].entry.service):
            return check_and_reserve(cases[0])
        providers = {service: queue.lock(service) for service in sorted({case.entry.service for case in cases})}
        passed_over = []
        for case in cases:
            provider = providers[case.entry.service]
            if not (why := queue.obstacle(step, provider)):
                return check_and_reserve(case)
            if provider.state not in queue.OUT:
                return queue.join(step, provider, why, model=name)
            passed_over.append((provider, why))
        provider, why = min(passed_over, key=lambda one: one[0].state == Provider.State.SUSPENDED)
        return queue.join(step, provider, why, model=name)

    if choice.is_remembered:
        return reserve(cases[0], terms.remembered(step.session))
    case, charge = stopping.decide(step, choose)
    memo[f"model {charge.name}"] = charge.model
    if is_clear and charge.name == name:
        memo[f"choice {name}"] = replace(choice, is_remembered=True)
    return case, charge
