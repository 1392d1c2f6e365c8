"""One attempt at a model call: reserve, send, book, and repair the answer or record it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models import Model

from waypost.runs import context
from waypost.runs.budgets import charging
from waypost.runs.budgets.charging import Booking
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.engine import retries, steps
from waypost.runs.engine.faults import Point
from waypost.runs.engine.interrupts import PASS_THROUGH, Cancelled
from waypost.runs.engine.journal import fence
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.step_stream import StepStream
from waypost.runs.engine.watch import IN_WAYPOST
from waypost.runs.errors import UsageError, describe
from waypost.runs.models import Charge, Wait
from waypost.runs.text import clean
from waypost.tools.llm import client, failures, pricing, routing, sizes, wire
from waypost.tools.llm.answers import (
    BrokenOff,
    ContextOverflow,
    CutOff,
    InvalidOutput,
    ModelError,
    RequestRejected,
    Throttled,
)
from waypost.tools.llm.catalog import Entry
from waypost.tools.llm.client import Request
from waypost.tools.llm.pricing import WorstCase
from waypost.tools.llm.transcribing import REPLIED, Transcriber
from waypost.tools.llm.transcripts import REFUSED, SECRET
from waypost.tools.llm.words import Words
from waypost.tools.providers import queue, trouble
from waypost.tools.providers.trouble import Trouble

Outcome = Charge.Outcome

# The request is ended at its timeout from inside. Only if that fails does the worker end the process.
GRACE = timedelta(seconds=30)
REFUSED_ANSWER_CHARACTERS = 20_000

ANSWERED = charging.finishing(f"AND {queue.IS_CLEAR}", f", {REPLIED}")
REFUSED_REPLY = f"{fence()}, {REPLIED} SELECT * FROM fence"


@dataclass
class ModelAttempt:
    step: LiveStep
    definition: StepDefinition
    model: str
    # The request for a model, and the call's result from a response. `accept` may raise InvalidOutput.
    compose: Callable[[Model], Request]
    accept: Callable[[ModelResponse], Any]
    max_tokens: int | None = None
    repairs: int = 0

    @property
    def timeout(self) -> timedelta:
        return self.definition.timeout or self.step.session.step_timeout

    def perform(self, *, stream: bool) -> Any:
        # Even without `stream`, since the attempt before a deploy may have had it.
        self._stream, self._streams_words = StepStream(self.step), stream
        self._attempt()
        return self.step.conclude(self.definition.returns)

    def _attempt(self) -> None:
        step = self.step
        if steps.is_falling_back(step):
            return steps.fall_back(step, self.definition)
        error: BaseException | None = retries.timeout_of(step, self.timeout)
        if error:
            return steps.after_failure(step, self.definition, error)
        remembered = routing.remembered(step, self.model)
        while True:
            step.session.host.report(IN_WAYPOST)
            earlier = self._earlier_requests()
            choice, remembered = remembered or routing.read(step, self.model), None
            if not (entries := routing.with_room(choice.entries, earlier)):
                said = next(one.detail for one in reversed(earlier) if one.outcome == Outcome.OVERFLOW)
                error = ContextOverflow(f"The request of {step} is too long for the model {self.model} ({said}).")
                return steps.after_failure(step, self.definition, error)
            refused = [one for one in earlier if one.outcome in REFUSED]
            if error := self._request(routing.least_failed_first(entries, earlier), refused, choice):
                return self._after(error)
            if step.finished:
                return
            step.session.give_way_if_due()

    def _earlier_requests(self) -> list[Charge]:
        """Those of this attempt, perhaps in an earlier pass, that decide what is sent next."""
        step = self.step
        if not step.saved:
            return []
        own = Charge.objects.filter(run_id=step.session.run.id, step_key=step.key, attempt=step.attempt)
        telling = own.filter(outcome__in=(*REFUSED, Outcome.OVERFLOW, Outcome.OUTAGE)).order_by("id")
        return step.journal.read(lambda: list(telling.all()))

    def _request(self, entries: list[Entry], refused: list[Charge], choice: routing.Choice) -> BaseException | None:
        """Finishes the call, or returns the error that ends this attempt, or None to have another request made."""
        step = self.step
        try:
            models = {entry.row.name: client.connect(entry) for entry in entries}
            cases = self._worst_cases(entries, models, refused)
        except UsageError as error:
            return None if choice.is_remembered else error
        words = Words(step, self._stream) if self._streams_words else None
        transcriber = Transcriber(step, cases[0].request, choice.entries[0])
        if not (admitted := routing.admit(step, choice, cases, transcriber)):
            return None
        case, charge = admitted
        transcriber.committed()
        name, started = case.entry.row.name, time.monotonic()
        step.versions = step.versions | {"model": charge.model}
        try:
            with self._inside():
                step.reach(Point.IN_CALL)
                response = client.send(models[name], case.request, case.max_tokens, self.timeout, words)
                step.reach(Point.AFTER_CALL)
        except Cancelled as cancelled:
            self._record_trouble(charge, Trouble(Outcome.FAILED, describe(cancelled), maybe_billed=True))
            retries.count_failure(step, cancelled, time.monotonic() - started)
            raise
        except PASS_THROUGH:
            raise
        except BaseException as error:
            found = failures.read(error, case.entry.key, self.timeout, in_answer=bool(words and words.has_begun))
            if usage := failures.usage_in(error):
                found = replace(found, spent=pricing.spent(case, ModelResponse([], usage=usage)))
            return self._record_trouble(charge, found, has_fallback=case is not cases[-1])
        spent = pricing.spent(case, response)
        if spent and sizes.was_cut(case.request, spent["input_tokens"]):
            detail = f"the server cut the prompt to {spent['input_tokens']:,} tokens; it needs a larger context size"
            return self._record_trouble(charge, Trouble(Outcome.OVERFLOW, detail, answered=True, spent=spent))
        response = wire.with_unique_ids([*case.request.messages, response])[-1]
        try:
            with self._inside():
                output = steps.checked(self.definition, self.accept(response))
        except PASS_THROUGH:
            raise
        except BaseException as error:
            may_repair = len(refused) < self.repairs
            return self._record_refusal(charge, transcriber, response, spent, error, may_repair=may_repair)
        if secret := transcriber.secret_arguments(response):
            step.context[SECRET] = secret
        if words:
            words.agree_with(response.text or "")
        booking, reply = _booking(charge, Outcome.ANSWERED, spent), transcriber.replied(response)
        self._finish(booking, words, output, took=time.monotonic() - started, **reply)
        transcriber.committed()
        return None

    def _finish(self, booking: Booking, words: Words | None, output: bytes, **values: Any) -> None:
        step, charge = self.step, booking.charge
        write = partial(booking.finish, step, output, sql=ANSWERED, provider=charge.provider, **values)

        def with_locks() -> None:
            if words:
                words.complete()
            trouble.record_answer(step, charge, write)

        if not words and routing.was_clear(step, self.model):
            write()
        if not step.finished:
            step.journal.transaction(with_locks)

    def _inside(self) -> Any:
        step = self.step
        return step.session.inside(
            step.key, context.InCall(step.session, str(step), step.attempt), self.timeout + GRACE
        )

    def _worst_cases(self, entries: list[Entry], models: dict[str, Model], refused: list[Charge]) -> list[WorstCase]:
        """Of the models that can take the request. Only the named one must."""
        cases, problems = [], []
        for entry in entries:
            try:
                request = _with_repairs(self.compose(models[entry.row.name]), refused)
                request = replace(request, messages=wire.with_unique_ids(request.messages))
                cases.append(pricing.worst_case(entry, request, self.max_tokens))
            except UsageError as error:
                if entry.row.name == self.model:
                    raise
                problems.append(error)
        if not cases:
            raise problems[0]
        return cases

    def _record_trouble(self, charge: Charge, found: Trouble, *, has_fallback: bool = False) -> BaseException | None:
        step = self.step
        self._stream.reset()

        def record() -> bool | Wait:
            if (provider := trouble.record(step, charge, found)) is None:
                return False
            if has_fallback and provider.state in queue.OUT:
                return True
            return trouble.wait_out(step, provider, found, model=self.model)

        if step.decide(record) or found.outcome == Outcome.OVERFLOW:
            return None
        if found.retry_after is not None:
            return Throttled(f"{charge.model}: {found.detail}", after=found.retry_after)
        hopeless = found.outcome == Outcome.FAILED and not found.maybe_billed
        return (RequestRejected if hopeless else ModelError)(f"{charge.model}: {found.detail}")

    def _record_refusal(
        self,
        charge: Charge,
        transcriber: Transcriber,
        response: ModelResponse,
        spent: dict[str, Any],
        error: BaseException,
        *,
        may_repair: bool,
    ) -> BaseException | None:
        self._stream.reset()
        repairing = may_repair and isinstance(error, InvalidOutput | steps.VerificationFailed)
        outcome = Outcome.CUT_OFF if isinstance(error, CutOff | BrokenOff) else Outcome.INVALID
        facts = {"detail": str(error) if repairing else describe(error)}
        if repairing:
            said = response.tool_calls[0].args_as_json_str() if response.tool_calls else response.text or ""
            facts["refused_answer"] = clean(said, REFUSED_ANSWER_CHARACTERS) if outcome == Outcome.INVALID else ""

        def record() -> None:
            booking = _booking(charge, outcome, spent, **facts)
            trouble.record_answer(self.step, charge, lambda: booking.write(self.step.session))
            self.step.journal.statement(REFUSED_REPLY, transcriber.replied(response) | {"charge": charge.id})

        self.step.journal.transaction(record)
        return None if repairing else error

    def _after(self, error: BaseException) -> None:
        if isinstance(error, InvalidOutput | steps.VerificationFailed | RequestRejected):
            # The repairs were its retries, or none could help.
            retries.count_failure(self.step, error)
            return steps.out_of_attempts(self.step, self.definition, error)
        return steps.after_failure(self.step, self.definition, error)


def _booking(charge: Charge, outcome: str, spent: dict[str, Any], **words: Any) -> Booking:
    return Booking(charge, outcome, **spent, **words) if spent else Booking.estimate(charge, outcome, **words)


def _with_repairs(request: Request, refused: list[Charge]) -> Request:
    """Only the latest refused answer is shown, as text, which suits every model whichever way it answered."""
    if not refused:
        return request
    last = refused[-1]
    advice = "Answer again, more briefly." if last.outcome == Outcome.CUT_OFF else "Check it, and answer again."
    repair: list[ModelMessage] = [
        ModelResponse([TextPart(last.refused_answer.strip() or "(no usable answer)")]),
        ModelRequest([UserPromptPart(f"That cannot be used: {last.detail}. {advice}")]),
    ]
    return replace(request, messages=[*request.messages, *repair])
