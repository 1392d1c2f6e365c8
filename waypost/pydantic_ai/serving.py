"""Has a Waypost model answer an Agent's requests, so that each is journaled, metered and inside the budget."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from waypost.pydantic_ai.refusals import refuse_providers_actions
from waypost.runs.engine import coroutines
from waypost.tools.llm import calls


class WaypostModel(WrapperModel):
    """Stands in for the Agent's own model, which gets no request."""

    def __init__(self, wrapped: Model, entry: str, step: str, stream: bool) -> None:
        super().__init__(wrapped)
        self._entry, self._step, self._stream = entry, step, stream

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        stream: bool = False,
    ) -> ModelResponse:
        stream = stream or self._stream
        settings = {**(self.wrapped.settings or {}), **(model_settings or {})}
        refuse_providers_actions(model_request_parameters, settings)
        return await coroutines.call(
            lambda scope: calls.request(
                scope, messages, model_request_parameters, settings, model=self._entry, name=self._step, stream=stream
            ),
            abandon=True,
            what="A model request",
        )

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: Any = None,
    ) -> AsyncIterator[StreamedResponse]:
        """The run's stream gets the words as they come. The Agent gets them once the whole answer is recorded."""
        response = await self.request(messages, model_settings, model_request_parameters, stream=True)
        yield CompletedStreamedResponse(response, model_request_parameters=model_request_parameters, replay_events=True)


class NoModel(Model):
    """For an Agent that names no model of its own."""

    model_name = system = "waypost"

    async def request(self, *args: Any, **kwargs: Any) -> ModelResponse:
        raise UserError("This Agent has no model of its own, so it makes requests only from the code of a Waypost run.")
