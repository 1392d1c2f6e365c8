"""The tool loop: a model chooses among tools, turn after turn, until it has an answer."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from waypost import (
    Artifact,
    Done,
    Message,
    Recorded,
    Refused,
    StepFailed,
    ToolRequest,
    current_run,
    each,
    generate,
    last_call,
    loop,
    tool_spec,
)
from waypost.patterns import memory, wording
from waypost.patterns.compaction import Compactor, overflowed
from waypost.patterns.context import Context
from waypost.patterns.state import ARTIFACTS_KEPT, State
from waypost.patterns.toolbox import FINAL_ANSWER, Function, Toolbox
from waypost.patterns.wording import bullets, joined, section

if TYPE_CHECKING:
    from typing_extensions import TypeForm

NOTES_RECALLED = 50

T = TypeVar("T")


class LoopOptions(TypedDict, total=False):
    """Those that leave the type of the result alone."""

    model: str
    instructions: str | None
    constraints: Sequence[str]
    max_turns: int
    max_repeats: int
    window: int
    max_tokens: int | None
    stream: bool


@overload
def tool_loop(task: str, tools: Sequence[Function], **options: Unpack[LoopOptions]) -> str: ...
@overload
def tool_loop(task: str, tools: Sequence[Function], *, output: "TypeForm[T]", **options: Unpack[LoopOptions]) -> T: ...
@overload
def tool_loop(task: str, tools: Sequence[Function], *, output: Any, **options: Unpack[LoopOptions]) -> Any: ...
def tool_loop(
    task: str,
    tools: Sequence[Function],
    *,
    model: str = "default",
    instructions: str | None = None,
    constraints: Sequence[str] = (),
    output: Any = str,
    max_turns: int = 50,
    max_repeats: int = 3,
    window: int = 20,
    max_tokens: int | None = None,
    stream: bool = False,
) -> Any:
    """Lets the model work on the task with these tools, and returns its answer as `output`.

    Raises StepFailed with the error_type MaxTurns or Repeating if it does not come to an end.
    """
    return ToolLoop(**locals()).answer()


@dataclass
class ToolLoop:
    task: str
    tools: Sequence[Function]
    specialists: Sequence[Function] = ()
    model: str = "default"
    instructions: str | None = None
    constraints: Sequence[str] = ()
    plan: str = ""
    artifacts: Sequence[Artifact] = ()
    output: Any = str
    max_turns: int = 50
    max_repeats: int = 3
    window: int = 20
    max_tokens: int | None = None
    stream: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.task, str) or not self.task.strip():
            raise ValueError(f"A tool loop needs a task in words, not {self.task!r:.60}.")
        for option, least in (("max_turns", 1), ("max_repeats", 2), ("window", 1)):
            if type(value := getattr(self, option)) is not int or value < least:
                raise ValueError(f"{option}= must be a whole number from {least} up, not {value!r}.")
        constraints = [self.constraints] if isinstance(self.constraints, str) else self.constraints
        self._instructions = joined(self.instructions, section("Constraints", bullets(constraints)))
        self._toolbox = Toolbox(self.tools, self.specialists, self.output)
        ending = f"call {FINAL_ANSWER}" if self._toolbox.typed else "give your answer"
        self._context = self._new_context(reminder=f"Call a tool, or {ending} if you are done.")
        overhead = len(self._instructions) + len(repr(self._toolbox.specs))
        self._compactor = Compactor(self._context, self.model, self.window, overhead)
        self.state = State(artifacts=list(self.artifacts))

    def _new_context(self, reminder: str) -> Context:
        return Context(self.task, self.plan, reminder)

    def answer(self) -> Any:
        self.state = state = loop(self._turn, self.state)
        if state.stopped == "MaxTurns":
            raise StepFailed(f"The model had no answer after max_turns={self.max_turns}.", error_type=state.stopped)
        self._context.load(state)
        said = self._context.record(state.turns[-1][0]).result(Message)
        if state.stopped:
            last = ", ".join(call.name for call in said.calls) or "no tool"
            problem = f"The model went through the same turns {self.max_repeats} times, and last called {last}."
            raise StepFailed(problem, error_type=state.stopped)
        return self._toolbox.answer(said.calls[0]) if self._toolbox.typed else said.text

    def actions(self) -> list[str]:
        """Once the loop has ended: a line for each of the latest things that it did to the world."""
        self._context.load(self.state)
        earlier = [self._context.record(key) for key in self.state.actions]
        return [wording.action(one) for one in (*earlier, *self._context.actions_in(self.state.turns))]

    def action_counts(self) -> Counter[str]:
        """After `actions`: all that it did, by tool."""
        latest = self._context.actions_in(self.state.turns)
        return Counter(self.state.action_counts) + Counter(one.name for one in latest)

    def _turn(self, state: State) -> State | Done[State]:
        if state.count == 0:
            self._compactor.measure(state)
            self._recall(state)
        said = self._ask(state)
        turn = [last_call()]
        if self._is_answer(said):
            state.turns.append(turn)
            return Done(state)
        turn += self._carry_out(said, turn[0], state)
        state.turns.append(turn)
        state.count += 1
        self._take_stock(state, said, turn[1:])
        return Done(state) if state.stopped else state

    def _carry_out(self, said: Message, said_key: str, state: State) -> list[str]:
        """A branch each, so that a call that waits for a person holds up no other."""
        return each(said.calls, lambda request: self._call(request, state, said_key)())

    def _call(self, request: ToolRequest, state: State, said_key: str) -> Callable[[], str]:
        return partial(self._toolbox.carry_out, request, state, loop_key=said_key.rpartition("[")[0])

    def _ask(self, state: State) -> Message:
        self._compactor.compact_if_due(state)
        while True:
            try:
                return generate(
                    None,
                    history=self._context.history(state),
                    tools=self._toolbox.specs,
                    instructions=self._instructions or None,
                    model=self.model,
                    max_tokens=self.max_tokens,
                    name="decide",
                    stream=self.stream,
                )
            except StepFailed as error:
                if not overflowed(error):
                    raise
            self._compactor.make_room(state)

    def _is_answer(self, said: Message) -> bool:
        if not self._toolbox.typed:
            return not said.calls and bool(said.text.strip())
        if [call.name for call in said.calls] != [FINAL_ANSWER]:
            return False
        try:
            self._toolbox.answer(said.calls[0])
        except Refused:
            return False
        return True

    def _take_stock(self, state: State, said: Message, keys: list[str]) -> None:
        self._context.load(state)
        replies = [self._context.record(key) for key in keys]
        self._keep_artifacts(state, replies)
        if {tool_spec(memory.remember).name, tool_spec(memory.forget).name} & {
            one.name for one in replies if one.acted
        }:
            self._recall(state)
        # The same read with a new result is progress. The same action is a repeat, whatever its receipt says.
        outcomes = [None if one.acted or one.error or one.kind == "child" else one.json for one in replies]
        facts = [[(call.name, call.arguments) for call in said.calls], outcomes]
        signature = hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:10]
        if state.note_signature(signature, self.max_repeats):
            state.stopped = "Repeating"
        elif self._turns_taken(state) >= self.max_turns:
            state.stopped = "MaxTurns"

    def _turns_taken(self, state: State) -> int:
        return state.count

    def _keep_artifacts(self, state: State, replies: list[Recorded]) -> None:
        found = wording.artifacts_in([reply.json for reply in replies if reply.error is None])
        state.artifacts = list(dict.fromkeys([*state.artifacts, *found]))[-ARTIFACTS_KEPT:]

    def _recall(self, state: State) -> None:
        for scope in current_run().memory:
            memory.recall(scope, NOTES_RECALLED)  # type: ignore[arg-type]
            state.memories[scope] = last_call()
