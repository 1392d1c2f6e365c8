"""Chooses the model for a request among a name and its fallbacks, and reserves the request's worst case."""

from collections.abc import Callable

from waypost.runs.budgets import charging, stopping
from waypost.runs.database import prepared
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.errors import Refused
from waypost.runs.models import Charge, Reason, Wait
from waypost.tools.llm import catalog
from waypost.tools.llm.catalog import Entry
from waypost.tools.llm.pricing import WorstCase
from waypost.tools.models import Provider
from waypost.tools.providers import queue

# After so many failures of one call at a provider, that call tries the next model first.
FAILURES_PER_TURN = 3
MODEL_BEFORE = """
SELECT (SELECT model FROM waypost_charge WHERE run_id = %s AND name = %s AND kind = 'model' ORDER BY id DESC LIMIT 1)"""


def entries(step: LiveStep, name: str) -> list[Entry]:
    """The named model and those of its fallbacks that can be used. Blocks the call if that model cannot."""
    try:
        rows = step.journal.read(lambda: catalog.with_fallbacks(name))
    except Refused as error:
        step.wait(Reason.ERROR, f"{step} cannot start. {error}", topic=catalog.TOPIC)
    first, *others = map(Entry.of, rows)
    if problem := first.problem():
        step.wait(Reason.ERROR, f"{step} cannot start. {problem}", topic=catalog.TOPIC)
    return [first, *(entry for entry in others if not entry.problem())]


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
    step: LiveStep, name: str, cases: list[WorstCase], on_reserved: Callable[[Entry, Charge], None]
) -> tuple[WorstCase, Charge]:
    """Returns once a request may be sent. Only a provider that is out of service is passed over, not a busy one."""

    def reserved(case: WorstCase) -> tuple[WorstCase, Charge]:
        on_reserved(case.entry, charge := _reserve(step, name, case))
        return case, charge

    def choose() -> tuple[WorstCase, Charge] | Wait:
        if queue.is_clear(cases[0].entry.service):
            return reserved(cases[0])
        providers = {service: queue.lock(service) for service in sorted({case.entry.service for case in cases})}
        passed_over = []
        for case in cases:
            provider = providers[case.entry.service]
            if not (why := queue.obstacle(step, provider)):
                return reserved(case)
            if provider.state not in queue.OUT:
                return queue.join(step, provider, why, model=name)
            passed_over.append((provider, why))
        provider, why = min(passed_over, key=lambda one: one[0].state == Provider.State.SUSPENDED)
        return queue.join(step, provider, why, model=name)

    case, charge = stopping.decide(step, choose)
    step.session.memo[f"model {charge.name}"] = charge.model
    return case, charge


def _reserve(step: LiveStep, name: str, case: WorstCase) -> Charge:
    row = case.entry.row
    if (was := step.session.memo.get(f"model {row.name}")) is None:
        [(was,)] = prepared.rows(MODEL_BEFORE, [step.session.run.id, row.name])
    # Before the meters are locked, which other runs wait for.
    step.open()
    charge = charging.reserve(
        step,
        case.cost,
        case.tokens,
        kind=Charge.Kind.MODEL,
        name=row.name,
        model=row.spec,
        provider=case.entry.service,
    )
    if was not in (None, row.spec):
        step.log("version.changed", what="model", detail=f"The model {row.name} changed from {was} to {row.spec}.")
    if row.name != name:
        step.log("model.fallback", detail=f"The model {row.name} ({row.spec}) stands in for {name}.")
    return charge
