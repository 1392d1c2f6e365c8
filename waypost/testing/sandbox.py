"""Runs agents in the test's own process, on the real engine, with a clock that can be moved."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Self
from uuid import UUID

from django.contrib.auth import get_user_model
from django.db import connection
from django.db.models import Q

from waypost import reports
from waypost._outside import submit
from waypost.approvals import decisions, roles, tenant_grants
from waypost.approvals.models import Request, TenantGrant
from waypost.forks import starting, undoing
from waypost.runs import codec
from waypost.runs.control import operating, signals
from waypost.runs.database import clock, prepared, sql
from waypost.runs.declarations import registry
from waypost.runs.durations import Duration, to_timedelta
from waypost.runs.engine.execution import execute
from waypost.runs.engine.watch import Host
from waypost.runs.errors import UsageError
from waypost.runs.guard import source
from waypost.runs.models import Run, Status, Tenant
from waypost.runs.state import blobs, broker, chains, lifecycle
from waypost.runs.worker import sweeper
from waypost.runs.workspace import contents, history, trees
from waypost.testing.replaying import REPLAYED, replay
from waypost.testing.scripted_model import ScriptedModel
from waypost.tools.effects import resolving
from waypost.tools.llm import catalog

# Given a request as `approvals --json` shows it: True approves, a dict approves with that edit, text rejects with
# that reason, and None leaves it waiting.
Script = Callable[[reports.Report], bool | dict[str, Any] | str | None]

NOW_AND_NEXT_TIMERS = """
SELECT statement_timestamp() + %s, (SELECT min(due_at) FROM waypost_wait WHERE closed_at IS NULL),
    (SELECT min(deadline) FROM waypost_run WHERE ended_at IS NULL AND stop = '')
