"""Asks for a typed answer in the way that a model takes best, and validates what comes back."""

import re
from functools import cached_property
from typing import Any

from waypost.runs.errors import UsageError, describe
from waypost.tools.llm.answers import InvalidOutput

TOOL = "final_result"
FENCED = re.compile(r"\s*```(?:json)?\s*(.*?)\s*```\s*", re.DOTALL)


class TypedOutput:
    def __init__(self, annotation: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter, create_model

        try:
            self._adapter: Any = TypeAdapter(annotation)
            # Providers take only an object at the top.
            self._wrapped = self._adapter.json_schema().get("type") != "object"
            if self._wrapped:
                self._adapter = TypeAdapter(create_model("Answer", response=(annotation, ...)))
        except (PydanticUserError, TypeError, NameError) as error:
            problem = describe(error).splitlines()[0]
            raise UsageError(f"output= must be a type with a JSON Schema, not {annotation!r} ({problem}).") from None

    @cached_property
    def schema(self) -> dict[str, Any]:
        return self._adapter.json_schema()

    def parameters(self, model: Any) -> dict[str, Any]:
        """Fields of ModelRequestParameters. A server that can hold the model to the schema is asked to."""
        from pydantic_ai.output import OutputObjectDefinition
        from pydantic_ai.tools import ToolDefinition

        native = model.system != "anthropic" and model.profile.get("supports_json_schema_output")
        tool = ToolDefinition(
            name=TOOL, description="Give the answer.", parameters_json_schema=self.schema, kind="output"
        )
        return {
            "output_mode": "native" if native else "auto",
            "output_object": OutputObjectDefinition(self.schema, TOOL),
            "output_tools": [tool],
        }

    def parse(self, response: Any) -> Any:
        from pydantic import ValidationError

        text = response.tool_calls[0].args_as_json_str() if response.tool_calls else response.text or ""
        fenced = FENCED.fullmatch(text)
        try:
            value = self._adapter.validate_json(fenced[1] if fenced else text)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}".lstrip(": ") for one in error.errors()[:10])
            raise InvalidOutput(f"the answer does not fit its schema ({'; '.join(problems)})") from None
        return value.response if self._wrapped else value
