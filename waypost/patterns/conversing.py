"""A conversation: a tool loop that hears a person between its answers, and goes on while an action waits."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Unpack

from waypost import (
    ChildFailed,
    Done,
    Fail,
    Message,
    Rejected,
    StepFailed,
    TimedOut,
    ToolRequest,
    each,
    first,
    last_call,
    loop,
    step,
    wait_for,
)
from waypost.patterns import wording
from waypost.patterns.context import Context
from waypost.patterns.looping import LoopOptions, ToolLoop
from waypost.patterns.state import State, Turn
from waypost.patterns.toolbox import Function, refuse_call
from waypost.patterns.wording import as_text, bullets, joined, section, shortened

# From this many waiting calls on, a tool that has one gets no more.
MOST_WAITING = 20
MESSAGE, NOW = "message", "now"
UNSENT_STEP = "patterns.reply_unsent"

NOTICE = "[System notice]"
TASK = (
    "Hold a conversation with a person, whose messages follow. What you say without calling a tool is sent to them. "
    f"A message that starts with {NOTICE} is not theirs, and they do not see it."
)
APOLOGY = "Sorry, I could not finish that."


@dataclass
class Talk(State):
    # The turn in which it last heard something, or None while it listens.
    heard_at: int | None = None
    # By the name of its branch, each call that waits: the key of the model's message, and its place in that.
    waiting: dict[str, tuple[str, int]] = field(default_factory=dict)
    # Whether an outcome has come since the wait for a message began.
    has_had_outcome: bool = False
    # What the run fails with, unless a later reply gets through.
    send_error: str = ""

    def keys(self) -> set[str]:
        return super().keys() | {key for key, _ in self.waiting.values()}


@step(name="patterns.call_waits")
def note_waiting(tool: str) -> str:
    return (
        f"The call of {tool} has not finished: it waits, for example for a reviewer. Do not ask for it again, and do "
        "not say that it is done. You will get a notice of its outcome."
    )


@step(name=UNSENT_STEP)
def note_unsent() -> str:
    return f"{NOTICE} Your last reply did not reach the person. Say again what they still need to know of it."


@step(name="patterns.apologise")
def apologise(text: str) -> Message:
    return Message(role="assistant", text=text)


def conversation(
    tools: Sequence[Function],
    send: Callable[[str], object],
    *,
    idle: timedelta | float = timedelta(days=7),
    apology: str = APOLOGY,
    **options: Unpack[LoopOptions],
) -> None:
    """Answers each signal `message` through `send`, until no action waits and nothing has come for `idle`."""
    if not callable(send):
        raise TypeError(f"A conversation needs a function that sends its replies, not {send!r:.60}.")
    if unknown := sorted(options.keys() - LoopOptions.__annotations__.keys()):
        raise TypeError(f"A conversation has no option {unknown[0]}=.")
    if not isinstance(apology, str) or not apology.strip():
        raise ValueError(f"apology= must be words for the person, not {apology!r:.60}.")
    work = Conversation(TASK, tools, idle=idle, apology=apology, **options)
    # As an argument, so that `loop` sees whether it changes a variable of the agent's.
    loop(partial(work.go_on, send=send), Talk())


class TalkContext(Context):
    """Beside the model's turns it has a person's messages, and the outcomes of calls that waited."""

    def request(self, call: tuple[str, int]) -> ToolRequest:
        said: Message = self.record(call[0]).result(Message)
        return said.calls[call[1]]

    def _exchange(self, turn: Turn) -> list[Message]:
        opening = self.record(turn[0])
        if opening.kind == "signal":
            text = re.sub(re.escape(NOTICE), "(quoted)", as_text(opening.json), flags=re.IGNORECASE)
            return [Message(role="user", text=wording.page(text if text.strip() else "", opening.key))]
        if opening.kind == "first":
            call = self.record(turn[1])
            heading = f"{NOTICE} The waiting call {_in_words(call.name, call.arguments)} has ended. Tell the person."
            return [Message(role="user", text=joined(heading, self._reply(call.key)))]
        if opening.name == UNSENT_STEP:
            return [Message(role="user", text=opening.json)]
        said: Message = opening.result(Message)
        return [said] if said.text.strip() and not said.calls else super()._exchange(turn)

    def _briefing(self, state: State) -> str:
        assert isinstance(state, Talk)
        lines = (_in_words(one.name, one.arguments) for one in map(self.request, state.waiting.values()))
        return joined(super()._briefing(state), section("Still waiting, and not to be asked for again", bullets(lines)))


@dataclass(kw_only=True)
class Conversation(ToolLoop):
    idle: timedelta | float
    apology: str

    def _new_context(self, reminder: str) -> Context:
        self._talk = TalkContext(self.task, self.plan, reminder)
        return self._talk

    def go_on(self, state: Talk, send: Callable[[str], object]) -> Talk | Done[None]:
        """One turn of the loop, which is either a wait or a turn of the model."""
        if state.heard_at is None:
            return self._listen(state)
        count = state.count
        if not (key := self._answer(state)):
            return state
        try:
            # In a branch, which also awaits an async function.
            each([self._talk.record(key).result(Message).text], send)
            state.send_error = ""
        except (StepFailed, Rejected, TimedOut, ChildFailed) as error:
            # Failing the run would withdraw its requests.
            state.send_error = f"The conversation's last reply was never sent: {shortened(str(error), 500)}"
            note_unsent()
            state.turns.append([last_call()])
        state.count, state.heard_at, state.stopped, state.signatures = count + 1, None, "", []
        return state

    def _answer(self, state: Talk) -> str:
        """A turn of the model. Returns the key of the reply, or nothing if the model goes on."""
        try:
            if not isinstance(self._turn(state), Done):
                return ""
            if not state.stopped:
                return state.turns[-1][0]
        except StepFailed:
            # Failing the run would withdraw its requests. A message that trips a filter would do so at every turn.
            if state.turns and self._talk.record(state.turns[-1][0]).kind == "signal":
                state.turns.pop()
                apologise(self.apology)
                return last_call()
        apologise(self.apology)
        state.turns.append([last_call()])
        return last_call()

    def _listen(self, state: Talk) -> Talk | Done[None]:
        if state.count == 0:
            self._compactor.measure(state)
        self._talk.load(state)
        calls = {name: self._call(self._talk.request(call), state, call[0]) for name, call in state.waiting.items()}
        # Outcomes first, so that no answer calls an action open that has ended.
        name, key = first({**calls, MESSAGE: self._next_message})
        state.count += 1
        if name != MESSAGE:
            state.turns.append([last_call(), key])
            del state.waiting[name]
            self._keep_artifacts(state, [self._talk.record(key)])
        elif key:
            state.turns.append([key])
        elif not state.waiting and not state.has_had_outcome:
            if state.send_error:
                raise Fail(state.send_error)
            return Done(None)
        state.has_had_outcome = name != MESSAGE
        if key:
            self._recall(state)
            state.heard_at = state.count
        return state

    def _next_message(self) -> str:
        """The key of its record, or nothing after a silence."""
        try:
            wait_for(MESSAGE, timeout=self.idle)
        except TimedOut:
            return ""
        return last_call()

    def _carry_out(self, said: Message, said_key: str, state: State) -> list[str]:
        assert isinstance(state, Talk)
        earlier = [self._talk.request(call) for call in state.waiting.values()]

        def begin(place: int) -> tuple[str, str]:
            """The key of what the model is told, and the name of the call's branch if that stays open."""
            request, name = said.calls[place], f"{state.count + 1}.{place}"
            if reason := _reason_to_refuse(request, earlier):
                refuse_call(request.name, reason)
                return last_call(), ""
            branches: dict[str, Callable[[], str]] = {name: self._call(request, state, said_key), NOW: str}
            ended, key = first(branches)
            if ended == name:
                return key, ""
            earlier.append(request)
            note_waiting(request.name)
            return last_call(), name

        begun = each(range(len(said.calls)), begin)
        state.waiting |= {name: (said_key, place) for place, (_, name) in enumerate(begun) if name}
        return [key for key, _ in begun]

    def _turns_taken(self, state: State) -> int:
        assert isinstance(state, Talk)
        return state.count - (state.heard_at or 0)


def _reason_to_refuse(request: ToolRequest, waiting: list[ToolRequest]) -> str:
    alike = [one.arguments for one in waiting if one.name == request.name]
    if request.arguments in alike:
        return "The same call is still waiting, and you will get a notice of its outcome."
    if alike and len(waiting) >= MOST_WAITING:
        return f"{len(waiting)} calls are waiting already. Some must end first."
    return ""


def _in_words(name: str, arguments: object) -> str:
    return f"{name} {shortened(as_text(arguments), 200)}"
