import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from metaflow import tracing
from metaflow.tracing.export import PROVIDERS


@dataclass
class Span:
    raw: object
    path: str
    """The names from the root down."""
    about: dict


class Receiver(ThreadingHTTPServer):
    """An OTLP/HTTP collector on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.status, self.posts = f"http://127.0.0.1:{self.server_port}", 200, []

    @property
    def wire(self):
        tracing.flush()
        return b"".join(body for _, _, body in self.posts)

    def spans(self):
        groups = ExportTraceServiceRequest.FromString(self.wire).resource_spans
        found = {span.span_id: span for group in groups for scope in group.scope_spans for span in scope.spans}

        def path(span):
            parent = found.get(span.parent_span_id)
            return f"{path(parent)} > {span.name}" if parent else span.name

        def values(span):
            return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}

        return [Span(each, path(each), values(each)) for each in found.values()]

    def one(self, name):
        (span,) = [each for each in self.spans() if each.raw.name == name]
        return span


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", running.url)
        monkeypatch.delenv("TRACEPARENT", raising=False)
        yield running
        while PROVIDERS:
            PROVIDERS.popitem()[1].shutdown()
        running.shutdown()
