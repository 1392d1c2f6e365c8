"""Reads a failed request: whose fault it is, and whether it may have been billed. The status alone does not say."""

import re
from datetime import timedelta

from pydantic_ai import exceptions

from waypost.runs.durations import in_words
from waypost.runs.errors import describe
from waypost.runs.models import Charge
from waypost.tools.connectors.retry_after import retry_after
from waypost.tools.providers.trouble import Trouble

Outcome = Charge.Outcome

NO_MONEY = re.compile(r"insufficient_quota|spend_limit|billing_|credit balance|api usage limits", re.IGNORECASE)
TOO_LONG = re.compile(r"exceed_context_size|context_length_exceeded|prompt is too long|request_too_large", re.I)
UNAVAILABLE = (502, 503, 529)


def read(error: BaseException, vendor: str, key: str, timeout: timedelta) -> Trouble:
    if isinstance(error, exceptions.ModelHTTPError):
        return _refusal(error, vendor, _without(key, f"HTTP {error.status_code}: {_message(error.body)}"))
    detail = _without(key, describe(error))
    if isinstance(error, exceptions.ModelConnectionError):
        unsent = error.phase in ("pool", "connect")
        return Trouble(Outcome.OUTAGE, "no connection" if unsent else detail, not unsent, surely_theirs=unsent)
    if isinstance(error, TimeoutError):
        return Trouble(Outcome.OUTAGE, f"no answer within its timeout of {in_words(timeout)}", maybe_billed=True)
    if isinstance(error, exceptions.UserError | exceptions.ModelRequestRejectedError):
        return Trouble(Outcome.FAILED, detail)
    return Trouble(Outcome.FAILED, detail, maybe_billed=True)


def _refusal(error: exceptions.ModelHTTPError, vendor: str, detail: str) -> Trouble:
    status, body, headers = error.status_code, str(error.body), error.headers or {}
    if (
        isinstance(error, exceptions.ModelQuotaExceededError | exceptions.ModelAuthenticationError)
        or (status in (400, 429) and NO_MONEY.search(f"{error.provider_error_code} {error.provider_error_type}"))
        or (status == 400 and vendor == "anthropic" and NO_MONEY.search(body))
        # Anthropic's throttling always says for how long.
        or (status == 429 and vendor == "anthropic" and "retry-after" not in headers)
    ):
        return Trouble(Outcome.ACCOUNT, detail)
    if isinstance(error, exceptions.ModelContextWindowExceededError) or status == 413 or TOO_LONG.search(body):
        return Trouble(Outcome.OVERFLOW, detail, answered=True)
    if status == 429:
        return Trouble(Outcome.THROTTLED, detail, retry_after=retry_after(headers))
    if status in UNAVAILABLE:
        return Trouble(Outcome.OUTAGE, detail, surely_theirs=True, retry_after=retry_after(headers))
    if status >= 500 or status in (408, 409):
        # A gateway that gave up waiting does not stop the model behind it.
        return Trouble(Outcome.OUTAGE, detail, maybe_billed=status in (504, 524))
    return Trouble(Outcome.FAILED, detail, answered=True)


def _message(body: object) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return " ".join(str(body or "no reason given").split())


def _without(key: str, text: str) -> str:
    """Some servers quote the key that they refuse."""
    return (text.replace(key, "[key]") if len(key) >= 8 else text)[:500].rstrip(".")
