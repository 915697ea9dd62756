"""An MCP client over HTTP that costs little enough to share two cores with the server that it loads."""

import asyncio
import itertools

import httptools
from pydantic_core import from_json, to_json

from tests.http_support import HANDSHAKE
from tests.support import NEW_ERA


class HttpFailure(Exception):
    pass


class _Connection(asyncio.Protocol):
    """One keep-alive connection. `arrived` gets each event's data or JSON body, and None when a response ends."""

    def __init__(self):
        self.arrived = asyncio.Queue()
        self.status, self.session = 0, None
        self._parser = httptools.HttpResponseParser(self)
        self._body, self._events = b"", False

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        self.arrived.put_nowait(ConnectionError("the server closed the connection"))

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        name = name.lower()
        if name == b"content-type":
            self._events = value.startswith(b"text/event-stream")
        elif name == b"mcp-session-id":
            self.session = value

    def on_headers_complete(self):
        self.status = self._parser.get_status_code()

    def on_body(self, data):
        self._body += data
        if self._events:
            *lines, self._body = self._body.split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and line[5:].strip():
                    self.arrived.put_nowait(line[5:].strip())

    def on_message_complete(self):
        if self._body:
            self.arrived.put_nowait(self._body)
        self._body, self._events = b"", False
        self.arrived.put_nowait(None)

    async def next(self):
        item = await self.arrived.get()
        if isinstance(item, Exception):
            raise item
        return item


class LoadClient:
    """`async with LoadClient(port, wire, key) as client`, where `wire` is "new", "old" or "sse"."""

    def __init__(self, port, wire, key):
        self._port, self.wire, self._path = port, wire, b"/mcp"
        self._ids = itertools.count(1)
        self._connections = []
        self._headers = (
            f"Host: 127.0.0.1:{port}\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json\r\n"
            "Accept: application/json, text/event-stream\r\n"
        ).encode()

    async def __aenter__(self):
        try:
            await self._shake_hands()
        except BaseException:
            self.drop()
            raise
        return self

    async def __aexit__(self, *failure):
        self.drop()
        # Sockets close in the loop's next turn.
        await asyncio.sleep(0)

    async def _shake_hands(self):
        self._posts = await self._connect()
        if self.wire == "new":
            self._headers += b"MCP-Protocol-Version: 2026-07-28\r\n"
            return
        if self.wire == "sse":
            self._stream = await self._connect()
            self._stream.transport.write(b"GET /sse HTTP/1.1\r\n%b\r\n" % self._headers)
            self._path = await self._stream.next()
            if self._stream.status != 200:
                raise HttpFailure(self._stream.status, self._path)
        self._send({"id": 0, "method": "initialize", "params": HANDSHAKE})
        await self.answer()
        if self.wire == "old":
            self._headers += b"MCP-Protocol-Version: 2025-11-25\r\nMcp-Session-Id: %b\r\n" % self._posts.session
        self._send({"method": "notifications/initialized"})
        await self._response()

    def drop(self):
        """Vanish, as a client that crashed would."""
        for connection in self._connections:
            connection.transport.close()

    def start_call(self, tool, **arguments):
        params, headers = {"name": tool, "arguments": arguments}, b""
        if self.wire == "new":
            params["_meta"] = NEW_ERA
            headers = b"Mcp-Method: tools/call\r\nMcp-Name: %b\r\n" % tool.encode()
        self._send({"id": next(self._ids), "method": "tools/call", "params": params}, headers)

    async def answer(self):
        data = await self._response()
        message = from_json(await self._stream.next() if self.wire == "sse" else data)
        if "result" not in message:
            raise HttpFailure(message)
        return message["result"]

    async def call(self, tool, **arguments):
        self.start_call(tool, **arguments)
        return await self.answer()

    async def _connect(self):
        _, connection = await asyncio.get_running_loop().create_connection(_Connection, "127.0.0.1", self._port)
        self._connections.append(connection)
        return connection

    def _send(self, message, headers=b""):
        body = to_json({"jsonrpc": "2.0", **message})
        head = b"POST %b HTTP/1.1\r\n%b%bContent-Length: %d\r\n\r\n" % (self._path, self._headers, headers, len(body))
        self._posts.transport.write(head + body)

    async def _response(self):
        last = None
        while (data := await self._posts.next()) is not None:
            last = data
        if self._posts.status not in (200, 202):
            raise HttpFailure(self._posts.status, last)
        return last
