"""One request of the HTTP connector with its redirects, and what its ending says about its effect."""

import json
import re
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from operator import itemgetter
from typing import Any
from urllib.parse import urlsplit

import httpx2 as httpx

from waypost.runs import limits
from waypost.runs.errors import DoNotRetry, OutcomeUnknown, Retry, Unanswered, describe
from waypost.tools.connectors import urls
from waypost.tools.connectors.api import Api, HttpRefused, HttpResponse
from waypost.tools.connectors.attempt import Attempt, Misuse
from waypost.tools.connectors.retry_after import rate_limit_reset, retry_after
from waypost.tools.effects.keys import Did, Send
from waypost.tools.secrets import Redactor, Secret
from waypost.tools.values import AccountRefused

MOST_REDIRECTS = 5
RESPONSE_BYTES = 32 * limits.MEGABYTE
# The request was turned away unread, and may pass later.
TURNED_AWAY = (407, 425, 429)
# These are for now, and not for good, if the server says when to come back.
MAY_THROTTLE = (403, 413)
# A proxy gave up waiting, perhaps after it had passed the whole request on.
GAVE_UP = (408, 499)
REPLAYED = ("idempotent-replayed", "idempotency-replayed", "x-idempotency-replayed")
# These may differ between two sends of one request.
INCIDENTAL_HEADERS = ("authorization", "date", "traceparent", "tracestate", "x-request-id")
NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
HEADER_VALUE = re.compile(r"([!-~]([\t -~]*[!-~])?)?")

tls = cache(httpx.create_ssl_context)


