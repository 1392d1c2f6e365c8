"""The route that gives an artifact's bytes."""

from django.http import HttpRequest, HttpResponse
from ninja import Router

from waypost.api import shapes
from waypost.api.gate import Problem
from waypost.display.downloads import download
from waypost.runs.control import artifacts
from waypost.runs.state import blobs

router = Router(tags=["artifacts"])

ERRORS = dict.fromkeys((401, 403, 404, 410, 422, 503), shapes.Problem)
BYTES = {
    "description": "OK",
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


@router.get("/artifacts/{digest}", response=ERRORS, openapi_extra={"responses": {200: BYTES}})
def read_artifact(request: HttpRequest, digest: str) -> HttpResponse:
    """By the `digest` that an input, a result or an argument gives for it."""
    if not artifacts.is_artifact(digest):
        raise Problem(404, f"There is no artifact {digest:.70}.")
    try:
        return download(blobs.read(digest), digest)
    except blobs.BlobDamaged as error:
        raise Problem(410, error) from None
