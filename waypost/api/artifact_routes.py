"""Routes that take an artifact's bytes and give them back, a part at a time."""

import io
from dataclasses import asdict
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import reverse
from ninja import Query, Router
from pydantic import BaseModel, Field

from waypost.api import shapes
from waypost.api.gate import Problem, require
from waypost.api.routing import refusing, reply, writing
from waypost.approvals import roles, tenant_grants
from waypost.display.downloads import download_artifact
from waypost.runs.control import artifacts
from waypost.runs.state import streaming, tenants

router = Router(tags=["artifacts"])

READ_ERRORS = dict.fromkeys((401, 403, 404, 410, 422, 503), shapes.Problem)
BYTES = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
BODY = BYTES | {"required": True}


class Upload(BaseModel):
    name: shapes.Label = "artifact"
    media_type: shapes.Label | None = Field(None, description="By default, the name decides")
    tenant: shapes.Label | None = Field(None, description="Whose it is. By default, the only one that you have")


class Artifact(BaseModel):
    digest: str
    size: int
    name: str
    media_type: str


class _Body(io.RawIOBase):
    """Raises where a request's own `read` would pass a broken connection off as the end."""

    def __init__(self, request: HttpRequest) -> None:
        self._request, self._missing = request, int(request.headers.get("Content-Length") or 0)

    def read(self, size: int = -1) -> bytes:
        try:
            data = self._request.read(min(size, self._missing)) if self._missing else b""
        except OSError:
            data = b""
        if self._missing and not data:
            raise Problem(400, "The body is shorter than its Content-Length.")
        self._missing -= len(data)
        return data


@router.post("/artifacts", response=writing(Artifact, 201), openapi_extra={"requestBody": BODY})
def upload_artifact(request: HttpRequest, query: Query[Upload]) -> HttpResponse:
    """The body is the file itself. The answer stands for it in an input or an answer. For operators and reviewers."""
    if not roles.has_role(request.user, roles.REVIEWER):
        require(request, roles.OPERATOR)
    with refusing(403):
        tenant = tenant_grants.for_submission(request.user, query.tenant, in_person=True)
    if request.content_type == "multipart/form-data" or request.headers.get("Content-Encoding"):
        raise Problem(422, "Send the file itself as the body, as `curl -T` does: in no form, with no Content-Encoding.")
    with refusing(422):
        if tenant:
            tenants.named(tenant)
        body: Any = _Body(request)
        artifact = artifacts.upload(body, query.name, query.media_type, tenant)
    return reply(asdict(artifact), 201, Location=reverse("waypost:api:read_artifact", args=[artifact.digest]))


@router.get(
    "/artifacts/{digest}", response=READ_ERRORS, openapi_extra={"responses": {200: {"description": "OK"} | BYTES}}
)
def read_artifact(request: HttpRequest, digest: str) -> HttpResponseBase:
    """By the `digest` that an upload, an input, a result or an argument gives for it."""
    if not artifacts.is_artifact(digest):
        raise Problem(404, f"There is no artifact {digest:.70}.")
    try:
        return download_artifact(request, digest, digest)
    except streaming.BlobDamaged as error:
        raise Problem(410, error) from None
