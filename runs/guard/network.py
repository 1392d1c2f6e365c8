"""Hooks on the clients for HTTP, mail and Celery."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from wrapt import register_post_import_hook, wrap_function_wrapper

from waypost.runs.guard import writes
from waypost.runs.guard.writes import Kind

MODEL_PATH = re.compile(
    r"(/chat/completions|/embeddings|/moderations|/messages/count_tokens|/audio/(transcriptions|translations|speech)"
    r"|/images/generations|/model/[^/]+/(invoke|converse)[\w-]*"
    r"|:(stream)?(generateContent|rawPredict)|:(embedContent|batchEmbedContents|countTokens))/?$",
    re.IGNORECASE,
)
# Other services have these paths too: /v1/messages also sends an SMS. So the request must also name a model.
SHARED_PATH = re.compile(r"/(messages|responses|completions|chat|generate|embed|rerank)/?$")
NAMES_A_MODEL = re.compile(rb'"model"\s*:')
MODEL_HOST = re.compile(r"(^api\.(openai|anthropic|cohere)\.com|\.openai\.azure\.com|^openrouter\.ai)$")

Wrapped = Callable[..., Any]
TakeBack = Callable[[], None]

# By connection of http.client: the body of its next request, and how to take back the one that is under way.
_bodies: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_under_way: WeakKeyDictionary[Any, TakeBack] = WeakKeyDictionary()


def install() -> None:
    """Each hook waits until somebody imports its library."""
    for module, name, wrapper in (
        ("http.client", "HTTPConnection.request", _note_body),
        ("urllib3.connection", "HTTPConnection.request", _note_body),
        ("http.client", "HTTPConnection.putrequest", _begin_request),
        ("http.client", "HTTPConnection.endheaders", _connect_first),
        ("http.client", "HTTPConnection.getresponse", _read_status),
        ("aiohttp", "ClientSession.__init__", _trace_session),
        ("smtplib", "SMTP.data", _send_mail),
        # So that a test's outbox gives the same answer as a mail server.
        ("django.core.mail.backends.locmem", "EmailBackend.send_messages", _always("sends mail")),
        ("celery.app.base", "Celery.send_task", _always("sends a Celery task")),
    ):
        register_post_import_hook(partial(wrap_function_wrapper, name=name, wrapper=wrapper), module)
    for module in ("httpx", "httpx2"):
        register_post_import_hook(_watch_httpx, module)


def _see_request(method: str, host: str, path: str, body: object) -> TakeBack:
    method, path = method.upper(), path.partition("?")[0]
    if method in ("GET", "HEAD", "OPTIONS") or not writes.is_watched():
        return lambda: None
    data = body.encode(errors="replace") if isinstance(body, str) else body
    is_for_model = MODEL_HOST.search(host) or (isinstance(data, bytes) and NAMES_A_MODEL.search(data))
    asks_model = method == "POST" and (MODEL_PATH.search(path) or (SHARED_PATH.search(path) and is_for_model))
    return writes.see(Kind.MODEL if asks_model else Kind.HTTP, f"sends a {method} to {host}")


def _answered(take_back: TakeBack, status: int) -> None:
    # A proxy can answer 408 after it has passed the whole request on.
    if 400 <= status < 500 and status != 408:
        take_back()


def _note_body(wrapped: Wrapped, connection: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    if writes.is_watched():
        _bodies[connection] = args[2] if len(args) > 2 else kwargs.get("body")
    return wrapped(*args, **kwargs)


def _begin_request(wrapped: Wrapped, connection: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    _under_way.pop(connection, None)
    if writes.is_watched():
        given = dict(zip(("method", "url"), args, strict=False), **kwargs)
        # Through a proxy, the request names its own host.
        host = urlsplit(given["url"]).hostname or connection.host
        _under_way[connection] = _see_request(given["method"], host, given["url"], _bodies.pop(connection, None))
    return wrapped(*args, **kwargs)


def _connect_first(wrapped: Wrapped, connection: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Sending would connect too, but its errors do not say how far it got."""
    if connection in _under_way and connection.sock is None and connection.auto_open:
        try:
            connection.connect()
        except Exception:
            _under_way.pop(connection)()
            raise
    return wrapped(*args, **kwargs)


def _read_status(wrapped: Wrapped, connection: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    response = wrapped(*args, **kwargs)
    if take_back := _under_way.pop(connection, None):
        _answered(take_back, response.status)
    return response


def _watch_httpx(httpx: ModuleType) -> None:
    never_sent = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.UnsupportedProtocol)

    def see(request: Any) -> TakeBack:
        body = None
        with suppress(httpx.RequestNotRead):
            body = request.content
        return _see_request(request.method, request.url.host, request.url.path, body)

    def send(wrapped: Wrapped, _: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        take_back = see(*args, **kwargs)
        try:
            response = wrapped(*args, **kwargs)
        except never_sent:
            take_back()
            raise
        _answered(take_back, response.status_code)
        return response

    async def send_async(wrapped: Wrapped, _: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        take_back = see(*args, **kwargs)
        try:
            response = await wrapped(*args, **kwargs)
        except never_sent:
            take_back()
            raise
        _answered(take_back, response.status_code)
        return response

    wrap_function_wrapper(httpx, "HTTPTransport.handle_request", send)
    wrap_function_wrapper(httpx, "AsyncHTTPTransport.handle_async_request", send_async)


def _trace_session(wrapped: Wrapped, _: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    import aiohttp

    async def start(_: Any, request: Any, given: Any) -> None:
        # aiohttp does not show the body here.
        body = b'"model":' if "anthropic-version" in given.headers else None
        request.take_back = _see_request(given.method, given.url.host or "", given.url.path, body)

    async def redirected(_: Any, request: Any, given: Any) -> None:
        request.take_back = lambda: None

    async def end(_: Any, request: Any, given: Any) -> None:
        _answered(request.take_back, given.response.status)

    async def failed(_: Any, request: Any, given: Any) -> None:
        if isinstance(given.exception, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            request.take_back()
        elif isinstance(given.exception, aiohttp.ClientResponseError):
            _answered(request.take_back, given.exception.status)

    trace = aiohttp.TraceConfig()
    trace.on_request_start.append(start)
    trace.on_request_redirect.append(redirected)
    trace.on_request_end.append(end)
    trace.on_request_exception.append(failed)
    return wrapped(*args, **{**kwargs, "trace_configs": [*(kwargs.get("trace_configs") or ()), trace]})


def _send_mail(wrapped: Wrapped, _: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    from smtplib import SMTPDataError

    take_back = writes.see(Kind.OUTSIDE, "sends mail")
    try:
        code, words = wrapped(*args, **kwargs)
    except SMTPDataError:
        take_back()
        raise
    if code >= 400:
        take_back()
    return code, words


def _always(what: str) -> Wrapped:
    def wrapper(wrapped: Wrapped, _: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        writes.see(Kind.OUTSIDE, what)
        return wrapped(*args, **kwargs)

    return wrapper
