"""The HTTP connector as its users see it. httpx is imported at the first request."""

import time
from collections.abc import Collection, Mapping
from typing import Any

from waypost.tools.connectors import attempt
from waypost.tools.connectors.api import Api, HttpResponse

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


class Http(Api):
    """One HTTP API, for use inside tools. Its errors tell the engine whether a request can have taken effect."""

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

        method, asked_at = method.upper(), time.monotonic()
        with attempt.current("The HTTP connector", only_reads=method in SAFE_METHODS) as now:
            # Searches and GraphQL queries are POSTs too, so outside a writing tool one counts as a read.
            if method not in SAFE_METHODS and (method != "POST" or now.place is None):
                now.require_writing(method)
            writes = now.may_write and method not in SAFE_METHODS
            body = {"json": json, "data": form, "content": content}
            exchange = Exchange(self, now, writes, accept, method, params or {}, headers or {}, body)
            return exchange.run(path, segments, asked_at)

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
