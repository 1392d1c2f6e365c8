"""Who may open what. Every page guards itself, whatever middleware the project has or lacks.

Inside a guard, queries find only the rows of the user's tenants.
"""

from collections.abc import Callable
from datetime import UTC, tzinfo
from functools import partial, wraps
from typing import Any
from urllib.parse import urljoin
from zoneinfo import ZoneInfo

from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.middleware import AuthenticationMiddleware
from django.contrib.messages.middleware import MessageMiddleware
from django.contrib.sessions.middleware import SessionMiddleware
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils import timezone, translation
from django.views.decorators.csrf import csrf_protect

from waypost import confinement
from waypost.approvals import roles
from waypost.console import problems, rendering, repeats, signing_in

View = Callable[..., HttpResponseBase]


def guarded(view: View, role: str | None, *, for_strangers: bool = False) -> View:
    """Views open their own transactions, and some keep what they did before a refusal, so none wraps them."""

    def respond(request: HttpRequest, arguments: dict[str, Any]) -> HttpResponseBase:
        try:
            if role:
                demand_role(request, role)
            response = view(request, **arguments)
        except PermissionDenied as error:
            return problems.not_allowed(request, error)
        except Http404 as error:
            return problems.not_found(request, error)
        if isinstance(response, TemplateResponse):  # Django's own views name a template and leave the rest to us.
            name: Any = response.template_name
            name = name if isinstance(name, str) else name[0]
            return rendering.render(request, name, response.context_data, response.status_code)
        return response

    @csrf_protect
    def answer(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        messages.set_level(request, messages.INFO)
        confined = partial(confinement.respond, request, lambda: respond(request, arguments))
        if for_strangers:
            return confined()
        if not request.user.is_authenticated:
            return repeats.already_done(request) or signing_in.and_return(request)
        return repeats.once(request, confined)

    def guard(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        with translation.override("en"), timezone.override(_zone_of_viewer(request)):
            return problems.protected(_with_what_is_missing(request, lambda _: answer(request, **arguments)))

    return transaction.non_atomic_requests(login_not_required(guard))


def _zone_of_viewer(request: HttpRequest) -> tzinfo:
    try:
        return ZoneInfo(request.COOKIES["waypost_zone"])  # zone.js sets it.
    except (KeyError, ValueError, OSError):
        return UTC


def _with_what_is_missing(request: HttpRequest, respond: Any) -> HttpResponseBase:
    if messages.get_messages(request) == []:  # Where the middleware ran, this is its storage.
        respond = MessageMiddleware(respond)
    if not hasattr(request, "user"):
        respond = AuthenticationMiddleware(respond)
    if not hasattr(request, "session"):
        respond = SessionMiddleware(respond)
    return respond(request)


def takes_a_form(view: View) -> View:
    """For an address just below its form's page. A refusal leaves a browser there, and a sign-in leads back to it."""

    @wraps(view)
    def post_or_go_up(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        if request.method == "POST":
            return view(request, **arguments)
        return HttpResponseRedirect(urljoin(request.get_full_path(), f"../?{request.GET.urlencode()}"))

    return post_or_go_up


def demand_role(request: HttpRequest, role: str) -> None:
    if lack := roles.lack(request.user, role):
        raise PermissionDenied(lack)
