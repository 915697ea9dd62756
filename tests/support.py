"""Ways for tests to reach the product: in process, over a real pipe, and from a shell."""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

from server.agent.dispatch import Agent
from server.settings.configuration import Flags, configure
from tests import forking

COMMAND = [sys.executable, "-I", "-m", "server"]
UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
NEW_ERA = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": {"name": "tests", "version": "1"},
}


class Tools:
    """An in-process agent whose tools are methods: `await tools.read_file(path="a")` gives the `Result`."""

    def __init__(self, agent):
        self.agent = agent

    def __getattr__(self, tool):
        return lambda **arguments: self.agent.call(tool, arguments)


@contextlib.asynccontextmanager
async def open_tools(*folders, agent=None, settings=None, **flags):
    """`settings` is the content of a settings file, as a dict; it is saved beside the first folder."""
    if settings is not None:
        flags["config"] = Path(folders[0]).parent / "settings.yaml"
        flags["config"].write_text(json.dumps(settings))
    configuration = configure([Path(folder) for folder in folders], Flags(**flags))
    async with contextlib.aclosing(Agent(configuration, configuration.agent(agent))) as served:
        yield Tools(served)


def cli(*arguments, **options):
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 120, **options}
    if "input" not in options:
        # An empty pipe, since Windows takes its null device for a terminal.
        options.setdefault("stdin", subprocess.PIPE)
    return subprocess.run([*COMMAND, *map(str, arguments)], check=False, **options)


def launcher(command):
    """A test that gives its own command is about how that starts, so it gets a cold start."""
    return forking.start if command is COMMAND else subprocess.Popen


def text_of(result):
    """All the text blocks of a result that came over the wire."""
    return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")


class StdioServer:
    """A real server process, spoken to in raw JSON-RPC so that tests can also send what no client would."""

    def __init__(self, *arguments, era="old", command=COMMAND, subcommand=("serve",), env=None, **options):
        self.process = launcher(command)(
            [*command, *subcommand, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(env or {})},
            **options,
        )
        self._meta = {"_meta": NEW_ERA} if era == "new" else {}
        self._last_id = 0
        if era == "old":
            client = {"name": "tests", "version": "1"}
            self.request("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
            self.notify("notifications/initialized")

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def notify(self, method, **params):
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode() + b"\n")

    def send(self, method, **params):
        self._last_id += 1
        params["_meta"] = {**self._meta.get("_meta", {}), **params.get("_meta", {})}
        self.write(json.dumps({"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params}).encode())
        self.write(b"\n")
        return self._last_id

    def receive(self):
        line = self.process.stdout.readline()
        if not line:
            raise EOFError("the server closed its output")
        return json.loads(line)

    def request(self, method, **params):
        sent = self.send(method, **params)
        while (message := self.receive()).get("id") != sent:
            pass
        return message

    def start_call(self, tool, **arguments):
        return self.send("tools/call", name=tool, arguments=arguments)

    def call(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)["result"]

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
            self.process.wait()
            for stream in (self.process.stdout, self.process.stderr):
                if stream:
                    stream.close()
