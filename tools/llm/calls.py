"""The journaled model calls. Replaying one reads no model's row and imports no client."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any

from waypost.runs import codec, context
from waypost.runs.declarations.definitions import StepDefinition
from waypost.runs.engine import resume
from waypost.runs.engine.live_step import LiveStep
from waypost.runs.engine.scope import Scope
from waypost.runs.engine.watch import IN_WAYPOST
from waypost.runs.errors import Refused
from waypost.runs.models import Reason
from waypost.tools.llm import catalog
from waypost.tools.llm.question import Question
from waypost.tools.llm.values import ModelInfo

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage, ModelResponse
    from pydantic_ai.models import ModelRequestParameters

USUAL_REPAIRS = 2

_importing = threading.Lock()


def _takes_anything(**arguments: Any) -> None:
    """A model call has no function of its own."""


@dataclass(kw_only=True, eq=False)
class ModelStep(StepDefinition):
    kind = "model"

    function: Callable[..., Any] = _takes_anything
    output: Any = str
    stream: bool = False

    @cached_property
    def returns(self) -> Any:
        return self.output


def generate(
    scope: Scope, definition: ModelStep, question: Question, model: str, max_tokens: int | None, repairs: int
) -> Any:
    step = LiveStep(
        scope, definition.kind, definition.name, question.arguments(), versions=definition.versions | question.versions
    )
    if step.finished:
        return _replay(step, definition)
    attempt = _go_live(step, definition)
    step.context["context_hash"] = codec.fingerprint([step.fingerprint, question.versions])
    from waypost.tools.llm import finishing

    def accept(response: ModelResponse) -> Any:
        finishing.require_whole(response)
        return question.answer(response)

    live = attempt.ModelAttempt(step, definition, model, question.request, accept, max_tokens, repairs)
    return live.perform(stream=definition.stream)


def given_prompt(fallback: Callable[..., Any], prompt: Any) -> Callable[..., Any]:
    """A fallback gets the prompt as it was passed. One that is a step or tool stays durable."""
    return wraps(fallback)(lambda **_: fallback(prompt))


def request(
    scope: Scope,
    messages: Sequence[ModelMessage],
    parameters: ModelRequestParameters,
    settings: dict[str, Any] | None = None,
    *,
    model: str = catalog.DEFAULT,
    name: str = "model_request",
    identity: Any = None,
    timeout: timedelta | None = None,
    retry: str | None = None,
    stream: bool = False,
) -> ModelResponse:
    """One metered, journaled request in pydantic-ai's own terms, for whoever runs a pydantic-ai Agent.

    Call it on the run's thread, with no event loop running there and `scope = context.scope(...)`. The Waypost model
    named `model` answers, not the Agent's own. It waits, falls back and retries as `generate` does, and raises
    StepFailed (ContextOverflow, say) or an Interrupt, which must pass. `settings["max_tokens"]` bounds the answer.
    Only a cut-off answer is sent back for repair.

    Only the response is stored. Replay compares `identity`, any storable value, and by default the contents of the
    messages, without their timestamps and run ids.
    """
    from waypost.tools.llm import client, finishing, wire

    definition = ModelStep(name=name, timeout=timeout, retry=retry, output=dict)
    contents = codec.fingerprint(wire.contents_of(messages) if identity is None else identity)
    versions = wire.versions_of(messages, parameters)
    step = LiveStep(scope, definition.kind, name, {"messages": contents}, versions=versions)
    if step.finished:
        return wire.restore(_replay(step, definition))
    attempt = _go_live(step, definition)
    step.context["context_hash"] = codec.fingerprint([contents, versions])
    prepared = client.Request(list(messages), parameters, dict(settings or {}))

    def accept(response: ModelResponse) -> Any:
        return wire.storable(finishing.for_an_agent(response))

    max_tokens = prepared.settings.get("max_tokens")
    live = attempt.ModelAttempt(step, definition, model, lambda _: prepared, accept, max_tokens, USUAL_REPAIRS)
    return wire.restore(live.perform(stream=stream))


def _go_live(step: LiveStep, definition: ModelStep) -> Any:
    """Returns the module that makes requests. Its first import takes seconds, which no timeout should count."""
    step.go_live(definition.retry)
    step.session.host.report(IN_WAYPOST)
    with _importing:
        # The package first: entering by a submodule while another thread imports it gives that thread half a module.
        import pydantic_ai  # noqa: F401

        from waypost.tools.llm import attempt

    return attempt


def _replay(step: LiveStep, definition: ModelStep) -> Any:
    """Other instructions, tools or schema are logged at the first call of that name, not at each."""
    assert step.saved is not None
    compared = step.session.memo.setdefault("compared model calls", set())
    if definition.name not in compared and any(
        value not in step.saved.versions for value in map(str, step.versions.values())
    ):
        compared.add(definition.name)
        resume.note_changes(step.session, step.saved, step.versions)
    return step.outcome(definition.returns)


def model_info(name: str) -> ModelInfo:
    here = context.own_scope() or context.place()
    if not isinstance(here, Scope):
        session = context.session()
        return session.journal.read(lambda: _info(name)) if session else _info(name)
    step = LiveStep(here, "step", "model_info", {"name": name})
    if step.finished:
        return step.outcome()
    step.go_live()
    try:
        step.finish(codec.encode(step.journal.read(lambda: _info(name))))
    except Refused as error:
        step.wait(Reason.ERROR, f"{step} cannot go on. {error}", topic=catalog.TOPIC)
    return step.conclude()


def _info(name: str) -> ModelInfo:
    return catalog.Entry.of(catalog.named(name)).info
