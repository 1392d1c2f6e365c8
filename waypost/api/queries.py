"""Refuses what ninja would pass over in a query: `?observe=true` must not start a real run."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.core.exceptions import TooManyFieldsSent
from django.http import HttpRequest, HttpResponse

from waypost.api.gate import Problem, View


def checked(view: View, operations: Callable[[], dict[str, Any]]) -> View:
    """`operations` gives this address's part of the OpenAPI document, which is slow to make."""

    @wraps(view)
    def check(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # Any other method gets its 405 from the view.
        if (
            request.META.get("QUERY_STRING")
            and (operation := operations().get(str(request.method).lower())) is not None
        ):
            _check(request, operation)
        return view(request, *args, **kwargs)

    return check


def _check(request: HttpRequest, operation: dict[str, Any]) -> None:
    known = [one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"]
    try:
        given = list(request.GET.lists())
    except TooManyFieldsSent:
        raise Problem(422, "The query has too many parameters.") from None
    for name, values in given:
        if name not in known:
            advice = " Fields go in the JSON body." if "requestBody" in operation else ""
            takes = ", ".join(known) or "none"
            raise Problem(422, f"{name[:100]}: there is no such query parameter (this route takes {takes}).{advice}")
        if len(values) > 1:
            raise Problem(422, f"{name}: this query parameter is given {len(values)} times, and takes one value.")
