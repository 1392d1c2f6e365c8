"""Reads a failed request: whose fault it is, and whether it may have been billed. The status alone does not say."""

import re
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai.usage import RequestUsage

from waypost.runs.durations import in_words
from waypost.runs.errors import describe
from waypost.runs.models import Charge
from waypost.tools.connectors.retry_after import retry_after
from waypost.tools.providers.trouble import Trouble

Outcome = Charge.Outcome

# A message may quote the prompt. So what stops a whole provider is known by a code, or by how the message begins.
NO_MONEY_CODE = re.compile(r"insufficient_quota|exceeded_current_quota|spend_limit|billing_", re.I)
ACCOUNT_MESSAGE = re.compile(
    r"(your |an? )?(api key (not valid|expired)|(invalid|incorrect) api key|credit balance)", re.I
)
DAILY_QUOTA = re.compile(r"quotaId\W+\w+PerDay")
TOO_LONG = re.compile(
    r"exceed_context_size|context.length.exceeded|request_too_large|(prompt|input) is too long"
    r"|exceeds? (the )?(available )?context (limit|window|size)|maximum (context|prompt) length"
    r"|exceeds the maximum number of tokens allowed|greater than the context length",
    re.I,
)
ABOVE_RATE_LIMIT = re.compile(r"request too large", re.I)
UNAVAILABLE = (503, 529)
# For an error that comes without a status, by its code or type.
STATUS_BY_NAME = {
    429: re.compile(r"rate_limit|too_many_requests|resource_exhausted|quota|spend_limit"),
    402: re.compile(r"billing"),
    401: re.compile(r"authentication|invalid_api_key"),
    403: re.compile(r"permission"),
    503: re.compile(r"overloaded|unavailable"),
    400: re.compile(r"invalid|context|not_found|too_large|policy|content_filter"),
}


def error_inside(body: Any) -> tuple[int, dict[str, Any]] | None:
    """For the body of a 200: the status and the body that its error would usually have, if it holds one."""
    if not isinstance(body := _first(body), dict):
        return None
    choice = _first(body.get("choices"))
    if not (error := body.get("error") or (isinstance(choice, dict) and choice.get("error"))):
        return None
    error = error if isinstance(error, dict) else {"message": str(error)}
    if body.get("usage"):
        error = error | {"usage": body["usage"]}
    names = [str(error.get(field)).lower() for field in ("code", "type", "status")]
    statuses = [int(name) for name in names if re.fullmatch(r"[45]\d\d", name)]
    statuses += [status for status, pattern in STATUS_BY_NAME.items() if any(map(pattern.search, names))]
    return statuses[0] if statuses else 500, {"error": error}


def usage_in(error: BaseException) -> RequestUsage | None:
    """What the provider says that the failed request used, if it used anything."""
    usage = _error_object(error.body).get("usage") if isinstance(error, exceptions.ModelHTTPError) else None
    if not isinstance(usage, dict):
        return None
    taken = usage.get("prompt_tokens") or usage.get("input_tokens") or 0
    given = usage.get("completion_tokens") or usage.get("output_tokens") or 0
    if isinstance(taken, int) and isinstance(given, int) and taken + given > 0:
        return RequestUsage(input_tokens=taken, output_tokens=given)
    return None


def read(error: BaseException, key: str, timeout: timedelta, *, in_answer: bool = False) -> Trouble:
    if isinstance(error, exceptions.ModelHTTPError):
        found = _refusal(error, _without(key, f"HTTP {error.status_code}: {_message(error.body)}"))
        if in_answer and found.outcome in (Outcome.OUTAGE, Outcome.THROTTLED):
            # What it had written may be billed, so waiting it out would be paid for at each try.
            return Trouble(Outcome.OUTAGE, found.detail, maybe_billed=True, retry_after=found.retry_after)
        return replace(found, maybe_billed=True) if in_answer else found
    detail = _without(key, describe(error))
    if isinstance(error, exceptions.ModelConnectionError):
        unsent = error.phase in ("pool", "connect")
        return Trouble(Outcome.OUTAGE, "no connection" if unsent else detail, not unsent, surely_theirs=unsent)
    if isinstance(error, TimeoutError):
        return Trouble(Outcome.OUTAGE, f"no answer within its timeout of {in_words(timeout)}", maybe_billed=True)
    if isinstance(error, exceptions.UserError | exceptions.ModelRequestRejectedError):
        return Trouble(Outcome.FAILED, detail)
    return Trouble(Outcome.FAILED, detail, maybe_billed=True)


def _refusal(error: exceptions.ModelHTTPError, detail: str) -> Trouble:
    status, message, after = error.status_code, _message(error.body), retry_after(error.headers or {})
    codes = f"{error.provider_error_code} {error.provider_error_type}"
    if status == 429 and ABOVE_RATE_LIMIT.search(message):
        return Trouble(Outcome.FAILED, detail)
    if status == 402 and after is not None:
        return Trouble(Outcome.FAILED, detail, retry_after=after)
    if (
        isinstance(error, exceptions.ModelQuotaExceededError)
        # A 403 is mostly about one request: a guardrail stopped it, or it uses what the key may not.
        or status == 401
        or (
            status < 500
            and (NO_MONEY_CODE.search(codes) or "invalid_api_key" in codes or ACCOUNT_MESSAGE.match(message))
        )
        or (status == 429 and DAILY_QUOTA.search(str(error.body)))
    ):
        return Trouble(Outcome.ACCOUNT, detail)
    if status == 429 or (status == 403 and after is not None):
        return Trouble(Outcome.THROTTLED, detail, doubtful=True, retry_after=after)
    if (
        isinstance(error, exceptions.ModelContextWindowExceededError)
        or status == 413
        or TOO_LONG.search(f"{codes} {message}")
    ):
        return Trouble(Outcome.OVERFLOW, detail, answered=True)
    if usage_in(error):
        # Waiting it out would be paid for at each try.
        return Trouble(Outcome.FAILED, detail, maybe_billed=True)
    if status == 502 or status in UNAVAILABLE:
        return Trouble(Outcome.OUTAGE, detail, passing=True, doubtful=status == 502, retry_after=after)
    if status >= 500 or status in (408, 409):
        # A gateway that gave up waiting does not stop the model behind it.
        return Trouble(Outcome.OUTAGE, detail, maybe_billed=status in (504, 524))
    return Trouble(Outcome.FAILED, detail, answered=True)


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else value


def _error_object(body: object) -> dict[str, Any]:
    """Gemini sends a list of one, and only OpenAI's client takes off the outer object."""
    while isinstance(body := _first(body), dict) and body.get("error"):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": body}


def _message(body: object) -> str:
    error = _error_object(body)
    # OpenRouter keeps the words of the provider behind it apart from its own.
    passed_on = metadata.get("raw") if isinstance(metadata := error.get("metadata"), dict) else None
    said = error.get("message") or {name: value for name, value in error.items() if value} or "no reason given"
    return " ".join(f"{said} {passed_on or ''}".split())


def _without(key: str, text: str) -> str:
    """Some servers quote the key that they refuse."""
    return (text.replace(key, "[key]") if len(key) >= 8 else text)[:500].rstrip(".")
