"""Plan, then execute: one model writes the steps, a cheaper one carries them out, and only the tail is replanned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from waypost import Description, StepFailed, current_run, generate, progress, step, tool, tool_spec
from waypost.patterns.looping import ToolLoop
from waypost.patterns.toolbox import Function, permitted
from waypost.patterns.wording import as_text, bullets, joined, latest_actions, section, shortened

MAX_STEPS = 50
RESULT_CHARACTERS = 2000

PLANNING = (
    "Write a plan of as few steps as the goal needs. A simpler model carries out one step at a time. It sees the "
    "data and the results of earlier steps, and can call only the tools that you list for that step. "
    "Refer to the data instead of copying it, so that the plan also serves for other data."
)
EXECUTING = (
    "Carry out your step of the plan, and no other. Report it as done, with what later steps need to know. "
    "If it cannot be done as written, or the rest of the plan no longer makes sense, report that it diverged, and why."
)


@dataclass(frozen=True)
class PlanStep:
    instruction: str
    # The names of the only tools that this step may call.
    tools: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    goal: str
    steps: tuple[PlanStep, ...]
    version: int = 1
    # How many steps were finished under earlier versions, and why the rest was written anew.
    kept: int = 0
    reason: str = ""


@dataclass(frozen=True)
class Executed:
    """The plan as it stood at the end, and the result of each of its steps."""

    plan: Plan
    results: tuple[str, ...]


@dataclass(frozen=True)
class StepReport:
    outcome: Literal["done", "diverged"]
    result: str


@step(name="patterns.plan_version")
def plan_version(plan: Plan) -> Plan:
    """Stores each version under one name, by which the console finds it."""
    return plan


def _describe(goal: str, steps: list[PlanStep]) -> Description:
    lines = {f"Step {number}": _line(one) for number, one in enumerate(steps, 1)}
    return Description(f"Carry out a plan for: {shortened(goal, 200)}", evidence={"Plan": lines})


@tool(name="patterns.approve_plan", read_only=True, approval=True, describe=_describe, simulate=lambda steps: steps)
def approve_plan(goal: str, steps: list[PlanStep]) -> list[PlanStep]:
    """Let these steps be carried out. A reviewer may edit them first."""
    return steps


def plan_and_execute(
    goal: str,
    tools: Sequence[Function],
    *,
    data: Any = None,
    plan: Plan | None = None,
    approve: bool = False,
    planner: str = "planner",
    executor: str = "executor",
    instructions: str | None = None,
    constraints: Sequence[str] = (),
    max_replans: int = 3,
    max_turns: int = 20,
    stream: bool = False,
) -> Executed:
    """Works towards the goal on `data`, which is text or plain JSON. With `plan`, no planner is asked unless it fails.

    Raises Rejected if a reviewer turns a plan down, and StepFailed with the error_type MaxReplans.
    """
    allowed, approving = current_run().tools, tool_spec(approve_plan).name
    if approve and allowed is not None and approving not in allowed:
        raise ValueError(f"approve=True calls the tool {approving}, so tools= of the agent must list it.")
    by_name = {tool_spec(one).name: one for one in permitted(tools)}
    shown = "" if data is None else as_text(data)
    rules = [constraints] if isinstance(constraints, str) else constraints
    work = _Work(goal, by_name, shown, approve, planner, executor, instructions, rules, max_turns, stream)
    current, replans = work.adopt(plan.steps if plan else work.draft(), plan.version if plan else 1), 0
    while len(work.results) < len(current.steps):
        if (divergence := work.execute_next(current)) is None:
            continue
        if (replans := replans + 1) > max_replans:
            problem = f"The plan still diverged after max_replans={max_replans}. {divergence}"
            raise StepFailed(problem, error_type="MaxReplans")
        current = work.adopt(work.draft(current, divergence), current.version + 1, divergence)
    return Executed(current, tuple(work.results))


@dataclass
class _Work:
    goal: str
    tools: dict[str, Function]
    data: str
    approve: bool
    planner: str
    executor: str
    instructions: str | None
    constraints: Sequence[str]
    max_turns: int
    stream: bool
    finished: list[PlanStep] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    # What was done to the world so far, by steps that diverged too.
    actions: list[str] = field(default_factory=list)
    action_counts: Counter[str] = field(default_factory=Counter)

    def draft(self, earlier: Plan | None = None, divergence: str = "") -> Sequence[PlanStep]:
        """The steps that remain."""
        specs = [tool_spec(one) for one in self.tools.values()]
        prompt = joined(
            section("Goal", self.goal),
            section("Data", self.data),
            section("Tools", bullets(f"{one.name}: {one.description} {as_text(one.schema)}" for one in specs)),
            section("The plan so far", self._standing(earlier) if earlier else ""),
            section("What went differently", divergence),
            "Write only the steps that remain, in the place of those that are not done." if earlier else "",
        )
        instructions = joined(PLANNING, self.instructions, section("Constraints", bullets(self.constraints)))
        output = _draft_model(tuple(self.tools), fewest=0 if earlier else 1)
        drafted = generate(prompt, model=self.planner, instructions=instructions, output=output, name="planner")
        return [PlanStep(one.instruction, tuple(one.tools)) for one in drafted.steps]

    def adopt(self, tail: Sequence[PlanStep], version: int, reason: str = "") -> Plan:
        if self.approve:
            tail = approve_plan(self.goal, list(tail))
        return plan_version(Plan(self.goal, (*self.finished, *tail), version, len(self.finished), reason))

    def execute_next(self, plan: Plan) -> str | None:
        """Returns None if the step is done, and otherwise what went differently."""
        number, current = len(self.finished) + 1, plan.steps[len(self.finished)]
        # A stored or edited plan may name a tool that is gone.
        if missing := [name for name in current.tools if name not in self.tools]:
            return f"Step {number} needs {', '.join(missing)}, which this run does not have."
        work = ToolLoop(
            joined(f"Step {number} of the plan: {current.instruction}", section("Data", self.data)),
            [self.tools[name] for name in dict.fromkeys(current.tools)],
            model=self.executor,
            instructions=joined(EXECUTING, self.instructions),
            constraints=self.constraints,
            plan=joined(f"The goal: {self.goal}", self._standing(plan)),
            output=StepReport,
            max_turns=self.max_turns,
            stream=self.stream,
        )
        try:
            report = work.answer()
        except StepFailed as error:
            if not work.state.stopped:
                raise
            report = StepReport("diverged", str(error))
        self.actions += work.actions()
        self.action_counts += work.action_counts()
        if report.outcome == "diverged":
            return f"Step {number} diverged: {shortened(report.result, RESULT_CHARACTERS)}"
        self.finished.append(current)
        self.results.append(report.result)
        progress(number, len(plan.steps))
        return None

    def _standing(self, plan: Plan) -> str:
        lines = [f"{number}. {_line(one)}" for number, one in enumerate(plan.steps, 1)]
        for place, result in enumerate(self.results):
            lines[place] += f" DONE: {shortened(result, RESULT_CHARACTERS)}"
        done = bullets(latest_actions(self.actions[-MAX_STEPS:], self.action_counts))
        return joined("\n".join(lines), done and f"Already done, and not to be repeated:\n{done}")


def _line(one: PlanStep) -> str:
    return f"{one.instruction} (tools: {', '.join(one.tools) or 'none'})"


def _draft_model(names: tuple[str, ...], fewest: int) -> Any:
    """A schema that names the tools, so that a step with an unknown one is sent back for repair."""
    from pydantic import Field, create_model

    tools: Any = (list[Literal[names]], ...) if names else (list[str], Field(max_length=0))  # type: ignore[valid-type]
    one = create_model("Step", instruction=(str, Field(min_length=1)), tools=tools)
    return create_model("Draft", steps=(list[one], Field(min_length=fewest, max_length=MAX_STEPS)))  # type: ignore[valid-type]
