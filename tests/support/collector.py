"""An OpenTelemetry collector on loopback, which keeps the spans that it is sent."""

import contextlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages

TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE_ID}-{PARENT_ID}-01"


class Collector(NamedTuple):
    variables: dict
    """What makes a server send to it."""
    exports: list

    @property
    def spans(self):
        resources = [each for export in self.exports for each in export.resource_spans]
        return [span for each in resources for scope in each.scope_spans for span in scope.spans]


def attributes(holder):
    values = {each.key: each.value for each in holder.attributes}
    return {key: getattr(value, value.WhichOneof("value")) for key, value in values.items()}


@contextlib.contextmanager
def collecting(protocol="http/protobuf"):
    exports = []

    def take(body, *_):
        exports.append(messages.ExportTraceServiceRequest.FromString(body))
        return b""

    with (_over_grpc if protocol == "grpc" else _over_http)(take) as port:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "no_proxy": "127.0.0.1",
        }
        yield Collector(variables, exports)


@contextlib.contextmanager
def _over_http(take):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            take(self.rfile.read(int(self.headers["content-length"])))
            self.send_response_only(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextlib.contextmanager
def _over_grpc(take):
    service = messages.DESCRIPTOR.services_by_name["TraceService"].full_name
    methods = {"Export": grpc.unary_unary_rpc_method_handler(take)}
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads, [grpc.method_handlers_generic_handler(service, methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield port
        finally:
            server.stop(None).wait()
