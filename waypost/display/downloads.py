"""Hands an artifact to a browser or a program."""

import io
import re

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header

from waypost.display.characters import spelled_out
from waypost.runs.state import streaming

PIECE_BYTES = 256 * 1024


def download(data: bytes, name: str) -> HttpResponse:
    return HttpResponse(data, headers=_headers(name))


def download_artifact(request: HttpRequest, digest: str, name: str) -> StreamingHttpResponse:
    """Damage in the first part raises here. Later damage breaks the download off, short of its stated length."""
    file = streaming.open(digest)
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    file.read(1)
    file.seek(0)
    pieces = iter(()) if request.method == "HEAD" else iter(lambda: file.read(PIECE_BYTES), b"")
    return StreamingHttpResponse(pieces, headers=_headers(name) | {"Content-Length": str(size)})


def _headers(name: str) -> dict[str, str]:
    """An agent wrote the bytes, so no browser may take them for a page or a script of ours."""
    return {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": content_disposition_header(True, re.sub(r"[/\\\t\r\n]", "_", spelled_out(name))) or "",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
    }
