"""Lean clients, the same for every server. An SDK's client costs more than the fastest calls, and would hide them."""

import contextlib
import http.client
import os
import select
import signal
import subprocess
import time

from pydantic_core import from_json, to_json

OLD_REVISION = "2025-11-25"
NEW_REVISION = "2026-07-28"
CLIENT = {"name": "benchmark", "version": "1"}
NEW_ERA = {
    "io.modelcontextprotocol/protocolVersion": NEW_REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": CLIENT,
}
PATIENCE_SECONDS = 120


class WrongAnswer(Exception):
    """A server failed, or its answer was not the right one. Its time would mean nothing."""


def require(condition, answer):
    if not condition:
        raise WrongAnswer(repr(str(answer)[:400]))


class Process:
    """A server and its children. Its stderr goes to `log`."""

    def __init__(self, command, *, cwd, env, log):
        self._log = log
        with log.open("wb") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            self.popen = subprocess.Popen(command, cwd=cwd, env=env, start_new_session=True, **pipes)

    def failure(self, what):
        return WrongAnswer(f"the server {what}; its stderr ends {self._log.read_text(errors='replace')[-200:]!r}")

    def close(self):
        with contextlib.suppress(OSError):
            self.popen.stdin.close()
        self.popen.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(5)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        self.popen.stdout.close()


class McpClient:
    """`era` is "old", with a handshake, or "new", where each request stands alone."""

    def __init__(self, process, era):
        self.process = process
        self.instructions = ""
        self._era = era
        self._meta = {"_meta": NEW_ERA} if era == "new" else {}
        self._last_id = 0

    def connect(self):
        if self._era == "old":
            hello = self.request("initialize", protocolVersion=OLD_REVISION, capabilities={}, clientInfo=CLIENT)
            self.instructions = hello.get("instructions", "")
            self._exchange({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def request(self, method, **params):
        self._last_id += 1
        reply = self._exchange({"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params | self._meta})
        require("result" in reply, reply)
        return reply["result"]

    def tools(self):
        return self.request("tools/list")["tools"]

    def call(self, tool, /, **arguments):
        """The text of the result, which is what a model is shown."""
        result = self.request("tools/call", name=tool, arguments=arguments)
        text = "\n".join(block["text"] for block in result["content"] if block["type"] == "text")
        require(not result.get("isError"), text)
        return text

    def close(self):
        self.process.close()

    def _exchange(self, message):
        """Sends a message. Returns the reply, if it is a request."""
        raise NotImplementedError


class StdioClient(McpClient):
    def __init__(self, process, era):
        super().__init__(process, era)
        self._unread = bytearray()

    def _exchange(self, message):
        try:
            self.process.popen.stdin.write(to_json(message) + b"\n")
            self.process.popen.stdin.flush()
        except BrokenPipeError:
            raise self.process.failure("ended") from None
        while "id" in message:
            reply = from_json(self._line())
            if reply.get("id") == message["id"] and "method" not in reply:
                return reply
        return None

    def _line(self):
        output, searched = self.process.popen.stdout.fileno(), 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            if not select.select([output], [], [], PATIENCE_SECONDS)[0]:
                raise self.process.failure("did not answer")
            if not (data := os.read(output, 65536)):
                raise self.process.failure("ended")
            searched = len(self._unread)
            self._unread += data
        line = self._unread[:end]
        del self._unread[: end + 1]
        return line


class HttpClient(McpClient):
    """Streamable HTTP on loopback, over one connection that is kept alive."""

    def __init__(self, process, era, port, key):
        super().__init__(process, era)
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
        self._headers = {
            "Authorization": f"Bearer {key}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": NEW_REVISION if era == "new" else OLD_REVISION,
        }

    def connect(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                self._connection.connect()
                return super().connect()
            except ConnectionRefusedError:
                if self.process.popen.poll() is not None or time.monotonic() > deadline:
                    raise self.process.failure("did not listen") from None
                time.sleep(0.005)

    def close(self):
        self._connection.close()
        super().close()

    def _exchange(self, message):
        # A connection with something to read between calls is one that the server closed for being idle.
        if self._connection.sock and select.select([self._connection.sock], [], [], 0)[0]:
            self._connection.close()
        headers = dict(self._headers)
        if self._era == "new":
            headers["Mcp-Method"] = message["method"]
            if name := message["params"].get("name"):
                headers["Mcp-Name"] = name
        try:
            self._connection.request("POST", "/mcp", to_json(message), headers)
            response = self._connection.getresponse()
            body = response.read()
        except (http.client.HTTPException, OSError) as error:
            self._connection.close()
            raise self.process.failure(f"broke off its answer ({error!r})") from None
        require(response.status in (200, 202), (response.status, body[:300]))
        if session := response.getheader("Mcp-Session-Id"):
            self._headers["Mcp-Session-Id"] = session
        if "id" not in message:
            return None
        if response.getheader("Content-Type").startswith("text/event-stream"):
            body = body.rpartition(b"\ndata:")[2]
        return from_json(body)


class ProgramClient:
    """No server: each call runs a program."""

    def __init__(self, *, cwd, env):
        self._options = {"cwd": cwd, "env": env, "stdin": subprocess.DEVNULL, "encoding": "utf-8", "errors": "replace"}

    def connect(self):
        """There is nothing to connect to."""

    def call(self, *command):
        # No timeout: with one, subprocess waits by sleeping in steps, which would count as the command's time.
        done = subprocess.run(command, capture_output=True, check=False, **self._options)
        require(done.returncode == 0, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def close(self):
        """Nothing outlives a call."""


class CliClient(ProgramClient):
    """`workspace-tools call`."""

    def __init__(self, command, **options):
        super().__init__(**options)
        self._command = command

    def call(self, tool, /, **arguments):
        pairs = [
            f"{name}={value if isinstance(value, str) else to_json(value).decode()}"
            for name, value in arguments.items()
        ]
        return super().call(*self._command, tool, *pairs)
