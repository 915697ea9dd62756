"""Runs real Claude Code, Codex and Gemini CLI against a mock model, and checks `--usage` against what it exchanged.

    python -m tests.benchmarks.usage_clients [CLIENT...] [--keep FOLDER]

Linux only. Everything runs with no network and an empty home.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import tomlkit

from tests.benchmarks import peers
from tests.benchmarks.analyzer_requests import WAIT_FOR_SERVERS
from tests.benchmarks.mock_model import mock_model
from token_budget import Meter

PINS = (
    *("@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.4", "@google/gemini-cli@0.72.0"),
    *("@modelcontextprotocol/server-filesystem@2026.8.31", "@modelcontextprotocol/server-memory@2026.8.31"),
)


def claude_code(modules, home, servers, url):
    (home / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
    program = next(modules.glob("@anthropic-ai/claude-code-linux-*/claude"))
    allowed = ",".join(f"mcp__{name}" for name in servers)
    command = [program, "-p", "go", "--model", "claude-sonnet-4-6", "--allowedTools", allowed]
    env = {"ANTHROPIC_API_KEY": "mock", "ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return command, [*command, "--continue", "--fork-session"], env | WAIT_FOR_SERVERS


def codex(modules, home, servers, url):
    config = {
        "model": "gpt-5.4",
        "model_provider": "mock",
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "model_providers": {"mock": {"name": "mock", "base_url": url, "wire_api": "responses"}},
        "mcp_servers": {name: entry | {"required": True} for name, entry in servers.items()},
    }
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(tomlkit.dumps(config))
    start = [modules / ".bin/codex", "exec", "--skip-git-repo-check"]
    return [*start, "go"], [*start, "resume", "--last", "go"], {}


def gemini(modules, home, servers, url):
    settings = {
        "mcpServers": {name: entry | {"trust": True} for name, entry in servers.items()},
        "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(json.dumps(settings))
    command = [modules / ".bin/gemini", "-m", "gemini-2.5-pro", "-p", "go"]
    return command, [*command, "--resume", "latest"], {"GEMINI_API_KEY": "mock", "GOOGLE_GEMINI_BASE_URL": url}


CLIENTS = {"claude-code": claude_code, "codex": codex, "gemini": gemini}


def chats(project):
    """Parallel calls, a failure, a large result and calls through the gateway; then the same chat, resumed."""

    def read(name):
        return "my_files", "read_text_file", {"path": str(project / name)}

    (project / "a.txt").write_text("Un café, s'il vous plaît.\n" * 40)
    (project / "large.txt").write_text("".join(f"line {number} of a long file\n" for number in range(9000)))
    listing = "my_files", "list_directory", {"path": str(project)}
    behind = "gateway", "read_tool", {"name": "behind__list_directory", "arguments": {"path": str(project)}}
    pinned = "gateway", "behind__get_file_info", {"path": str(project / "a.txt")}
    search = "gateway", "find_tools", {"query": "list a folder"}
    return [[read("a.txt"), listing], [read("missing")], [read("large.txt")], [search], [behind, pinned]], [[listing]]


def exchanged(model, meter):
    """Calls, errors and result tokens by tool, as the model saw them."""
    totals = defaultdict(lambda: [0, 0, 0])
    for id, server, tool, arguments in model.calls:
        result = model.results[id]
        text = result if isinstance(result, str) else "\n".join(block.get("text", "") for block in result)
        # Claude Code appends notices of its own as it sends a request.
        text = re.sub(r"(?s)\s*<system-reminder>.*", "", text)
        name = arguments["name"] if tool == "read_tool" else tool
        row = totals[tuple(name.split("__")) if "__" in name else (server, tool)]
        row[:] = row[0] + 1, row[1] + ("ENOENT" in text), row[2] + meter.text(text)
    return totals


def check(name, modules, folder):
    home, project = folder / "home", folder / "project"
    project.mkdir(parents=True)
    env = peers.scratch_environment(home)
    files = {"command": str(modules / ".bin/mcp-server-filesystem"), "args": [str(project)]}
    (folder / "servers.json").write_text(json.dumps({"mcpServers": {"behind": files | {"pin": ["get_file_info"]}}}))
    gateway = {"command": sys.executable, "args": ["-I", "-m", "server", "gateway", str(folder / "servers.json")]}
    servers = {"my_files": files, "unused": {"command": str(modules / ".bin/mcp-server-memory")}, "gateway": gateway}
    with mock_model() as model:
        *commands, more = CLIENTS[name](modules, home, servers, model.url)
        for command, model.turns in zip(commands, chats(project), strict=True):
            subprocess.run(command, cwd=project, env=env | more, stdin=subprocess.DEVNULL, timeout=200, check=True)
    (folder / "requests.json").write_text(json.dumps(model.requests))
    command = [Path(sys.executable).with_name("token-budget"), "--client", name, "--usage", "--format", "json"]
    report = json.loads(subprocess.run(command, cwd=project, env=env, stdout=subprocess.PIPE, check=True).stdout)
    first = report["models"][0]
    ours = {
        (server["name"], tool["name"]): [tool["calls"], tool["errors"], tool["result_tokens"]]
        for server in first["servers"]
        for tool in server["tools"]
        if tool["calls"]
    }
    theirs = exchanged(model, Meter(first["model"]))
    for key in sorted(ours.keys() | theirs.keys()):
        print(f"{name:12}{': '.join(key):28} exchanged {theirs.get(key)!s:18} reported {ours.get(key)}")
    print(f"{name:12}never used: {', '.join(first['usage']['unused_servers'])}")
    # Codex cuts a long result once more as it sends it, by a few characters.
    return ours.keys() == theirs.keys() and all(
        ours[key][:2] == row[:2] and math.isclose(ours[key][2], row[2], rel_tol=0.001) for key, row in theirs.items()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clients", nargs="*", default=list(CLIENTS))
    parser.add_argument("--keep", type=Path, help="leave the homes, with their transcripts, in this new folder")
    arguments = parser.parse_args()
    modules = peers.npm_packages("model-clients", *PINS)
    if not peers.go_offline():
        sys.exit("Refusing to run the clients with the network on. This needs Linux, `unshare -n` and `ip`.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).absolute()
        differing = [name for name in arguments.clients if not check(name, modules, folder / name)]
    sys.exit(f"The report differs for {', '.join(differing)}." if differing else 0)


if __name__ == "__main__":
    main()
