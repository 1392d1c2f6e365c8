"""Puts the routes together, each behind the gate."""

import re
from functools import cache
from typing import Any, NoReturn

from django.core.exceptions import TooManyFieldsSent
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path, re_path, reverse
from django.views.decorators.http import require_GET
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser
from ninja.security import HttpBearer

from waypost.api import approval_routes, artifact_routes, run_routes
from waypost.api.gate import Problem, View, guarded
from waypost.api.routing import reply
from waypost.json_input import parse_json
from waypost.runs.errors import Refused

app_name = "api"


class Token(HttpBearer):
    """Describes the scheme in the OpenAPI document. The gate has already checked the token."""

    def authenticate(self, request: HttpRequest, token: str) -> Any:
        return request.user


class ExactNumbers(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return parse_json(request.body, "The body")


class Api(NinjaAPI):
    def get_openapi_operation_id(self, operation: Any) -> str:
        return operation.view_func.__name__

    def on_exception(self, request: HttpRequest, exc: Any) -> NoReturn:
        """The gate answers, so that every error has one form."""
        if isinstance(exc, ValidationError):
            raise Problem(422, "; ".join(map(_fault, exc.errors[:5])) + ".")
        if isinstance(exc, HttpError):
            raise Problem(exc.status_code, exc.__cause__ if isinstance(exc.__cause__, Refused) else exc)
        raise exc


def _fault(error: dict[str, Any]) -> str:
    source, *place = map(str, error["loc"])
    return f"{'.'.join(place[1:] if source == 'body' else place)[:100] or source}: {error['msg']}"


api = Api(
    title="Waypost", version="1", urls_namespace="waypost:api", auth=Token(), parser=ExactNumbers(), openapi_url=None
)
api.add_router("", run_routes.router)
api.add_router("", artifact_routes.router)
api.add_router("", approval_routes.router)


@require_GET
def openapi(request: HttpRequest) -> HttpResponse:
    return reply(api.get_openapi_schema(path_prefix=request.path.removesuffix("openapi.json")))


def unknown(request: HttpRequest) -> NoReturn:
    raise Problem(404, f"There is no such address. {reverse('waypost:api:openapi')} lists those that there are.")


@cache
def _addresses() -> dict[str, Any]:
    return api.get_openapi_schema(path_prefix="/")["paths"] | {"/openapi.json": {"get": {}}}


def _check_query(request: HttpRequest, address: str) -> None:
    """Refuses what ninja would pass over: `?observe=true` must not start a real run."""
    if (operation := _addresses()[address].get(str(request.method).lower())) is None:
        return  # Any other method gets its 405 from the view.
    known = {one["name"]: one["schema"] for one in operation.get("parameters", ()) if one["in"] == "query"}
    try:
        given = list(request.GET.lists())
    except TooManyFieldsSent:
        raise Problem(422, "The query has too many parameters.") from None
    for name, values in given:
        if name not in known:
            advice = " Fields go in the JSON body." if "requestBody" in operation and not known else ""
            takes = ", ".join(known) or "none"
            raise Problem(422, f"{name[:100]}: there is no such query parameter (this route takes {takes}).{advice}")
        if len(values) > 1 and known[name].get("type") != "array":
            raise Problem(422, f"{name}: this query parameter is given {len(values)} times, and takes one value.")


def _served(pattern: str, view: View, name: str) -> URLPattern:
    def checked(request: HttpRequest, **arguments: Any) -> HttpResponse:
        if request.META.get("QUERY_STRING"):  # The OpenAPI document is slow to make.
            _check_query(request, "/" + re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", pattern))
        return view(request, **arguments)

    return path(pattern, guarded(checked, takes_a_file=name == "upload_artifact"), name=name)


_routes: list[Any] = [route for route in api.urls[0] if getattr(route, "name", "") != "api-root"]
urlpatterns = [
    *(_served(str(route.pattern), route.callback, route.name) for route in _routes),
    _served("openapi.json", openapi, "openapi"),
    re_path("", guarded(unknown), name="unknown"),
]
