import sys

import pytest

from server.protocol.tracing import trace_field
from tests.http_support import WIRES, HttpServer, audited
from tests.support import StdioServer

IN_HEADER = f"00-{'a1' * 16}-{'b2' * 8}-01"
IN_META = f"00-{'c3' * 16}-{'d4' * 8}-01"
WITH_AN_SDK = """
import sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from server.cli import main

def line(span):
    parent = span.parent and f"00-{span.parent.trace_id:032x}-{span.parent.span_id:016x}-01"
    return f"{span.name},{parent},{span.attributes.get('gen_ai.agent.name')}\\n"

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=sys.stderr, formatter=line)))
trace.set_tracer_provider(provider)
main()
"""
TOOLS = ("current_time", "count_file_types")


def test_a_traceparent_reaches_the_log_and_the_span_on_every_wire(ws):
    server = HttpServer(ws, command=[sys.executable, "-c", WITH_AN_SDK])
    try:
        for wire in WIRES:
            with server.client(wire, server.key()) as client:
                client.headers["traceparent"] = IN_HEADER
                for tool in TOOLS:
                    client.call(tool)
                    client.request("tools/call", name=tool, _meta={"traceparent": IN_META})
    finally:
        spans = [line for line in server.close().splitlines() if line.startswith("tools/call")]
    expected = [(tool, parent) for _ in WIRES for tool in TOOLS for parent in (IN_HEADER, IN_META)]
    assert [(entry["tool"], entry["traceparent"]) for entry in audited(ws)] == expected
    assert spans == [f"tools/call {tool},{parent},tester" for tool, parent in expected]


def test_over_stdio_and_with_no_sdk_it_still_reaches_the_log(ws):
    with StdioServer(ws) as server:
        server.request("tools/call", name="current_time", _meta={"traceparent": IN_META})
    assert audited(ws)[0]["traceparent"] == IN_META


@pytest.mark.parametrize(
    "value", [None, 7, "", f"{IN_META}\n", f"{IN_META}0", f"00-{'0' * 32}-{'b2' * 8}-01", "\x1b[2J"]
)
def test_a_malformed_traceparent_is_dropped(value):
    assert trace_field(value) == {}
