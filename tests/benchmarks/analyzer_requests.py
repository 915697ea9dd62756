"""Compares the report with the first request that real Claude Code sends to a mock model on loopback.

    python -m tests.benchmarks.analyzer_requests CLAUDE CONFIG.json --deny RULE

CLAUDE is the program, and CONFIG.json holds `mcpServers` that start without a network. Linux only. Everything runs with
no network and an empty home.
"""

import argparse
import http.server
import json
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.benchmarks import peers
from token_budget import Meter, parse_server

MODEL = "claude-sonnet-4-6"
# Otherwise the first request may go out before a slow server has listed its tools.
WAIT_FOR_SERVERS = {"MCP_CONNECTION_NONBLOCKING": "false", "MCP_CONNECT_TIMEOUT_MS": "60000"}


def first_request(claude, project, env):
    bodies = []

    class Model(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_error(400)

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mock = {"ANTHROPIC_API_KEY": "mock", "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
        command = [claude, "-p", "go", "--model", MODEL]
        subprocess.run(command, cwd=project, env=env | mock, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
        server.shutdown()
    return next(body for body in bodies if body.get("tools"))


def sent_for_servers(request, meter):
    """The names of the loaded and the deferred MCP tools, and the tokens of those and of the servers' instructions."""
    loaded = parse_server("", [tool for tool in request["tools"] if tool["name"].startswith("mcp__")]).tools
    tokens, deferred = sum(map(meter.tool, loaded)), []
    for text in (block["text"] for block in request["messages"][0]["content"]):
        if "deferred tools" in text[:100]:
            deferred = re.findall(r"^mcp__.*", text, re.MULTILINE)
            tokens += meter.text(text) - meter.text(re.sub(r"\nmcp__.*", "", text))
        elif "# MCP Server Instructions" in text[:100]:
            tokens += meter.text(text) - meter.text(re.sub(r"(?s)\n\n## .*(?=\n</)", "", text))
    return {tool.name for tool in loaded}, set(deferred), tokens


def reported(project, env):
    command = [Path(sys.executable).with_name("token-budget"), "--client", "claude-code", "--format", "json"]
    report = json.loads(subprocess.run(command, cwd=project, env=env, capture_output=True, check=True).stdout)[
        "models"
    ][0]
    tools = {server["prefix"] + tool["name"]: tool for server in report["servers"] for tool in server["tools"]}
    deferred = {name for name, tool in tools.items() if tool["deferred"]}
    return tools.keys() - deferred, deferred, report["total"] - report["overhead"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("claude", type=Path)
    parser.add_argument("config", type=Path)
    parser.add_argument("--deny", action="append", default=[])
    arguments = parser.parse_args()
    if not peers.go_offline():
        sys.exit("Refusing to run Claude Code with the network on. This needs Linux, `unshare -n` and `ip`.")
    meter = Meter(MODEL)
    print(f"{'servers':18}{'deferral':10}{'loaded':>7}{'deferred':>9}{'sent':>8}{'reported':>10}  tools that differ")
    with tempfile.TemporaryDirectory() as folder:
        home, project = Path(folder, "home"), Path(folder, "project")
        project.mkdir()
        env = peers.scratch_environment(home) | WAIT_FOR_SERVERS | {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        (home / ".claude.json").write_bytes(arguments.config.read_bytes())
        (home / ".claude").mkdir()
        for stage in ("direct", "with deny rules", "behind the gateway"):
            if stage == "with deny rules":
                (home / ".claude/settings.json").write_text(json.dumps({"permissions": {"deny": arguments.deny}}))
            elif stage == "behind the gateway":
                slim = [sys.executable, "-I", "-m", "server", "slim", "claude-code"]
                slim += json.loads(arguments.config.read_bytes())["mcpServers"]
                subprocess.run(slim, cwd=project, env=env, capture_output=True, check=True)
            for switch in ("false", "true"):
                env["ENABLE_TOOL_SEARCH"] = switch
                loaded, deferred, sent = sent_for_servers(
                    first_request(arguments.claude.absolute(), project, env), meter
                )
                our_loaded, our_deferred, ours = reported(project, env)
                differing = ", ".join(sorted((loaded ^ our_loaded) | (deferred ^ our_deferred))) or "none"
                print(f"{stage:18} {switch:9}{len(loaded):>7}{len(deferred):>9}{sent:>8,}{ours:>10,}  {differing}")


if __name__ == "__main__":
    main()
