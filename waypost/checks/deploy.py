"""Replays every open run against the code at hand, and checks that code against what admins have set up."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db import InterfaceError, OperationalError

from waypost.approvals.models import Rule
from waypost.runs import conf
from waypost.runs.database import clock, sql
from waypost.runs.declarations import registry
from waypost.runs.declarations.definitions import AgentDefinition
from waypost.runs.engine import execution, grants
from waypost.runs.engine.interrupts import JournalError
from waypost.runs.engine.session import DryRun
from waypost.runs.errors import describe
from waypost.runs.guard import source
from waypost.runs.models import BLOCKED_REASONS, BudgetPolicy, Reason, RetryPolicy, Run, Worker
from waypost.runs.models.policies import DEFAULT
from waypost.runs.state import seam, secrets, waits
from waypost.tools.effects import renaming

Finding = dict[str, Any]


@dataclass
class DeployReport:
    checked: int = 0
    would_block: list[Finding] = field(default_factory=list)
    already_blocked: list[Finding] = field(default_factory=list)
    partly_checked: list[Finding] = field(default_factory=list)
    narrower: list[Finding] = field(default_factory=list)
    oversleeping: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    identities: list[Finding] = field(default_factory=list)
    rules: list[Finding] = field(default_factory=list)
    policies: list[Finding] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not (self.would_block or self.identities or self.rules or self.policies)


def check() -> DeployReport:
    with sql.snapshot():
        report = DeployReport(
            identities=list(_lost_identities()), rules=list(_broken_rules()), policies=list(_missing_policies())
        )
        open_runs = (
            Run.objects.filter(ended_at=None).exclude(agent__startswith=registry.OWN_PREFIX).order_by("created_at")
        )
        ids: list[UUID] = list(open_runs.values_list("id", flat=True))
    report.warnings = [line for agent in registry.agents() for line in source.unrecorded(agent)]
    for run_id in ids:
        # One snapshot for each run: its row and its journal must agree, and a long one would hold up vacuuming.
        with sql.snapshot():
            if run := open_runs.filter(id=run_id).first():
                report.checked += 1
                _check_run(run, report)
    return report


def _check_run(run: Run, report: DeployReport) -> None:
    def finding(reason: str | None, detail: str) -> Finding:
        detail = secrets.mask(run.id).text(detail)
        return {"id": str(run.id), "agent": run.agent, "version": run.version, "reason": reason, "detail": detail}

    standing = list(waits.open_for(run.id).filter(reason__in=BLOCKED_REASONS).values_list("reason", "detail"))
    blocks, unchecked = _foresee(run)
    # Another change of code is another problem, but a message may name a line, and lines move.
    known = [reason for reason, _ in standing if reason != Reason.CODE_CHANGED]
    if new := [block for block in blocks if block not in standing and block[0] not in known]:
        report.would_block.append(finding(*new[0]))
    elif standing:
        report.already_blocked.append(finding(*standing[0]))
    elif unchecked:
        report.partly_checked.append(finding(None, unchecked))
    if withheld := _withheld_tools(run):
        report.narrower.append(finding(None, f"It blocks for `resume --accept` if it calls {withheld}."))
    if timer := waits.open_for(run.id).filter(reason=Reason.TIMER, due_at__gt=run.deadline).first():
        detail = (
            f"Its {timer.key} lasts beyond its deadline, so it will fail at {clock.in_words(run.deadline)}. "
            f"An admin can give it longer: `{conf.program()} budget {run.id} --raise duration=SECONDS`."
        )
        report.oversleeping.append(finding(None, detail))


def _withheld_tools(run: Run) -> str:
    agent = registry.find("agent", run.agent, run.version)
    if run.stop or run.tools is None or not isinstance(agent, AgentDefinition):
        return ""
    declared = grants.declared(run, agent)
    if (granted := grants.granted(run, declared)) is None:
        return ""
    if declared is None:
        return f"a tool other than {', '.join(sorted(granted))}" if granted else "any tool"
    return " or ".join(sorted(declared - granted))


def _foresee(run: Run) -> tuple[list[tuple[str, str]], str]:
    """The blocks that the run would meet, and what kept replay from seeing all of its journal."""
    agent = registry.find("agent", run.agent, run.version)
    if not isinstance(agent, AgentDefinition):
        return [(Reason.VERSION_MISSING.value, _version_gone(run))], ""
    if run.stop:
        return [], ""  # It is wound down without a replay.
    actions = dict(run.steps.filter(kind="tool", folded=False).values_list("key", "name"))
    recorded = run.steps.filter(folded=False, checkpoint__isnull=False).count()
    try:
        dry_run = execution.play_dry(run, agent, read_sources=False, past_sleeps=True)
    except JournalError as error:
        if isinstance(error.__cause__, OperationalError | InterfaceError):
            raise error.__cause__ from None
        return [(Reason.ERROR.value, f"Replaying it failed: {describe(error)}")], ""
    if dry_run.blocks:
        return [(str(reason), detail) for reason, detail in dry_run.blocks], ""
    if dry_run.passed_over and not dry_run.ending and (missed := _writes_passed_over(run, dry_run.passed_over)):
        detail = (
            f"The code comes to where the run waits without the recorded {missed[0]}, which went out or was approved. "
            "Unless it makes that call later, the run blocks at its next new tool call or at its end."
        )
        return [(Reason.CODE_CHANGED.value, detail)], ""
    return _beyond_new_calls(dry_run, actions, recorded)


def _beyond_new_calls(dry_run: DryRun, actions: dict[str, str], recorded: int) -> tuple[list[tuple[str, str]], str]:
    """Replay cannot pass an added step without running it, but a tool that is gone shows even so."""
    added = next((call.removesuffix(" (new)") for call in dry_run.next_calls if call.endswith("(new)")), None)
    if added is None:
        missed = min(dry_run.passed_over, default=None)
        return [], f"Replay came to where the run waits without the recorded {missed}." if missed else ""
    reused = set(dry_run.reused)
    if gone := [key for key, name in actions.items() if key not in reused and not registry.find("tool", name)]:
        detail = f"It has recorded {gone[0]}, and this code has no such tool, so its next new tool call would block."
        return [(Reason.CODE_CHANGED.value, detail)], ""
    if recorded > len(reused) or not reused.issuperset(actions):
        return [], f"Replay stopped at the new {added}, before it had come to every recorded call."
    return [], ""


def _writes_passed_over(run: Run, passed_over: set[str]) -> list[str]:
    """A call that holds others, such as a loop, stands for their writes."""
    spawns = run.steps.filter(kind="spawn").values_list("key", flat=True)
    inside = tuple(f"{key}[" for key in passed_over)
    return sorted(
        key for key in {*spawns, *seam.above.sent_or_approved(run)} if key in passed_over or key.startswith(inside)
    )


def _lost_identities() -> Iterator[Finding]:
    for tool, count in renaming.orphaned().items():
        detail = f"It holds once= identities ({count:,}), and this code has no such tool with once=."
        yield {"tool": tool, "identities": count, "detail": f"{detail} {renaming.advice(tool)}"}


def _version_gone(run: Run) -> str:
    versions = [str(agent.version) for agent in registry.agents() if agent.name == run.agent]
    has = f"has {run.agent} only in version {', '.join(versions)}" if versions else f"has no agent {run.agent}"
    serving = Worker.objects.serving(run.agent, run.version).exists()
    advice = "Keep that version in the code" + (", or keep running a worker that serves it now" if serving else "")
    return f"It needs version {run.version}, and this code {has}. {advice}."


def _broken_rules() -> Iterator[Finding]:
    for rule in Rule.objects.filter(enabled=True).exclude(tool=Rule.ANY_TOOL).order_by("name"):
        if registry.find("tool", rule.tool) is None:
            detail = f"This code has no tool {rule.tool}, so the rule guards nothing. Change or disable it."
            yield {"rule": rule.name, "tool": rule.tool, "detail": detail}


def _missing_policies() -> Iterator[Finding]:
    for model, kinds, option in (
        (BudgetPolicy, ["agent"], "policy"),
        (RetryPolicy, ["step", "source", "tool"], "retry"),
    ):
        known = {DEFAULT, *model._default_manager.values_list("name", flat=True)}
        for definition in (one for kind in kinds for one in registry.everything(kind)):
            if (name := getattr(definition, option, None)) and name not in known:
                detail = f"{definition} names the {model._meta.verbose_name} {name}, which an admin must add."
                yield {"policy": name, "used_by": str(definition), "detail": detail}
