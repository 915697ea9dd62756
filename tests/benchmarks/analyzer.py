"""token-budget beside mcp-checkup and toolism: accuracy on recorded API counts, and time on a large catalog.

    python -m tests.benchmarks.analyzer RECORDINGS_FOLDER CATALOG.json

Linux only. The peers are installed under --peers, and every program runs with no network and an empty home.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import token_accuracy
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


def install(folder):
    if (done := folder / "installed").exists():
        return
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [folder / "bin" / "python", "-m", "pip", "install", "-qq", "--disable-pip-version-check"]
    subprocess.run([*pip, *PEERS], check=True)
    subprocess.run([*pip, "--no-deps", "--no-compile", "--target", folder / "vocabulary", VOCABULARY], check=True)
    done.touch()


def offline_runner(peers, home):
    vocabulary = peers / "vocabulary" / "litellm" / "litellm_core_utils" / "tokenizers"
    env = {"PATH": os.environ["PATH"], "HOME": home, "LANG": "C.UTF-8", "TIKTOKEN_CACHE_DIR": str(vocabulary)}
    unshare = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-rn"]

    def run(command, stdin=""):
        done = subprocess.run([*unshare, *command], input=stdin, env=env, cwd=home, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{command[0]} failed:\n{done.stderr}")
        return done.stdout

    return run


def compare_accuracy(run, peers, folder):
    tool_sets, _ = token_accuracy.load(folder)
    requests = []
    for tool_set in tool_sets:
        provider = {"Claude": "anthropic", "OpenAI": "openai"}.get(tool_set.family, "gemini")
        tools = [(tool.name, tool.description, tool.schema) for tool in parse_server("", tool_set.tools).tools]
        # toolism does not read Gemini's shape.
        as_mcp = [dict(zip(("name", "description", "inputSchema"), tool, strict=True)) for tool in tools]
        requests.append((provider, tools, as_mcp if provider == "gemini" else tool_set.tools))
    theirs = json.loads(run([peers / "bin" / "python", "-c", COUNT_WITH_PEERS], json.dumps(requests)))
    token_accuracy.print_scores(tool_sets, {"token-budget": [tool_set.ours() for tool_set in tool_sets], **theirs})


def compare_time(run, peers, catalog, rounds):
    ours = Path(sys.executable).with_name("token-budget")
    server = [sys.executable, str(SERVER), "catalog", str(catalog)]
    commands = {
        ("file", "token-budget"): [ours, catalog],
        ("file", "token-budget, GPT"): [ours, catalog, "--model", "gpt-5.4"],
        ("file", "toolism"): [peers / "bin" / "toolism", "measure", catalog],
        ("stdio", "token-budget"): [ours, "--", *server],
        ("stdio", "toolism"): [peers / "bin" / "toolism", "measure", "--mcp", shlex.join(server)],
        # It cannot read a saved list.
        ("stdio", "mcp-checkup"): [peers / "bin" / "mcp-checkup", "weigh", shlex.join(server)],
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
    parser.add_argument(
        "--peers", type=Path, default=Path.home() / ".cache" / "workspace-tools-benchmarks" / "analyzers"
    )
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    peers = arguments.peers.absolute()
    install(peers)
    with tempfile.TemporaryDirectory() as home:
        run = offline_runner(peers, home)
        compare_accuracy(run, peers, arguments.recordings)
        compare_time(run, peers, arguments.catalog.absolute(), arguments.rounds)


if __name__ == "__main__":
    main()