"""


class Sandbox:
    """A context manager. Timeouts of steps and tools are not enforced here: that takes a real worker."""

    def __init__(self, approvals: Script | None = None) -> None:
        self.script = approvals
        self.model = ScriptedModel()

    def __enter__(self) -> Self:
        name = str(connection.settings_dict["NAME"])
        if not name.startswith("test_"):
            raise UsageError(f"A Sandbox moves the clock of every run in its database, so it refuses {name!r}.")
        broker.muted, sql.may_idle, lifecycle.parents_rest = True, connection.in_atomic_block, False
        self.model.take_over(True)
        return self

    def __exit__(self, *_: object) -> None:
        clock.offset, broker.muted, sql.may_idle, lifecycle.parents_rest = timedelta(0), False, False, True
        self.model.take_over(False)

    def run(
        self, agent: Callable[..., Any] | str, input: Mapping[str, Any] | None = None, **options: Any
    ) -> "SandboxRun":
        """Submits the agent, with the options of `submit`, and runs it until it ends or waits."""
        if tenant := options.get("tenant"):
            Tenant.objects.get_or_create(name=tenant)
        run = SandboxRun(self, submit(agent, input, **options).id)
        self.settle()
        return run

    def settle(self) -> None:
        """Works until no run can move without time passing or a person acting."""
        self._work()
        while True:
            sweeper.sweep()
            if not self._work() and not self._follow_script():
                return

    def _work(self) -> bool:
        """Until no run is queued. Returns whether one was."""
        worked = False
        while run := _claim():
            execute(run, Host())
            self.model.raise_failure()
            _require_same_on_replay(run.id)
            worked = True
        return worked

    def advance(self, duration: Duration) -> None:
        """Lets that much time pass, stopping at every timer on the way."""
        until = clock.now() + to_timedelta(duration, "duration", allow_zero=True)
        while True:
            self.settle()
            [(now, *dues)] = prepared.rows(NOW_AND_NEXT_TIMERS, [clock.offset])
            if now >= until:
                return
            clock.offset += max(min(until, *filter(None, dues), until) - now, timedelta(0))

    def _follow_script(self) -> bool:
        if not self.script:
            return False
        pending = Request.objects.filter(status=Request.Status.PENDING, kind=Request.Kind.APPROVAL)
        for request in pending.order_by("created_at"):
            verdict = self.script(reports.request_report(request))
            if verdict is True or isinstance(verdict, dict):
                approve_fully(request, None if verdict is True else verdict)
            elif verdict is not None:
                decisions.reject(request, reviewer_for(request), verdict or "Rejected by the test.")
            if verdict is not None:
                return True
        return False


def _claim() -> Run | None:
    # Asking first is much cheaper than a claim that finds nothing.
    queued = prepared.rows("SELECT DISTINCT agent, version, isolated FROM waypost_run WHERE status = 'queued'")
    for isolated in (False, True):
        served = [(agent, version) for agent, version, apart in queued if apart == isolated]
        served = [one for one in served if registry.find("agent", *one)]
        if served and (run := lifecycle.claim("sandbox", served, isolated=isolated)):
            return run
    return None


def _require_same_on_replay(run_id: UUID) -> None:
    if (run := prepared.get(Run, run_id)).status in REPLAYED and (problems := replay(run)[0]):
        lines = source.unrecorded(registry.agent(run.agent, run.version))
        advice = " ".join(lines) or "Read the clock, chance and the outside in a step."
        raise AssertionError(f"Agent {run.agent} does not do the same on replay: {'; '.join(problems[:3])}. {advice}")


def reviewer_for(request: Request, number: int = 1) -> Any:
    model: Any = get_user_model()
    name = f"test-reviewer-{number}"
    login = name + "@example.com" * (model.get_email_field_name() == model.USERNAME_FIELD)
    user = model._default_manager.get_or_create(**{model.USERNAME_FIELD: login})[0]
    names = {roles.REVIEWER, *(need["group"] for need in request.requirements if need["group"])}
    user.groups.add(*map(roles.group_named, names))
    if request.tenant:
        tenant_grants.store(user, [TenantGrant.ALL])
    return user


def approve_fully(request: Request, edit: dict[str, Any] | None) -> None:
    """With as many reviewers as the request asks for."""
    while request.status == Request.Status.PENDING:
        request = decisions.approve(request, reviewer_for(request, request.decisions.count() + 1), edit=edit)
        edit = None


class SandboxRun:
    """One run in a Sandbox. Each action is followed by all the work that it makes possible."""

    id: str

    def __init__(self, sandbox: Sandbox, run_id: str) -> None:
        self._sandbox = sandbox
        self.id = run_id

    @property
    def _row(self) -> Run:
        return chains.current(prepared.get(Run, UUID(self.id)))

    @property
    def report(self) -> reports.Report:
        """What `show --json` prints."""
        return reports.run_report(self._row)

    @property
    def status(self) -> str:
        return self._row.status

    @property
    def reason(self) -> str:
        return self._row.reason

    @property
    def explanation(self) -> str:
        return reports.explanation(row := self._row, served={f"{row.agent}@{row.version}"})

    @property
    def result(self) -> Any:
        run = self._row
        if run.status != Status.SUCCEEDED or run.result is None:
            lacks_model = run.waits.filter(closed_at=None, topic=catalog.TOPIC).exists()
            advice = " A test can script the model, with sandbox.model.says()." * lacks_model
            raise AssertionError(f"The run has no result: it is {run.status}. {self.explanation}{advice}")
        return codec.decode_loosely(blobs.unpack(run.result), registry.agent(run.agent, run.version).returns)

    @property
    def files(self) -> dict[str, bytes]:
        """The regular files of its workspace, by path."""
        found = {path: one for path, one in trees.entries(history.latest(self._row.id)).items() if one.is_file}
        data = contents.read({one.content for one in found.values()})
        return {path: data[found[path].content] for path in sorted(found)}

    @property
    def effects(self) -> list[reports.Report]:
        return [reports.effect_report(effect) for effect in reports.effects_of(self._row, with_chain=True)]

    @property
    def approvals(self) -> list[reports.Report]:
        """The pending requests of this run and its descendants, oldest first."""
        pending = Request.objects.filter(status=Request.Status.PENDING).order_by("created_at")
        run = self._row
        own = Q(run=run) | Q(run__root=run) | (Q(run__root__chain_id=run.chain_id) if run.chain_id else Q())
        return [reports.request_report(one) for one in pending.filter(own)]

    def approve(self, request: reports.Report | None = None, *, edit: dict[str, Any] | None = None) -> None:
        """Approves that request, or the oldest pending one."""
        approve_fully(self._request(request), edit)
        self._sandbox.settle()

    def reject(self, request: reports.Report | None = None, *, reason: str = "Rejected by the test.") -> None:
        decisions.reject(found := self._request(request), reviewer_for(found), reason)
        self._sandbox.settle()

    def answer(self, value: Any, request: reports.Report | None = None) -> None:
        decisions.answer(found := self._request(request), reviewer_for(found), codec.readable(codec.encode(value)))
        self._sandbox.settle()

    def signal(self, name: str, payload: Any = None, key: str | None = None) -> None:
        signals.send(self._row, name, payload, key=key)
        self._sandbox.settle()

    def resolve(self, effect: reports.Report, *, happened: bool, result: Any = None) -> None:
        row, attempt = resolving.find(effect["id"])
        resolving.happened(row, result) if happened else resolving.did_not_happen(row, attempt)
        self._sandbox.settle()

    def resume(self, *, accept: bool = False) -> None:
        operating.resume(self._row, accept=accept)
        self._sandbox.settle()

    def cancel(self, *, undo: bool = False) -> None:
        operating.cancel(self._row, undo=undo)
        self._sandbox.settle()

    def fork(self, from_step: str | None = None, *, observe: bool = False) -> "SandboxRun":
        return self._follow(starting.fork(self._row, from_step, observe=observe))

    def undo(self, *, unreached: bool = False) -> "SandboxRun":
        """Of a run that has ended. Returns the run that does it."""
        return self._follow(undoing.undo(self._row, unreached=unreached))

    def _follow(self, new: Run) -> "SandboxRun":
        self._sandbox.settle()
        return SandboxRun(self._sandbox, str(new.id))

    def _request(self, chosen: reports.Report | None) -> Request:
        if chosen is None and not (chosen := next(iter(self.approvals), None)):
            raise AssertionError(f"Nothing waits for a decision: the run is {self.status}. {self.explanation}")
        return Request.objects.get(id=chosen["id"])
