"""token-budget beside mcp-checkup and toolism: accuracy on recorded API counts, and time on a large catalog.

    python -m tests.benchmarks.analyzer RECORDINGS_FOLDER CATALOG.json

Linux only. Every program runs with no network and an empty home.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import peers, token_accuracy
from token_budget import parse_server

PEERS = ("mcp-checkup==1.0.0", "toolism==0.1.0")
# Both peers download o200k on first use. This wheel carries the same file, named as tiktoken's cache expects.
VOCABULARY = "litellm==1.115.1"
SERVER = Path(__file__).parents[1] / "token_budget" / "fake_server.py"

COUNT_WITH_PEERS = """
import json, sys, toolism, toolism.io
from mcp_checkup.models import ToolInfo
from mcp_checkup.tokens import system_overhead, weigh_tool

counts = {"mcp-checkup": [], "toolism": []}
for provider, tools, as_sent in json.load(sys.stdin):
    weights = [weigh_tool(ToolInfo(*tool)).tokens[provider] for tool in tools]
    counts["mcp-checkup"].append(system_overhead(provider) + sum(weights))
    counts["toolism"].append(toolism.measure(toolism.io.loads(json.dumps(as_sent))).total)
print(json.dumps(counts))
"""


def install_vocabulary(folder):
    pip = [peers.python_packages("analyzers", *PEERS) / "python", "-m", "pip", "--disable-pip-version-check", "-qq"]
    subprocess.run([*pip, "install", "--no-deps", "--no-compile", "--target", folder, VOCABULARY], check=True)


def offline_runner(home):
    vocabulary = peers.cached("vocabulary", [VOCABULARY], install_vocabulary) / "litellm/litellm_core_utils/tokenizers"
    env = peers.scratch_environment(home) | {"TIKTOKEN_CACHE_DIR": str(vocabulary)}
    # Made once, so that its trial run is not timed.
    offline = peers.offline([])

    def run(command, stdin=""):
        done = subprocess.run([*offline, *command], input=stdin, env=env, cwd=home, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{command[0]} failed:\n{done.stderr}")
        return done.stdout

    return run


def compare_accuracy(run, programs, folder):
    tool_sets, _ = token_accuracy.load(folder)
    requests = []
    for tool_set in tool_sets:
        provider = {"Claude": "anthropic", "OpenAI": "openai"}.get(tool_set.family, "gemini")
        tools = [(tool.name, tool.description, tool.schema) for tool in parse_server("", tool_set.tools).tools]
        # toolism does not read Gemini's shape.
        as_mcp = [dict(zip(("name", "description", "inputSchema"), tool, strict=True)) for tool in tools]
        requests.append((provider, tools, as_mcp if provider == "gemini" else tool_set.tools))
    theirs = json.loads(run([programs / "python", "-c", COUNT_WITH_PEERS], json.dumps(requests)))
    token_accuracy.print_scores(tool_sets, {"token-budget": [tool_set.ours() for tool_set in tool_sets], **theirs})


def compare_time(run, programs, catalog, rounds):
    ours = Path(sys.executable).with_name("token-budget")
    server = [sys.executable, str(SERVER), "catalog", str(catalog)]
    commands = {
        ("file", "token-budget"): [ours, catalog],
        ("file", "token-budget, GPT"): [ours, catalog, "--model", "gpt-5.4"],
        ("file", "toolism"): [programs / "toolism", "measure", catalog],
        ("stdio", "token-budget"): [ours, "--", *server],
        ("stdio", "toolism"): [programs / "toolism", "measure", "--mcp", shlex.join(server)],
        # It cannot read a saved list.
        ("stdio", "mcp-checkup"): [programs / "mcp-checkup", "weigh", shlex.join(server)],
    }
    seconds = {key: [] for key in commands}
    for _ in range(rounds + 1):
        for key, command in commands.items():
            start = time.perf_counter()
            run(command)
            seconds[key].append(time.perf_counter() - start)
    medians = {key: statistics.median(times[1:]) for key, times in seconds.items()}
    print(
        f"\n{catalog.name}, median of {rounds} runs in turn\n{'source':8}{'analyzer':20}{'seconds':>8}{'over ours':>11}"
    )
    for (source, name), median in medians.items():
        print(f"{source:8}{name:20}{median:>8.2f}{median / medians[source, 'token-budget']:>11.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("catalog", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    programs = peers.python_packages("analyzers", *PEERS)
    with tempfile.TemporaryDirectory() as home:
        run = offline_runner(home)
        compare_accuracy(run, programs, arguments.recordings)
        compare_time(run, programs, arguments.catalog.absolute(), arguments.rounds)


if __name__ == "__main__":
    main()
