"""The Conversation tab: of each request only what was new to the model, then its reply and what came of that."""

from collections import Counter
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any
from uuid import UUID

from django.core.paginator import Page
from django.db.models import Q

from waypost.console import turns
from waypost.console.ops import stored
from waypost.console.review.rows import with_details
from waypost.console.turns import Turn
from waypost.runs.models import Run, Step
from waypost.tools.llm import transcripts
from waypost.tools.models import Transcript

# The step's own page has the rest.
MESSAGES_SHOWN, REQUESTS_SHOWN = 30, 500
# The name that the tool loop gives the call which replaces its older turns.
SUMMARY = "summary"


@dataclass
class ShownTurn:
    step: Step
    turn: Turn
    # Each is first a passage's digest, and then its body.
    said: list[Any] = field(default_factory=list)
    # Those that now stand before messages which the model had already seen.
    rewritten: list[Any] = field(default_factory=list)
    instructions: Any = None
    tools: Any = None
    thinking: Any = None
    dropped: int = 0
    not_shown: int = 0
    is_repeat: bool = False

    @property
    def is_summary(self) -> bool:
        return self.step.name == SUMMARY


def context(run: Run, page: Page) -> dict[str, Any]:
    if not page:
        return {"shown_turns": []}
    start, rows = max(page.start_index() - 1 - turns.REACH, 0), transcripts.of(run.id).select_related("charge")
    around = turns.load(run.id, window := list(rows[start : page.end_index() + turns.REACH]))
    reaches_end = start + len(window) >= page.paginator.count
    within = Q() if reaches_end or not around else Q(id__lt=around[-1].step.id)
    turns.pair(run.id, around, within)
    _place_requests(run, around, within)
    wanted = {row.id for row in page}
    shown = [(place, turn) for place, turn in enumerate(around) if turn.transcript.id in wanted]
    unfolded = transcripts.unfolding(run.id, [turn.transcript for turn in around])
    shown_turns = [_shown_turn(turn, around[:place], unfolded) for place, turn in shown]
    _read(run.id, shown_turns)
    return {"shown_turns": shown_turns}


def _place_requests(run: Run, around: list[Turn], within: Q) -> None:
    if not around:
        return
    since = run.requests.filter(created_at__gte=around[0].transcript.charge.at).order_by("created_at", "id")
    requests = list(with_details(since).defer("arguments", "schema", "evidence", "words")[:REQUESTS_SHOWN])
    calls = {call.step.key: call for turn in around for call in turn.calls if call.step}
    others = run.steps.filter(within, key__in={turns.call_key(one) for one in requests} - calls.keys())
    steps = {step.key: step for step in others.only("key", "run")}
    for request in requests:
        key = turns.call_key(request)
        if place := calls.get(key) or (key in steps and turns.last_before(around, steps[key])):
            place.requests.append(turns.Asked(request, request.answer and stored.hint(request.answer)))


def _shown_turn(turn: Turn, earlier: list[Turn], unfolded: transcripts.Unfolding) -> ShownTurn:
    row, messages = turn.transcript, unfolded(turn.transcript)
    shown = ShownTurn(turn.step, turn, said=messages, thinking=row.thinking)
    before, end = _continued(turn, earlier, messages, unfolded)
    # Instructions and tools are shown where they change.
    known = before.transcript if before else earlier[-1].transcript if earlier else None
    shown.instructions = None if known and known.instructions == row.instructions else row.instructions
    shown.tools = None if known and known.tools == row.tools else row.tools
    if before:
        was, shown.is_repeat = before.transcript, before.step == turn.step
        sent = unfolded(was if shown.is_repeat else _first_request(before, earlier))
        # Nearly every history only grows, and then need not be counted.
        kept = len(sent) if messages[: len(sent)] == sent else 0
        seen = Counter([*sent[kept:], *filter(None, (was.thinking, was.reply))])
        new = list((Counter(messages[kept:end]) - seen).elements())
        if shown.is_repeat:
            shown.said = new
        else:
            shown.rewritten, shown.said = new[:MESSAGES_SHOWN], messages[end:]
            shown.dropped = (Counter(sent[kept:]) - Counter(messages[kept:])).total()
    shown.not_shown = max(len(shown.said) - MESSAGES_SHOWN, 0)
    shown.said = shown.said[shown.not_shown :]
    return shown


def _continued(
    turn: Turn, earlier: list[Turn], messages: list[UUID], unfolded: transcripts.Unfolding
) -> tuple[Turn | None, int]:
    """The turn that this one goes on from, and how many of its messages reach up to that turn's reply."""
    if same := [one for one in earlier if one.step == turn.step]:
        return same[-1], len(messages)
    # Of equal replies, the latest in the nearest branch.
    used = sorted((one for one in earlier if one.was_used), key=lambda one: _nearness(one, turn))
    by_reply = {one.transcript.reply: one for one in used}
    end = next((end for end in range(len(messages), 0, -1) if messages[end - 1] in by_reply), 0)
    # The agent may have put the reply in its own words.
    sent = unfolded(_first_request(used[-1], earlier)) if used else []
    if end < len(sent) < len(messages) and messages[: len(sent)] == sent:
        return used[-1], len(sent)
    return by_reply[messages[end - 1]] if end else None, end


def _first_request(turn: Turn, among: list[Turn]) -> Transcript:
    """A repair is not part of the history that follows."""
    return next(one.transcript for one in among if one.step == turn.step)


def _nearness(one: Turn, other: Turn) -> int:
    return commonprefix([one.step.key, other.step.key]).count("]/")  # noqa: RUF071


def _read(run_id: UUID, shown_turns: list[ShownTurn]) -> None:
    wanted = [(one.instructions, one.tools, one.thinking, *one.said, *one.rewritten) for one in shown_turns]
    found = transcripts.bodies(run_id, (digest for digests in wanted for digest in digests))
    for one in shown_turns:
        one.instructions, one.tools, one.thinking = map(found.get, (one.instructions, one.tools, one.thinking))
        one.said, one.rewritten = (
            [bounded(found.get(digest, transcripts.GONE)) for digest in digests]
            for digests in (one.said, one.rewritten)
        )
        if one.is_repeat:
            # The refused answer stands just above.
            one.said = [message for message in one.said if message["role"] != "assistant"]


def bounded(message: dict[str, Any]) -> dict[str, Any]:
    return message | {"text": stored.bounded(message["text"])}
