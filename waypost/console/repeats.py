"""A form that is sent twice, as by a double click, is carried out once. The repeat shows the first one's outcome."""

from collections.abc import Callable
from datetime import timedelta
from time import monotonic, sleep
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.utils.crypto import salted_hmac

from waypost.console.models import Receipt
from waypost.console.rendering import render
from waypost.runs.database import clock

KEPT_FOR = timedelta(minutes=10)
PATIENCE_SECONDS = 20


def once(request: HttpRequest, carry_out: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    if not (key := _key(request)):
        return carry_out()
    Receipt.objects.filter(at__lt=clock.expression(-KEPT_FOR)).delete()
    give_up = monotonic() + PATIENCE_SECONDS
    while monotonic() < give_up:
        receipt, is_first = Receipt.objects.get_or_create(key=key, defaults={"at": clock.expression()})
        if is_first:
            return _record(request, key, carry_out)
        if receipt.outcome:
            return _replay(request, receipt.outcome)
        sleep(0.05)
    return render(request, "waypost/under_way.html", status=409)


def already_done(request: HttpRequest) -> HttpResponse | None:
    """For a repeat whose session the first one ended, as a change of password does."""
    receipt = Receipt.objects.filter(key=key, outcome__has_key="location").first() if (key := _key(request)) else None
    return _replay(request, receipt.outcome) if receipt and receipt.outcome else None


def _key(request: HttpRequest) -> str:
    """The CSRF token is masked anew for each page, so the same values from a page opened later are no repeat."""
    if "csrfmiddlewaretoken" not in request.POST:
        return ""
    files = [(name, file.name, file.size) for name, sent in request.FILES.lists() for file in sent]
    sent = (request.get_full_path(), sorted(request.POST.lists()), files)
    return salted_hmac(__name__, ascii(sent), algorithm="sha256").hexdigest()


def _record(request: HttpRequest, key: str, carry_out: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    receipt, outcome = Receipt.objects.filter(key=key), None
    try:
        response = carry_out()
        outcome = _outcome(request, response)
        return response
    finally:
        if outcome:
            receipt.update(outcome=outcome)
        else:
            receipt.delete()


def _outcome(request: HttpRequest, response: Any) -> dict[str, Any] | None:
    """None for a form that only came back, with a fault or a preview. That can be sent again."""
    storage: Any = messages.get_messages(request)
    were_shown = storage.used
    said = [(message.level, str(message.message)) for message in storage]
    storage.used = were_shown
    if response.status_code == 302:
        return {"location": response["Location"], "said": said}
    # Done in part, with the rest of the form shown again.
    if any(level == messages.SUCCESS for level, _ in said):
        return {"page": response.text, "status": response.status_code}
    return None


def _replay(request: HttpRequest, outcome: dict[str, Any]) -> HttpResponse:
    list(messages.get_messages(request))  # The first one's may have reached the browser, and would show twice.
    if "page" in outcome:
        return HttpResponse(outcome["page"], status=outcome["status"])
    for level, text in outcome["said"]:
        messages.add_message(request, level, text)
    return HttpResponseRedirect(outcome["location"])