@dataclass(repr=False)
class Exchange:
    api: Api
    attempt: Attempt
    writes: bool
    accept: Collection[int]
    # The request, which a redirect may change.
    method: str
    params: Mapping[str, Any]
    headers: Mapping[str, str]
    body: dict[str, Any]

    def __post_init__(self) -> None:
        api = self.api
        self.send: Send | None = None
        self.deadline = time.monotonic() + self.attempt.seconds(api.timeout.total_seconds() if api.timeout else None)
        self.redactor = Redactor()
        self.base = self.redactor.reveal(api.base_url)
        if isinstance(api.base_url, Secret):
            if not urls.is_base(self.base):
                raise Retry(f"{api.base_url.variable} must look like https://HOST/PATH, with no credentials or query.")
            if len(path := urlsplit(self.base).path.strip("/")) > 8:
                self.redactor.hide(path)

    def run(self, path: str, segments: Iterable[object], asked_at: float) -> HttpResponse:
        url = urls.build(self.base, path, segments)
        self.label = self.redactor.text(f"{self.method} {url.partition('?')[0]}")[:300]
        if sum(part is not None for part in self.body.values()) > 1:
            raise Misuse(f"{self.label} takes one of json=, form= and content=.")
        # A client of its own: no cookie crosses runs, and no stale connection puts a write in doubt.
        with httpx.Client(verify=tls()) as client:
            if not self.writes or not self.attempt.keys:
                return self._follow(client, url)
            with self.attempt.keyed(self.label, self._identity(self._build(client, url)), asked_at) as self.send:
                return self._follow(client, url)

    def _identity(self, request: httpx.Request) -> list[Any]:
        """Without credentials, which may be replaced between two attempts. A Secret counts by its name."""
        address = str(request.url.copy_with(query=None)).removeprefix(self.base)
        query = [pair for pair in request.url.params.multi_items() if pair[0] not in self.api.params]
        named = {name.lower(): value for name, value in (*self.headers.items(), *self.api.headers.items())}
        return [
            request.method,
            [self.api.base_url, address, self.api.params, sorted(query, key=itemgetter(0))],
            {name: value for name, value in named.items() if name not in INCIDENTAL_HEADERS},
            request.read() if self.body["json"] is None else json.loads(request.read()),
        ]

    def _follow(self, client: httpx.Client, url: str) -> HttpResponse:
        for _ in range(MOST_REDIRECTS + 1):
            response, url = self._send(client, self._build(client, url))
            if not url or response.status in self.accept:
                return self._judge(response)
            if self.writes and response.status in (301, 302):
                raise self._failure(f"was answered with a {response.status} redirect, which says nothing of it")
            if response.status == 303 and self.writes:
                self.attempt.wrote(self.send)
                self.writes, self.send = False, None
            if response.status == 303 or (response.status in (301, 302) and self.method == "POST"):
                self.method, self.body = "GET", {}
            if not urls.is_under(self.base, url):
                raise DoNotRetry(f"{self.label} was redirected out of the connector's base URL.")
            self.params = {}
        raise DoNotRetry(f"{self.label} was redirected more than {MOST_REDIRECTS} times.")

    def _build(self, client: httpx.Client, url: str) -> httpx.Request:
        query = {name: value for name, value in self.params.items() if value is not None}
        query |= self.redactor.reveal_all(self.api.params)
        headers = self._headers()
        try:
            address = httpx.URL(url).copy_merge_params(query) if query else httpx.URL(url)
            timeout = max(self.deadline - time.monotonic(), 0.001)
            return client.build_request(self.method, address, headers=headers, timeout=timeout, **self.body)
        except (httpx.InvalidURL, ValueError) as error:
            raise DoNotRetry(f"{self.label} cannot be sent: {self.redactor.text(describe(error))}") from None
        except TypeError as error:
            raise Misuse(f"{self.label} cannot be sent: {self.redactor.text(describe(error))}") from None

    def _headers(self) -> dict[str, str]:
        own = self.redactor.reveal_all(self.api.headers)
        if self.api.auth:
            own["Authorization"] = self.redactor.basic(*self.api.auth)
        if self.send:
            own[self.api.key_header] = f'"{self.send.key.value}"' if self.api.quote_key else self.send.key.value
        reserved = {"host", "content-length", "transfer-encoding", *map(str.lower, own)}
        for name, value in self.headers.items():
            if name.lower() in reserved or not _is_header(name, value):
                raise DoNotRetry(f"{self.label} cannot carry the header {name!r:.60} with that value.")
        if bad := [name for name, value in own.items() if not _is_header(name, value)]:
            raise Retry(f"The connector's header {bad[0]} must be one line of ASCII text.")
        return {**self.headers, **own}

    def _send(self, client: httpx.Client, request: httpx.Request) -> tuple[HttpResponse, str]:
        """The response, and where it redirects to."""
        try:
            response = client.send(request, stream=True)
            try:
                content = self._read(response)
            finally:
                response.close()
        except NEVER_SENT as error:
            raise Retry(f"{self.label} was not sent: {self.redactor.text(describe(error))}") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            what = f"{self.label} got no complete answer: {self.redactor.text(describe(error))}"
            raise (OutcomeUnknown if self.writes else Unanswered)(what) from None
        headers = self.redactor.data(dict(response.headers))
        onward = str(response.next_request.url) if response.next_request else ""
        return HttpResponse(response.status_code, headers, self.redactor.data(content)), onward

    def _read(self, response: httpx.Response) -> bytes:
        content = bytearray()
        for chunk in response.iter_bytes():
            content += chunk
            if time.monotonic() > self.deadline:
                raise httpx.ReadTimeout("timed out")
            if len(content) > RESPONSE_BYTES:
                what = f"{self.label} was answered with more than {RESPONSE_BYTES:,} bytes."
                raise OutcomeUnknown(what) if self.writes else DoNotRetry(what)
        return bytes(content)

    def _judge(self, response: HttpResponse) -> HttpResponse:
        status, send = response.status, self.send
        # To a key that was sent before, 409 means that the earlier request is still under way.
        in_flight = status == 409 and send is not None and send.is_resend
        refused = 400 <= status < 500 and status not in GAVE_UP and not in_flight
        if 200 <= status < 300 or status in self.accept:
            if self.writes and status < 400:
                self.attempt.wrote(send)
            elif self.writes and not refused:
                self.attempt.may_have_acted = True
            elif send:
                send.did = Did.NOTHING
            return response
        excerpt = " ".join(self.redactor.text(response.text[:5000]).split())[:300]
        what, after = f"got {status}" + (f": {excerpt}" if excerpt else ""), retry_after(response.headers)
        reset = rate_limit_reset(response.headers)
        says_when = "retry-after" in response.headers or after is not None or reset is not None
        turned_away = status in TURNED_AWAY or (status in MAY_THROTTLE and says_when)
        if turned_away or not refused:
            self._note_stored_failure(response)
        if status == 401:
            raise AccountRefused(f"{self.label} {what}")
        if turned_away:
            raise Retry(f"{self.label} {what}", after=reset if after is None else after)
        if refused:
            raise HttpRefused(f"{self.label} {what}", response)
        # 503 too: a proxy sends it when its server goes away in the middle of a request.
        raise self._failure(what, after)

    def _note_stored_failure(self, response: HttpResponse) -> None:
        if not self.send or not (keys := self.attempt.keys):
            return
        said = any(response.headers.get(name, "").lower() == "true" for name in REPLAYED)
        keys.resend_is_futile |= said
        # Not every receiver says so, but a 500 to a resend may as well be an outage, which a later resend outlasts.
        self.send.key.failure_stored |= said or (response.status == 500 and self.send.is_resend)

    def _failure(self, what: str, after: timedelta | None = None) -> Exception:
        return (OutcomeUnknown if self.writes else Retry)(f"{self.label} {what}", after=after)


def _is_header(name: str, value: object) -> bool:
    return bool(isinstance(value, str) and HEADER_NAME.fullmatch(name) and HEADER_VALUE.fullmatch(value))
