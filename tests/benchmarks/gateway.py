"""The gateway's tokens, delay and recall: python -m tests.benchmarks.gateway CATALOGS [DATA]

CATALOGS is a folder of saved `tools/list` results. DATA holds two public sets of queries: `corpus_v1.tools.json` and
`retrieval_golden_v1.json` from smart-mcp-proxy/mcpproxy-go, and `plugin_des.json` and `all_clean_data.csv` from
HowieHwong/MetaTool.
"""

import contextlib
import csv
import json
import os
import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from server.gateway.search import ToolIndex
from tests.server.gateway.helpers import peer_entry
from tests.support import StdioServer, text_of
from token_budget import Meter, parse_server


def start_gateway(folder, servers):
    (folder / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    return StdioServer(folder / "servers.json", subcommand=("gateway",))


def tokens(folder, catalogs):
    """Searches for each tool by the words of its name, as a model that knows what it wants would."""
    meter, paths = Meter("claude-sonnet-4-6"), sorted(catalogs.glob("*.json"))
    direct = [parse_server(path.stem, json.loads(path.read_text("utf-8"))) for path in paths]
    with start_gateway(folder, {path.stem: peer_entry(folder / path.stem, path) for path in paths}) as gateway:
        cost = meter.servers([parse_server("gateway", gateway.request("tools/list"))])
        found = {
            f"{server.name}__{tool.name}": text_of(gateway.call("find_tools", query=re.sub(r"[_-]", " ", tool.name)))
            for server in direct
            for tool in server.tools
        }
    reach = [meter.text(text) for text in found.values()]
    print(f"Direct: {meter.servers(direct).tokens} tokens. Standing: {cost.tokens} ({cost.estimate or 'exact'})")
    print(f"One search: median {statistics.median(reach):.0f}, at most {max(reach)}")
    print(f"Found in one search: {sum(f'{name}(' in text for name, text in found.items())} of {len(found)}")


def delay(folder):
    entry, arguments = peer_entry(folder / "echo"), {"text": "hello"}
    with (
        StdioServer(command=[entry["command"], *entry["args"]], subcommand=()) as direct,
        start_gateway(folder, {"s": entry}) as gateway,
    ):
        calls = {
            "direct": lambda: direct.call("echo", **arguments),
            "gateway": lambda: gateway.call("read_tool", name="s__echo", arguments=arguments),
        }
        times = {name: [] for name in calls}
        for _ in range(2000):
            for name, call in calls.items():
                start = time.perf_counter()
                assert text_of(call()) == "hello"
                times[name].append(time.perf_counter() - start)
    print("Median call:", ", ".join(f"{name} {statistics.median(all) * 1000:.2f} ms" for name, all in times.items()))


def recall(label, descriptions, queries):
    tools = {name: {"description": text, "inputSchema": {}} for name, text in descriptions.items()}
    with contextlib.closing(ToolIndex(tools)) as index:
        shares = [len(wanted & set(index.search(query)[:5])) / len(wanted) for query, wanted in queries]
    print(f"Recall at 5 on {label}: {statistics.mean(shares):.3f} over {len(shares)} queries")


def recalls(data):
    def load(name):
        return json.loads((data / name).read_text("utf-8"))

    golden = [
        (query["query"], {label["tool_id"] for label in query["labels"] if label["relevance"]})
        for query in load("retrieval_golden_v1.json")["queries"]
    ]
    recall(
        "mcpproxy-go", {tool["tool_id"]: tool["description"] for tool in load("corpus_v1.tools.json")["tools"]}, golden
    )
    with (data / "all_clean_data.csv").open(encoding="utf-8", newline="") as file:
        rows = random.Random(0).sample(list(csv.DictReader(file)), 3000)
    recall("MetaTool", load("plugin_des.json"), [(row["Query"], {row["Tool"]}) for row in rows])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = scratch
        tokens(Path(scratch), Path(sys.argv[1]).absolute())
        delay(Path(scratch))
    if len(sys.argv) > 2:
        recalls(Path(sys.argv[2]))
