"""Passes a model's words on to the run's stream while it writes. Never its thinking, and never a tool call."""

import queue
from concurrent.futures import Future, wait
from typing import Any

from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from waypost.runs import context, limits
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.step_stream import StepStream
from waypost.runs.state import secrets
from waypost.runs.values import Kind

BATCH_SECONDS = 0.04
# JSON takes up to six bytes for a character.
ENTRY_CHARACTERS = limits.STREAM_ENTRY_BYTES // 8


class Words:
    """Of one request."""

    def __init__(self, step: LiveStep, stream: StepStream) -> None:
        self._stream, self._mask = stream, step.session.secrets
        # Another run of the tree may have learnt one since this was claimed.
        self._mask.add(step.journal.read(lambda: secrets.mask(step.session.run.id)).values)
        self._heard = queue.SimpleQueue[str | None]()
        self._sent = self._unsent = ""
        self.has_begun = self._has_text = False

    def hear(self, event: Any) -> None:
        """On the event loop, which must not wait for the database."""
        match event:
            case PartStartEvent(part=TextPart(content=text), previous_part_kind=before):
                self._heard.put(f"\n\n{text}" if self._has_text and before != "text" else text)
                self._has_text = True
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                self._heard.put(text)
        self.has_begun = True

    def relay(self, answer: Future[Any]) -> None:
        """Until the answer has ended. The first words go at once, and those that follow in batches."""
        answer.add_done_callback(lambda _: self._heard.put(None))
        # Unlike a plain request, which may be billed in full anyway, a stream stops when its connection is closed.
        place: Any = context.place()
        place.abort = lambda: answer.cancel() and place.stopping.tell()
        while True:
            batch = [self._heard.get()]
            batch += [self._heard.get() for _ in range(self._heard.qsize())]
            if None in batch:
                return
            self.say("".join(filter(None, batch)))
            wait([answer], BATCH_SECONDS)

    def say(self, text: str) -> None:
        """Keeps back an end that may be the beginning of a secret."""
        text = self._unsent + text
        settled = self._mask.settled(text)
        self._hold(text[:settled])
        self._sent, self._unsent = self._sent + text[:settled], text[settled:]
        self._stream.flush()

    def agree_with(self, text: str) -> None:
        """Whatever was heard, a reader ends with the text that is recorded."""
        if not text.startswith(self._sent):
            self._stream.reset()
        self._unsent = text.removeprefix(self._sent)

    def complete(self) -> None:
        """In the commit that finishes the call."""
        self._hold(self._unsent)
        self._stream.hold(Kind.DONE)
        self._stream.flush()

    def _hold(self, text: str) -> None:
        for start in range(0, len(text), ENTRY_CHARACTERS):
            self._stream.hold(Kind.TEXT, text[start : start + ENTRY_CHARACTERS])
