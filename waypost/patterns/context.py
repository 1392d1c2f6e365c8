"""Assembles each turn's context from the loop's state, reading the messages from where the journal has them."""

from dataclasses import dataclass, field

from waypost import Message, Recorded, current_run, recorded
from waypost.patterns import wording
from waypost.patterns.state import State, Turn
from waypost.patterns.wording import as_text, bullets, joined, section

MEMORY_CHARACTERS = 8000
READING_STEP = "patterns.read_result"


@dataclass
class Context:
    task: str
    plan: str
    # What the model is told after a message that neither called a tool nor ended the task.
    reminder: str
    # Both last for one pass, and hold only what the state refers to.
    _records: dict[str, Recorded] = field(default_factory=dict)
    _turns: dict[str, list[Message]] = field(default_factory=dict)
    _scopes: tuple[str, ...] = field(default_factory=lambda: current_run().memory)

    def history(self, state: State) -> list[Message]:
        """The briefing changes only at a compaction or with a new note, so a provider can cache all but the end."""
        self.load(state)
        return [Message(role="user", text=self._briefing(state)), *self.messages(state.turns)]

    def load(self, state: State) -> None:
        wanted = state.keys()
        self._records = {key: one for key, one in self._records.items() if key in wanted}
        self._turns = {key: one for key, one in self._turns.items() if key in wanted}
        self._records |= recorded(wanted - self._records.keys())

    def record(self, key: str) -> Recorded:
        if key not in self._records:
            self._records |= recorded([key])
        return self._records[key]

    def messages(self, turns: list[Turn]) -> list[Message]:
        for turn in turns:
            if turn[0] not in self._turns:
                self._turns[turn[0]] = self._exchange(turn)
        return [message for turn in turns for message in self._turns[turn[0]]]

    def actions_in(self, turns: list[Turn]) -> list[Recorded]:
        """A child run counts, since it may have acted."""
        replies = (self.record(key) for turn in turns for key in turn[1:])
        return [one for one in replies if one.acted or one.kind == "child"]

    def _exchange(self, turn: Turn) -> list[Message]:
        said: Message = self.record(turn[0]).result(Message)
        if not said.calls:
            return [*([said] if said.text.strip() else []), Message(role="user", text=self.reminder)]
        replies = zip(said.calls, turn[1:], strict=True)
        return [said, *(Message(role="tool", text=self._reply(key), call_id=call.id) for call, key in replies)]

    def _reply(self, key: str) -> str:
        call = self.record(key)
        if (call.kind, call.name) != ("step", READING_STEP):
            return wording.reply(call)
        source = call.arguments["source"]
        if artifact := next(wording.artifacts_in(source), None):
            return wording.page(artifact.read().decode(), artifact.digest, call.arguments["offset"])
        return wording.page(as_text(self.record(source).json), source, call.arguments["offset"])

    def _briefing(self, state: State) -> str:
        return joined(
            section("Task", self.task),
            section("Plan", self.plan),
            section("Notes from memory", self._notes(state)),
            section("Summary of your earlier turns", self.summary(state)),
            section("Already done in those turns, and not to be repeated", self._done(state)),
        )

    def summary(self, state: State) -> str:
        return self.record(state.summary).result(str) if state.summary else ""

    def _notes(self, state: State) -> str:
        lines = []
        for scope in (one for one in self._scopes if one in state.memories):
            left = min(MEMORY_CHARACTERS, state.room // 4) // len(self._scopes)
            for key, text in self.record(state.memories[scope]).json.items():
                if len(line := f"({scope}) {key}: {text}") <= left:
                    lines.append(line)
                    left -= len(line)
        return bullets(lines)

    def _done(self, state: State) -> str:
        lines = [wording.action(self.record(key)) for key in state.actions]
        return bullets(wording.latest_actions(lines, state.action_counts))


def size(messages: list[Message]) -> int:
    """In characters."""
    return len(transcript(messages))


def transcript(messages: list[Message]) -> str:
    lines = []
    for message in messages:
        lines += [f"{message.role}: {message.text}"] if message.text else []
        lines += [f"assistant calls {call.name} {as_text(call.arguments)}" for call in message.calls]
    return "\n".join(lines)
