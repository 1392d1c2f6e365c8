"""Hands an artifact to a browser or a program."""

import re

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from waypost.display.characters import spelled_out


def download(data: bytes, name: str) -> HttpResponse:
    """An agent wrote these bytes, so no browser may take them for a page or a script of ours."""
    response = HttpResponse(data, content_type="application/octet-stream")
    response["Content-Disposition"] = (
        content_disposition_header(True, re.sub(r"[/\\\t\r\n]", "_", spelled_out(name))) or ""
    )
    response["Content-Security-Policy"] = "sandbox; default-src 'none'"
    response["X-Content-Type-Options"] = "nosniff"
    return response
