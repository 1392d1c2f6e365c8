"""Hands spans to OpenTelemetry's exporter, which reads the standard OTEL_ variables itself."""

import hashlib
import logging
from collections import deque
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import requests
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from waypost.telemetry.spans import Span

SPANS_PER_REQUEST = 512
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Answers about a request's content, which sending it again would not change.
REFUSALS = (400, 413, 422)
# Enough to single out a few spans, and a bound on the requests to a collector that refuses them all.
MOST_SPLITS = 32

logger = logging.getLogger(__name__)


class Collector:
    def __init__(self) -> None:
        # The exporter tells only that a request failed, so the status is read on its way in.
        self._status: int | None = None
        session = requests.Session()
        session.hooks["response"].append(lambda response, **_: setattr(self, "_status", response.status_code))
        self._exporter = OTLPSpanExporter(session=session)
        # Not Resource.create(), whose id for this process would split a trace by who happened to send it.
        self._resource = Resource({"service.name": "waypost"}).merge(OTELResourceDetector().detect())
        self._sampler = TracerProvider(resource=self._resource, shutdown_on_exit=False).sampler
        self._scope = InstrumentationScope("waypost", version("waypost"))

    def send(self, spans: list[Span]) -> None:
        """A batch that is refused for its content is halved until the spans to blame are alone, to be dropped."""
        chosen = [self._readable(span) for span in spans if self._is_sampled(span)]
        batches = deque(chosen[start : start + SPANS_PER_REQUEST] for start in range(0, len(chosen), SPANS_PER_REQUEST))
        splits = dropped = 0
        while batches:
            batch, self._status = batches.popleft(), None
            if self._exporter.export(batch) == SpanExportResult.SUCCESS:
                continue
            if self._status not in REFUSALS:
                raise ConnectionError("the collector did not take them")
            if len(batch) > 1 and splits < MOST_SPLITS:
                splits += 1
                batches += (batch[: len(batch) // 2], batch[len(batch) // 2 :])
            else:
                dropped += len(batch)
        if dropped:
            logger.warning(
                "The collector refused %d of %d spans as invalid, so they are dropped.", dropped, len(chosen)
            )

    def _is_sampled(self, span: Span) -> bool:
        # A ratio sampler reads the very bits that a UUID keeps fixed.
        random = int.from_bytes(hashlib.sha256(span.run.tree_id.bytes).digest()[:16])
        return self._sampler.should_sample(None, random, "").decision.is_sampled()

    def _readable(self, span: Span) -> ReadableSpan:
        def context(id: int) -> SpanContext:
            return SpanContext(span.run.tree_id.int, id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))

        attributes = span.attributes | {"waypost.run.id": str(span.run.id), "error.type": span.error}
        return ReadableSpan(
            span.name,
            context(span.id),
            context(span.parent) if span.parent else None,
            self._resource,
            {name: value for name, value in attributes.items() if value not in (None, "")},
            kind=SpanKind.CLIENT if span.calls_out else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if span.error else StatusCode.UNSET),
            start_time=_nanoseconds(min(span.start, span.end)),
            end_time=_nanoseconds(span.end),
            instrumentation_scope=self._scope,
        )


def _nanoseconds(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000
