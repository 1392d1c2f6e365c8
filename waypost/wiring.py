"""Joins approvals, tools and the rest to the engine, through its seam."""

from collections.abc import Callable

from django.conf import settings
from django.db.models.signals import post_save

from waypost.approvals import requests
from waypost.approvals.models import Request
from waypost.forks import family, playing, starting
from waypost.notes import models as notes
from waypost.notify.dispatch import Dispatcher
from waypost.runs.budgets import charging, raising, steps
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.session import Session
from waypost.runs.models import BudgetPolicy, Run, Tenant
from waypost.runs.state import seam
from waypost.schedules import firing
from waypost.telemetry import logs
from waypost.tools.effects import approval, late, ledger, reliance, resuming, undoing
from waypost.tools.effects.step_writes import StepWrites
from waypost.tools.llm import catalog
from waypost.tools.models import LanguageModel, Provider, Reuse
from waypost.tools.models.effect import WENT_OUT
from waypost.tools.providers import queue


class Wiring(seam.Above[Session, LiveStep]):
    left_open = f"{requests.PENDING} UNION ALL {ledger.HELD}"

    reach_approval_deadline = staticmethod(requests.reach_deadline)
    calls_left_behind = staticmethod(requests.withdraw_left_behind)
    has_open_intents = staticmethod(ledger.has_open_intents)
    question_undo = staticmethod(reliance.ask)
    describe_edit = staticmethod(approval.describe_edit)
    doubt_killed_call = staticmethod(late.doubt_killed)
    recheck = staticmethod(resuming.recheck_all)
    settle_intents = staticmethod(resuming.settle_all)
    step_writes = staticmethod(StepWrites)
    fork = staticmethod(playing.fork_of)
    count_step = staticmethod(steps.count)
    dedicate_logging = staticmethod(logs.dedicate_logging)

    def __init__(self) -> None:
        self.sweeps: list[Callable[[], object]] = [
            Dispatcher().sweep,
            firing.fire_due,
            queue.keep_moving,
            charging.book_lost,
            starting.start_ready,
        ]
        if settings.EXPORTS_TRACES:
            from waypost.telemetry.exporting import Exporter

            self.sweeps.append(Exporter().keep_running)

    def run_stopping(self, run: Run) -> None:
        ledger.abandon_proposals(run)
        requests.withdraw_all(run)

    def run_ended(self, run: Run) -> None:
        self.run_stopping(run)
        if run.stop == Run.Stop.UNDO:
            ledger.release_what_was_not_undone(run)

    def handed_over(self, run: Run, successor: Run) -> None:
        notes.pass_on(run, successor)
        firing.follow(run, successor)

    def unreached_tools(self, run: Run) -> list[str]:
        return sorted(set(family.unreached(family.root_of(run)).values_list("tool", flat=True)))

    def withdraw_call(self, run: Run, key: str) -> bool:
        if is_unsent := ledger.abandon_call(run, key):
            requests.withdraw_left_behind(run, {key}, "The call was cancelled.")
        return is_unsent

    def sent_or_approved(self, run: Run) -> set[str]:
        sent = run.effects.filter(status__in=WENT_OUT).values_list("step_key", flat=True)
        approved = run.requests.filter(kind=Request.Kind.APPROVAL, status=Request.Status.APPROVED)
        inherited = run.reuses.filter(how=Reuse.How.INHERITED).values_list("step_key", flat=True)
        return {*sent, *inherited, *approved.values_list("step_key", flat=True)}

    def wind_down(self, session: Session) -> None:
        resuming.settle_before_ending(session)
        undoing.undo_all(session)


def connect() -> None:
    seam.above = Wiring()
    post_save.connect(raising.policy_changed, sender=BudgetPolicy)
    post_save.connect(raising.tenant_changed, sender=Tenant)
    post_save.connect(queue.limits_changed, sender=Provider)
    post_save.connect(catalog.model_changed, sender=LanguageModel)
