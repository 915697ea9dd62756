"""A real HTTP server process, and clients for it: raw ones that can send anything, and the official one."""

import contextlib
import http.client
import itertools
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx2
import pytest
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from server.agent.audit_reader import AuditReader
from server.agent.keys import Keys
from tests.support import COMMAND, NEW_ERA, launcher
from tools.base.state import state_folder

WIRES = ("new", "old", "sse")
# A command that shows, from outside any sandbox, whether it still runs.
BEAT = "while :; do echo >> beat; sleep 0.02; done"
HANDSHAKE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}


def mint(agent, folder):
    return Keys(state_folder(Path(folder).resolve())).mint(agent)


def audited(folder):
    return list(AuditReader(state_folder(Path(folder).resolve())).new_entries())


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def is_beating(folder):
    before = (folder / "beat").stat().st_size
    time.sleep(0.5)
    return (folder / "beat").stat().st_size > before


def make_certificate(folder):
    """A self-signed certificate for the tests' addresses, and its key."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    certificate, key = folder / "chain.pem", folder / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -addext subjectAltName=IP:127.0.0.1,IP:192.0.2.1"
    subprocess.run(["openssl", *request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


class HttpServer:
    """`with HttpServer(ws) as server:` serves on a free port. `settings` is the content of a settings file."""

    def __init__(self, folder, *arguments, settings=None, address="0", command=COMMAND, env=None):
        self.folder = Path(folder)
        if settings is not None:
            config = self.folder.parent / "settings.yaml"
            config.write_text(json.dumps(settings))
            arguments = (*arguments, "--config", config)
        descriptor, self._log = tempfile.mkstemp(suffix=".log")
        self.process = launcher(command)(
            [*command, "serve", str(folder), "--http", address, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stderr=descriptor,
            env={**os.environ, **(env or {})},
        )
        os.close(descriptor)
        try:
            eventually(lambda: "/sse\n" in self.stderr or self.process.poll() is not None, 60)
            assert self.process.poll() is None, self.stderr
        except BaseException:
            self.close()
            raise
        self.url = re.search(r"Listening on (\S+)/mcp", self.stderr)[1]
        self.port = urlsplit(self.url).port

    @property
    def stderr(self):
        return Path(self._log).read_text(encoding="utf-8")

    @property
    def complaints(self):
        """Whatever it has printed since it started to listen."""
        return self.stderr.partition("/sse\n")[2]

    def key(self, agent="tester"):
        return mint(agent, self.folder)

    def client(self, wire, key, **options):
        return RawClient(self.url, wire, key, **options)

    def close(self):
        self.process.terminate()
        try:
            self.process.wait(30)
            return self.complaints
        finally:
            self.process.kill()
            self.process.wait()
            os.unlink(self._log)

    def __enter__(self):
        return self

    def __exit__(self, failure, *details):
        complaints = self.close()
        assert not complaints, complaints


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def error(self):
        return json.loads(self.body)["error"]["message"]


def next_event(response):
    """The data of the stream's next event, or None at its end."""
    while line := response.readline():
        if line.startswith(b"data:"):
            return line[5:].strip().decode()
    return None


class RawClient:
    """Speaks one of WIRES. With `wire=None` it opens nothing, and only `fetch` is of use."""

    def __init__(self, url, wire, key, capabilities=None, tls=None, host=None):
        self._address, self._tls = urlsplit(url), tls
        self.wire, self.path, self.stream = wire, "/mcp", None
        self._capabilities = capabilities or {}
        self._ids = itertools.count(1)
        self._open = contextlib.ExitStack()
        self.headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        if host:
            self.headers["Host"] = host
        if key:
            self.headers["Authorization"] = f"Bearer {key}"
        if wire == "new":
            self.headers["MCP-Protocol-Version"] = "2026-07-28"
        if wire == "sse":
            self.stream = self.open("GET", "/sse")
            self.path = next_event(self.stream)
        if wire in ("old", "sse"):
            self.request("initialize", **{**HANDSHAKE, "capabilities": self._capabilities})
            assert self.post({"method": "notifications/initialized"}).status == 202

    def open(self, method, path=None, body=None, headers=None):
        """A response whose body has not been read. A header of None is left out."""
        place = self._address.hostname, self._address.port
        if self._tls:
            connection = http.client.HTTPSConnection(*place, timeout=60, context=self._tls)
        else:
            connection = http.client.HTTPConnection(*place, timeout=60)
        self._open.callback(connection.close)
        sent = {name: value for name, value in {**self.headers, **(headers or {})}.items() if value is not None}
        connection.request(method, path or self.path, body, sent)
        response = self._open.enter_context(connection.getresponse())
        response.connection = connection
        return response

    def fetch(self, method, path=None, body=None, headers=None):
        response = self.open(method, path, body, headers)
        with contextlib.closing(response.connection):
            return Reply(response.status, response.headers, response.read())

    def post(self, message, headers=None):
        return self.fetch("POST", body=json.dumps({"jsonrpc": "2.0", **message}), headers=headers)

    def prepare(self, method, **params):
        """A request's body, and the headers that go with it."""
        headers = {}
        if self.wire == "new":
            declared = {"io.modelcontextprotocol/clientCapabilities": self._capabilities}
            params["_meta"] = {**NEW_ERA, **declared, **params.get("_meta", {})}
            headers = {"Mcp-Method": method, "Mcp-Name": params.get("name")}
        self.last_id = next(self._ids)
        return json.dumps({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}), headers

    def messages(self, method, **params):
        """Sends a request, and yields what comes back for it."""
        response = self.open("POST", None, *self.prepare(method, **params))
        with contextlib.closing(response.connection):
            assert response.status in (200, 202), (response.status, response.read())
            if session := response.headers["Mcp-Session-Id"]:
                self.headers["Mcp-Session-Id"] = session
            if response.headers["Content-Type"] == "application/json":
                yield json.loads(response.read())
                return
            while data := next_event(self.stream if self.wire == "sse" else response):
                yield json.loads(data)

    def request(self, method, **params):
        with contextlib.closing(self.messages(method, **params)) as messages:
            return next(message for message in messages if "method" not in message)

    def call(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)["result"]

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self._open.close()


@contextlib.asynccontextmanager
async def official_client(url, wire, key, **options):
    """The Python SDK's client, on one of WIRES."""
    headers = {"Authorization": f"Bearer {key}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as web:
        if wire == "sse":
            transport = sse_client(f"{url}/sse", headers, timeout=60)
        else:
            transport = streamable_http_client(f"{url}/mcp", http_client=web)
        async with Client(transport, mode="auto" if wire == "new" else "legacy", **options) as client:
            yield client
