"""Replaces a loop's older turns by a summary. It cuts between turns, so a call is never parted from its result."""

import dataclasses
from dataclasses import dataclass

from waypost import Message, StepFailed, block, generate, last_call, model_info
from waypost.patterns.context import Context, size, transcript
from waypost.patterns.state import ACTIONS_LISTED, State
from waypost.patterns.wording import joined, section, shortened

# Cautious for prose and about right for JSON. Where it is wrong, the provider's refusal corrects it.
CHARACTERS_PER_TOKEN = 3
# The rest of the context is left for the answer.
SHARE_OF_CONTEXT = 0.7
SUMMARY_TOKENS = 1000

INSTRUCTIONS = (
    "You keep the working notes of an agent. Merge its earlier summary and its latest turns into one new summary "
    "of at most {words} words. Keep the facts, figures, identifiers and references that the task still needs, "
    "every decision of a reviewer, and what remains to do. Answer with the summary alone."
)


def overflowed(error: StepFailed) -> bool:
    return error.error_type == "ContextOverflow"


@dataclass
class Compactor:
    context: Context
    model: str
    window: int
    # The characters of instructions and tool definitions that every request carries.
    overhead: int

    def measure(self, state: State) -> None:
        tokens = model_info(self.model).context_size * SHARE_OF_CONTEXT
        state.room = max(int(tokens * CHARACTERS_PER_TOKEN) - self.overhead, 0)

    def compact_if_due(self, state: State) -> None:
        """The latest turn stays, since the model has yet to see its results."""
        while len(state.turns) > 1:
            before = size(self.context.history(state))
            if before <= state.room and len(state.turns) <= self.window:
                return
            kept = max(min(self.window, len(state.turns)) // 2, 1)
            self._compact(state, len(state.turns) - kept, max(before, state.room + 1))

    def make_room(self, state: State) -> None:
        """After the provider has refused the context as too large."""
        before = size(self.context.history(state))
        state.room = min(state.room, before * 3 // 4)
        if state.turns:
            self._compact(state, max(len(state.turns) // 2, 1), before)
        else:
            self._block(state, "there are no turns left to summarise")

    def _compact(self, state: State, count: int, limit: int) -> None:
        """Takes effect only if it brings the context under `limit`."""
        while (summary := self._summarise(state, count)) is None:
            if not (count := count // 2):
                return self._block(state, "even one turn is too large to be summarised")
        after = self._without(state, count, summary)
        if (left := size(self.context.history(after))) >= limit:
            return self._block(state, f"a summary of its older turns freed nothing, and left {left:,} characters")
        vars(state).update(vars(after))
        return None

    def _summarise(self, state: State, count: int) -> str | None:
        """The key of the summary, or None if the model cannot take that many turns."""
        tokens = min(SUMMARY_TOKENS, max(state.room // CHARACTERS_PER_TOKEN // 4, 200))
        material = joined(
            section("The agent's task", shortened(self.context.task, 1000)),
            section("Earlier summary", self.context.summary(state)),
            section("Latest turns", transcript(self.context.messages(state.turns[:count]))),
        )
        try:
            # As history it is recorded by its hash, where a prompt would be copied.
            generate(
                "Write the new summary.",
                history=[Message(role="user", text=material)],
                instructions=INSTRUCTIONS.format(words=tokens // 3),
                model=self.model,
                max_tokens=tokens,
                name="summary",
            )
        except StepFailed as error:
            if overflowed(error):
                return None
            raise
        return last_call()

    def _without(self, state: State, count: int, summary: str) -> State:
        actions, counts = self.context.actions_in(state.turns[:count]), dict(state.action_counts)
        for action in actions:
            name = "a specialist" if action.kind == "child" else action.name
            counts[name] = counts.get(name, 0) + 1
        listed = [*state.actions, *(action.key for action in actions)][-ACTIONS_LISTED:]
        turns = state.turns[count:]
        return dataclasses.replace(state, turns=turns, summary=summary, actions=listed, action_counts=counts)

    def _block(self, state: State, problem: str) -> None:
        block(
            f"The tool loop's context does not fit the model {self.model}: {problem}. "
            "An admin can point that name at a model with a larger context; then an operator can resume."
        )
        self.measure(state)
