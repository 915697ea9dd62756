"""Turns and cost of tasks on eight real servers, directly and after `slim` has seen the usage of other tasks.

    python -m tests.benchmarks.gateway_tasks [--show] [--keep FOLDER]

gateway_tasks.json holds the calls that a model made, turn by turn. They are replayed here, so that the results and
definitions are today's. The direct run makes the same calls without the searches and the refused guesses. To record a
task, add one turn at a time: `--show` prints the tools, and the last results of each task that has no answer yet.

Linux only. Everything runs with no network and an empty home. Notion's API and the web page are mocks on loopback.
"""

import argparse
import contextlib
import http.server
import json
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tests.benchmarks import peers, usage_clients
from tests.benchmarks.mock_model import mock_model
from tests.support import StdioServer
from token_budget import Meter, parse_server

NPM = (
    *(f"@modelcontextprotocol/server-{name}@2026.8.31" for name in ("filesystem", "memory", "sequential-thinking")),
    *("@modelcontextprotocol/server-github@2025.4.8", "@notionhq/notion-mcp-server@2.5.2", "@playwright/mcp@0.0.88"),
)
PYPI = ("mcp-server-git==2026.10.19", "mcp-server-time==2026.10.19")
METER = Meter("claude-sonnet-4-6")
OTHER_CONTEXT, CACHE_WRITE, OUTPUT = 3_000, 1.25, 5
PAGE = """<title>Orchard</title><h1>Orchard</h1><a href="/prices">Prices</a>
<script>console.error("no stock feed")</script>
<form action="/find"><input name="q" aria-label="Fruit"><button>Find</button></form>"""
NOTION_PAGE = {"object": "page", "id": "11111111-2222-4333-8444-555555555555", "title": "Harvest plan"}


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind, text = "text/html", PAGE if self.path == "/" else "<title>Prices</title><p>Pears cost 3 euros a kilo."
        if self.path.startswith("/v1/"):
            rows = {
                "search": [NOTION_PAGE],
                "users": [{"object": "user", "name": "Orchard bot"}],
            }.get(self.path.split("/")[2].partition("?")[0], [{"type": "paragraph", "text": "Pick pears in May."}])
            kind, text = "application/json", json.dumps({"object": "list", "results": rows})
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class Bench:
    """A user of Claude Code, with a small repository and the eight servers."""

    def __init__(self, folder, programs, site):
        self.project, self.site = folder / "project", site
        self.env, self.config = peers.scratch_environment(folder / "home"), folder / "home/.claude.json"
        # Most clients send every definition, and so does this one with its own deferral off.
        self.env |= {"XDG_STATE_HOME": str(folder / "state"), "ENABLE_TOOL_SEARCH": "false"}
        (self.project / "src").mkdir(parents=True)
        (folder / "home/.gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
        self.run("git", "init", "-q", "-b", "main")
        files = {"README.md": "# Orchard\nSells fruit.\n", "src/shop.py": "PRICE = 3\n", "todo.txt": "Water trees\n"}
        for name, text in files.items():
            (self.project / name).write_text(text)
            self.run("git", "add", name)
            self.run("git", "commit", "-qm", f"Add {name}")
        node, python = programs
        browser = ["--headless", "--isolated", "--no-sandbox", "--executable-path", peers.program("chromium")]
        servers = {
            "filesystem": {"command": node / "mcp-server-filesystem", "args": [self.project]},
            "memory": {"command": node / "mcp-server-memory", "env": {"MEMORY_FILE_PATH": folder / "memory.jsonl"}},
            "playwright": {"command": node / "playwright-mcp", "args": [*browser, "--output-dir", folder / "browser"]},
            "git": {"command": python / "mcp-server-git"},
            "time": {"command": python / "mcp-server-time"},
            "notion": {"command": node / "notion-mcp-server", "env": {"BASE_URL": site, "NOTION_TOKEN": "mock"}},
            "github": {"command": node / "mcp-server-github"},
            "thinking": {"command": node / "mcp-server-sequential-thinking"},
        }
        self.config.write_text(json.dumps({"mcpServers": servers}, default=str))

    def run(self, *command):
        return subprocess.run(
            command, cwd=self.project, env=self.env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def play_in_claude_code(self, modules, tasks):
        """A mock model makes the calls, so that real transcripts hold them."""
        with mock_model() as model:
            model.turns = [self._filled(turn) for task in tasks for turn in task["turns"]]
            servers = json.loads(self.config.read_text())["mcpServers"]
            command, _, more = usage_clients.claude_code(modules, self.config.parent, servers, model.url)
            options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "timeout": 300}
            subprocess.run(command, cwd=self.project, env=self.env | more, check=True, **options)

    def play(self, tasks, show=False):
        """Each task is a chat of its own. Returns the turns, and the tokens by how they are billed."""
        with contextlib.ExitStack() as stack:
            running, listed = {}, []
            for name, entry in json.loads(self.config.read_text())["mcpServers"].items():
                options = {"env": self.env | entry.get("env", {}), "cwd": self.project, "stderr": subprocess.DEVNULL}
                server = StdioServer(command=[entry["command"], *entry.get("args", [])], subcommand=(), **options)
                running[name] = stack.enter_context(server)
                listed.append(replace(parse_server(name, server.request("tools/list")), prefix=f"mcp__{name}__"))
            for tool in (tool.prefixed(server.prefix) for server in listed for tool in server.tools) if show else ():
                print(tool.name, tool.description, json.dumps(tool.schema))
            totals = Counter(definitions=METER.servers(listed).total)
            for task in tasks:
                totals += self._chat(running, task, totals["definitions"] + OTHER_CONTEXT, show)
        return totals

    def _chat(self, running, task, cached, show):
        totals, new, texts = Counter(tasks=1), METER.text(task["ask"]), []
        for turn in [*task["turns"], []]:
            output = METER.text(json.dumps(turn) if turn else task.get("answer", ""))
            totals += Counter(turns=1, read=cached, written=new, output=output)
            cached += new
            if turn:
                texts = [self._call(running, task, *call) for call in self._filled(turn)]
                new = output + sum(map(METER.text, texts))
        if show and "answer" not in task:
            print(f"\n## {task['ask']}", *texts, sep="\n")
        return totals

    def _filled(self, turn):
        return json.loads(json.dumps(turn).replace("$PROJECT", str(self.project)).replace("$SITE", self.site))

    def _call(self, running, task, server, tool, arguments, expected=None):
        result = running[server].request("tools/call", name=tool, arguments=arguments)["result"]
        text = "\n".join(block.get("text", "") for block in result["content"])
        if "answer" in task and bool(result.get("isError")) != (expected in ("refused", "fails")):
            sys.exit(f"{task['ask']}: the recording no longer holds: {tool}: {text}")
        return text


def made_direct(task):
    turns = []
    for turn in task["turns"]:
        calls = []
        for server, tool, arguments, *expected in turn:
            if tool in ("read_tool", "call_tool"):
                tool, arguments = arguments["name"], arguments.get("arguments", {})
            if tool not in ("find_tools", "read_result") and expected != ["refused"]:
                calls.append([*(tool.split("__", 1) if server == "gateway" else (server, tool)), arguments, *expected])
        turns += [calls] if calls else []
    return task | {"turns": turns}


def dollars(totals, is_warm):
    """With a cold cache, each chat first writes its definitions and other context."""
    cold = 0 if is_warm else totals["tasks"] * (totals["definitions"] + OTHER_CONTEXT)
    uncached = (totals["written"] + cold) * CACHE_WRITE + totals["output"] * OUTPUT
    return (uncached * METER.model.price + (totals["read"] - cold) * METER.model.cached_price) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--show", action="store_true")
    parser.add_argument("--keep", type=Path, help="leave the homes in this new folder")
    arguments = parser.parse_args()
    programs = peers.npm_packages("task-servers", *NPM) / ".bin", peers.python_packages("task-servers-python", *PYPI)
    clients = peers.npm_packages("model-clients", *usage_clients.PINS)
    if not peers.go_offline():
        sys.exit("Refusing to run the servers with the network on. This needs Linux, `unshare -n` and `ip`.")
    tasks = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as scratch, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        folder, url = arguments.keep or Path(scratch), f"http://127.0.0.1:{site.server_port}"
        slimmed = Bench(folder / "slimmed", programs, url)
        slimmed.play_in_claude_code(clients, tasks["earlier"])
        print(slimmed.run(sys.executable, "-I", "-m", "server", "slim", "claude-code"))
        after = slimmed.play(tasks["measured"], arguments.show)
        if arguments.show:
            return
        direct = Bench(folder / "direct", programs, url)
        direct.play(tasks["earlier"])
        before = direct.play(list(map(made_direct, tasks["measured"])))
    rows = {
        "Model turns": lambda totals: totals["turns"],
        "Tokens of definitions": lambda totals: totals["definitions"],
        "Dollars, definitions cached": lambda totals: dollars(totals, is_warm=True),
        "Dollars, written to the cache by each chat": lambda totals: dollars(totals, is_warm=False),
    }
    print(f"{METER.model.name}, {'estimated' if METER.servers([]).estimate else 'counted'}: direct, slimmed, ratio")
    for label, figure in rows.items():
        print(f"{label:44}{figure(before):>10.5g}{figure(after):>10.5g}{figure(after) / figure(before):>7.2f}")


if __name__ == "__main__":
    main()
