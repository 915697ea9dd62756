import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.http_support import HttpServer


def scrape(server, key):
    """Each sample's value, by its name without the prefix and then its labels' values."""
    with server.client(None, key) as client:
        reply = client.fetch("GET", "/metrics")
    assert (reply.status, reply.headers["Content-Type"].partition(";")[0]) == (200, "text/plain")
    return {
        (sample.name.removeprefix("workspace_tools_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(reply.body.decode())
        for sample in family.samples
    }


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox for commands")
def test_the_figures_follow_what_the_agents_do(ws):
    with HttpServer(ws, settings={"agents": {"ann": {}, "bob": {}}}) as server:
        scraper = server.key("prometheus")
        assert scrape(server, scraper)["jobs", "ann"] == 0
        with server.client(None, None) as stranger:
            assert stranger.fetch("GET", "/metrics").status == 401
        with server.client("sse", server.key("ann")) as client:
            client.call("write_file", path="a.txt", content="x")
            client.call("write_file", path=".mcp.json", content="{}")
            client.call("read_file", path="missing.txt")
            client.call("run_command", command="sleep 60 &")
            for number in range(3):
                client.request("tools/call", name=f"made_up_{number}")
            figures = scrape(server, scraper)
    expected = {
        ("calls_total", "ann", "write_file"): 2,
        ("calls_total", "ann", "unknown"): 3,
        ("call_errors_total", "ann", "refused", "write_file"): 1,
        ("call_errors_total", "ann", "failed", "read_file"): 1,
        ("call_duration_seconds_bucket", "ann", "+Inf", "write_file"): 2,
        ("open_requests", "ann"): 1,
        ("open_requests", "bob"): 0,
        ("http_requests_in_flight", "ann"): 1,
        ("jobs", "ann"): 1,
        ("auth_failures_total", "no key"): 1,
    }
    assert {name: figures.get(name) for name in expected} == expected
    assert figures["history_bytes",] > 0
    assert figures["call_duration_seconds_sum", "ann", "run_command"] > 0
