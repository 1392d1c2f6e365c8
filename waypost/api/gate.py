"""What every request passes before it is routed further: a token, a role, and a body of a known, bearable size."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.db import InterfaceError, OperationalError, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.cache import add_never_cache_headers
from django.views.decorators.csrf import csrf_exempt

from waypost import confinement
from waypost.api import tokens
from waypost.approvals import roles, tenant_grants
from waypost.runs import limits
from waypost.runs.errors import Refused, StorageError

BODY_BYTES = 2 * limits.MEGABYTE

View = Callable[..., HttpResponse]

logger = logging.getLogger(__name__)


class Problem(Exception):
    def __init__(self, status: int, detail: object) -> None:
        super().__init__(str(detail))
        self.status = status


def guarded(view: View, *, takes_a_file: bool = False) -> View:
    """A session cookie counts for nothing here, which is why no CSRF check is needed."""

    @wraps(view)
    def guard(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            request.user = _bearer(request)
            require(request, roles.VIEWER)
            _check_size(request, takes_a_file)
            response = confinement.respond(request, lambda: view(request, **arguments))
        except Problem as problem:
            headers = {"WWW-Authenticate": "Bearer"} if problem.status == 401 else {}
            response = JsonResponse({"detail": str(problem)}, status=problem.status, headers=headers)
        except StorageError as error:
            logger.warning("%s", error)
            response = JsonResponse({"detail": "The storage of artifacts is not available. Try again."}, status=503)
        except (OperationalError, InterfaceError) as error:
            logger.warning("The database did not answer %s %s: %s", request.method, request.path, error)
            response = JsonResponse({"detail": "The database is not available. Try again."}, status=503)
        if response.status_code == 405:
            detail = f"This address takes only {response['Allow']}."
            response = JsonResponse({"detail": detail}, status=405, headers={"Allow": response["Allow"]})
        response.headers.setdefault("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
        add_never_cache_headers(response)
        return response

    # A route opens its own transaction, and one round it would commit what a refused request had begun.
    return transaction.non_atomic_requests(login_not_required(csrf_exempt(guard)))


def require(request: HttpRequest, role: str, what: str = "This") -> str:
    """Returns the user's name, for the audit trail."""
    if lack := roles.lack(request.user, role, what):
        raise Problem(403, lack)
    return request.user.get_username()


def may_still_read(request: HttpRequest, tenant: str) -> bool:
    try:
        return tenant_grants.covers(_bearer(request), tenant)
    except Problem:
        return False


def _bearer(request: HttpRequest) -> Any:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Problem(401, "Send an API token, as `Authorization: Bearer TOKEN`.")
    try:
        return tokens.user_of(secret.strip())
    except Refused as error:
        raise Problem(401, error) from None


def _check_size(request: HttpRequest, takes_a_file: bool) -> None:
    limit = limits.ARTIFACT_BYTES if takes_a_file else BODY_BYTES
    length = request.headers.get("Content-Length") or "0"
    # Django reads a chunked body as empty, which would turn an approval with an edit into a plain one.
    if "Transfer-Encoding" in request.headers or not (length.isascii() and length.isdecimal()):
        raise Problem(411, "Send the body with a Content-Length, not in chunks.")
    if len(length) > 15 or int(length) > limit:
        raise Problem(413, f"The body is larger than the limit of {limit:,} bytes.")
    if not takes_a_file and len(request.body) < int(length):
        raise Problem(400, "The body is shorter than its Content-Length.")
