"""Who may open what. Strangers never get this far: LoginRequiredMiddleware sends them to sign in."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponseBase

from waypost.approvals import roles

View = Callable[..., HttpResponseBase]


def demand_role(request: HttpRequest, role: str) -> None:
    if not roles.has_role(request.user, role):
        needed = "a role" if role == roles.VIEWER else f"the {role} role"
        raise PermissionDenied(f"This needs {needed}, which an admin can give to {request.user}.")


def require_role(role: str) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            demand_role(request, role)
            return view(request, *args, **kwargs)

        return guarded

    return decorate


def role_context(request: HttpRequest) -> dict[str, Any]:
    """Lets a template ask `{% if role.operator %}`."""
    user = getattr(request, "user", None)
    return {"role": {role: user is not None and roles.has_role(user, role) for role in roles.ROLES}}
