"""Puts the routes together, each behind the gate."""

import re
from functools import cache
from typing import Any, NoReturn

from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path, re_path, reverse
from django.views.decorators.http import require_GET
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser
from ninja.security import HttpBearer

from waypost.api import approval_routes, artifact_routes, queries, run_routes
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
api.add_router("", approval_routes.router)
api.add_router("", artifact_routes.router)


@require_GET
def openapi(request: HttpRequest) -> HttpResponse:
    return reply(api.get_openapi_schema(path_prefix=request.path.removesuffix("openapi.json")))


def unknown(request: HttpRequest) -> NoReturn:
    raise Problem(404, f"There is no such address. {reverse('waypost:api:openapi')} lists those that there are.")


@cache
def _addresses() -> dict[str, Any]:
    return api.get_openapi_schema(path_prefix="/")["paths"] | {"/openapi.json": {"get": {}}}


def _served(pattern: str, view: View, name: str) -> URLPattern:
    address = "/" + re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", pattern)
    return path(pattern, guarded(queries.checked(view, lambda: _addresses()[address])), name=name)


_routes: list[Any] = [route for route in api.urls[0] if getattr(route, "name", "") != "api-root"]
urlpatterns = [
    *(_served(str(route.pattern), route.callback, route.name) for route in _routes),
    _served("openapi.json", openapi, "openapi"),
    re_path("", guarded(unknown), name="unknown"),
]
