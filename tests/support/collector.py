"""A loopback OTLP collector."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.loopback import in_background


def plain(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


class Collector(ThreadingHTTPServer):
    """Takes OTLP over HTTP, unless `status` says otherwise. A request with the bytes `invalid` gets 400."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.spans, self.raw, self.headers = 200, [], b"", None
        self.invalid = None

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def take(self, body):
        self.raw += body
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.spans += [
                SimpleNamespace(
                    name=span.name,
                    trace=span.trace_id.hex(),
                    id=span.span_id.hex(),
                    parent=span.parent_span_id.hex(),
                    seconds=(span.end_time_unix_nano - span.start_time_unix_nano) / 1e9,
                    failed=span.status.code == span.status.STATUS_CODE_ERROR,
                    attributes=plain(span.attributes),
                    resource=plain(batch.resource.attributes),
                )
                for scope in batch.scope_spans
                for span in scope.spans
            ]

    def lineages(self):
        """Each span as the names from the root down to it. Fails if a parent is missing."""
        by_id = {span.id: span for span in self.spans}

        def lineage(span):
            return f"{lineage(by_id[span.parent])} > {span.name}" if span.parent else span.name

        return {lineage(span) for span in self.spans}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        if self.server.invalid and self.server.invalid in body:
            status = 400
        if (self.path, status) == ("/v1/traces", 200):
            self.server.headers = self.headers
            self.server.take(body)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with in_background(Collector()) as server:
        yield server
