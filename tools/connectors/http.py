"""The HTTP connector as its users see it. httpx is imported at the first request."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from email.message import Message
from typing import Any

from waypost.runs.durations import Duration, optional_timedelta
from waypost.runs.errors import DoNotRetry
from waypost.tools.connectors import attempt, urls
from waypost.tools.secrets import Secret

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


@dataclass(frozen=True)
class HttpResponse:
    status: int
    # By names in lower case.
    headers: dict[str, str]
    content: bytes

    @property
    def text(self) -> str:
        described = Message()
        described["content-type"] = self.headers.get("content-type", "")
        try:
            return self.content.decode(described.get_content_charset("utf-8"), "replace")
        except LookupError:
            return self.content.decode("utf-8", "replace")

    def json(self) -> Any:
        return json.loads(self.content)


class HttpRefused(DoNotRetry):
    """The server answered with a 4xx status that another attempt would not change."""

    response: HttpResponse

    def __init__(self, message: str, response: HttpResponse) -> None:
        super().__init__(message)
        self.response = response


class Http:
    """One HTTP API, for use inside tools. Its errors tell the engine whether a request can have taken effect."""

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

    def request(
        self,
        method: str,
        path: str = "",
        *segments: object,
        params: Mapping[str, Any] | None = None,
        json: Any = None,
        form: Mapping[str, Any] | None = None,
        content: bytes | str | None = None,
        headers: Mapping[str, str] | None = None,
        accept: Collection[int] = (),
    ) -> HttpResponse:
        """Returns a 2xx response, or one whose status is in `accept`. Anything else raises."""
        from waypost.tools.connectors.exchange import Exchange

        method = method.upper()
        with attempt.current("The HTTP connector", only_reads=method in SAFE_METHODS) as now:
            # Searches and GraphQL queries are POSTs too, so outside a writing tool one counts as a read.
            if method not in SAFE_METHODS and (method != "POST" or now.place is None):
                now.require_writing(method)
            exchange = Exchange(self, now, writes=now.may_write and method not in SAFE_METHODS, accept=accept)
            body = {"json": json, "data": form, "content": content}
            return exchange.run(method, path, segments, params or {}, headers or {}, body)

    def get(self, path: str = "", *segments: object, **options: Any) -> HttpResponse:
        return self.request("GET", path, *segments, **options)

    def post(self, path: str = "", *segments: object, **options: Any) -> HttpResponse:
        return self.request("POST", path, *segments, **options)

    def put(self, path: str = "", *segments: object, **options: Any) -> HttpResponse:
        return self.request("PUT", path, *segments, **options)

    def patch(self, path: str = "", *segments: object, **options: Any) -> HttpResponse:
        return self.request("PATCH", path, *segments, **options)

    def delete(self, path: str = "", *segments: object, **options: Any) -> HttpResponse:
        return self.request("DELETE", path, *segments, **options)
