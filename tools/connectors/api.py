"""An HTTP API as the code declares it, and what it answers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from waypost.runs.durations import Duration, optional_timedelta
from waypost.runs.errors import DoNotRetry
from waypost.tools.connectors import urls
from waypost.tools.secrets import Secret


class Api:
    def __init__(
        self,
        base_url: str | Secret,
        *,
        headers: Mapping[str, str | Secret] | None = None,
        params: Mapping[str, str | Secret] | None = None,
        auth: tuple[str | Secret, str | Secret] | None = None,
        key_header: str = "Idempotency-Key",
        quote_key: bool = False,
        timeout: Duration | None = None,
    ) -> None:
        if not isinstance(base_url, Secret) and not (isinstance(base_url, str) and urls.is_base(base_url)):
            raise ValueError("A base URL looks like https://HOST/PATH, with no credentials, query or fragment.")
        self.base_url = base_url
        self.headers = dict(headers or {})
        self.params = dict(params or {})
        self.auth = auth
        self.key_header = key_header
        self.quote_key = quote_key
        self.timeout = optional_timedelta(timeout, "timeout")


@dataclass(frozen=True)
class HttpResponse:
    status: int
    # By names in lower case.
    headers: dict[str, str]
    content: bytes

    @property
    def text(self) -> str:
        import httpx2 as httpx

        # With no other header, since the content is already decompressed.
        described = {b"content-type": self.headers.get("content-type", "").encode()}
        return httpx.Response(self.status, headers=described, content=self.content).text

    def json(self) -> Any:
        return json.loads(self.content)


class HttpRefused(DoNotRetry):
    """The server answered with a 4xx status that another attempt would not change."""

    response: HttpResponse

    def __init__(self, message: str, response: HttpResponse) -> None:
        super().__init__(message)
        self.response = response
