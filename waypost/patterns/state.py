"""What a tool loop carries from turn to turn. It is stored at every turn, so it holds keys of records, not messages."""

from dataclasses import dataclass, field

from waypost import Artifact

# How many of each the state keeps.
ACTIONS_LISTED = 20
ARTIFACTS_KEPT = 20
LONGEST_CYCLE = 4

# The key of the model's message, then one key for the reply to each of its calls.
Turn = list[str]


@dataclass
class State:
    count: int = 0
    # The turns that the model still sees in full.
    turns: list[Turn] = field(default_factory=list)
    # Of the turns before those: the key of their summary, the keys of their latest actions, and all actions by tool.
    summary: str = ""
    actions: list[str] = field(default_factory=list)
    action_counts: dict[str, int] = field(default_factory=dict)
    # The key of the latest reading of each scope of memory.
    memories: dict[str, str] = field(default_factory=dict)
    artifacts: list[Artifact] = field(default_factory=list)
    # A short hash of each recent turn, to notice repetition.
    signatures: list[str] = field(default_factory=list)
    # How many characters the model's context may take.
    room: int = 0
    # Why the loop gave up, if it did: MaxTurns or Repeating.
    stopped: str = ""

    def keys(self) -> set[str]:
        listed = {self.summary, *self.actions, *self.memories.values()}
        return (listed | {key for turn in self.turns for key in turn}) - {""}

    def note_signature(self, signature: str, repeats: int) -> bool:
        """Returns whether the latest turns are one turn, or one short cycle of turns, made that many times."""
        recent = self.signatures = [*self.signatures, signature][-LONGEST_CYCLE * repeats :]
        return any(recent[-length * repeats :] == recent[-length:] * repeats for length in range(1, LONGEST_CYCLE + 1))
