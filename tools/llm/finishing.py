"""Whether an answer is whole. pydantic-ai knows few servers' finish reasons, and takes the others for none."""

from dataclasses import replace

from pydantic_ai.messages import ModelResponse

from waypost.tools.llm.answers import BrokenOff, ContentFiltered, CutOff, InvalidOutput

COMPLETE = {
    *("stop", "end_turn", "stop_sequence", "completed", "complete", "eos", "eos_token", "compaction"),
    *("tool_call", "tool_calls", "tool_use", "function_call"),
}
CUT_OFF = {"length", "max_tokens", "model_length"}
WITHHELD = {"content_filter", "content_filtered", "guardrail_intervened", "refusal", "safety", "sensitive"}


def require_whole(response: ModelResponse) -> None:
    if _is_withheld(response):
        raise ContentFiltered("The provider withheld the answer.")
    _require_complete(response)
    if not response.tool_calls and not (response.text or "").strip():
        raise InvalidOutput("the answer was empty")


def for_an_agent(response: ModelResponse) -> ModelResponse:
    """A pydantic-ai Agent has its own ways with an answer that is empty, withheld or paused."""
    if _is_withheld(response):
        return replace(response, parts=[], finish_reason="content_filter")
    if _reason(response) != "pause_turn":
        _require_complete(response)
    return response


def _reason(response: ModelResponse) -> str:
    """A server that sends none is taken to have finished."""
    sent = (response.provider_details or {}).get("finish_reason")
    return str(response.finish_reason or sent or response.state).lower()


def _is_withheld(response: ModelResponse) -> bool:
    return _reason(response) in WITHHELD


def _require_complete(response: ModelResponse) -> None:
    if (reason := _reason(response)) in CUT_OFF:
        raise CutOff("the answer was cut off at its token limit, and nothing in it was carried out")
    if reason not in COMPLETE:
        raise BrokenOff(f"the answer broke off (finish reason {reason!r:.60}), and nothing in it was carried out")
