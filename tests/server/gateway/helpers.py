"""Servers for the gateway to stand in front of, and what they have logged."""

import contextlib
import http.server
import json
import sys
import threading
from pathlib import Path

PEER = Path(__file__).with_name("peer.py")


def peer_entry(folder, *arguments, **keys):
    folder.mkdir(exist_ok=True)
    return {"command": sys.executable, "args": ["-I", "-S", str(PEER), str(folder), *map(str, arguments)], **keys}


def events(folder, kind):
    """The rest of each line of that kind."""
    log = folder / "events"
    lines = log.read_text().splitlines() if log.exists() else []
    return [line.removeprefix(kind).strip() for line in lines if line.startswith(kind)]


class PeerHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.offers_oauth and self.path == "/.well-known/oauth-protected-resource/mcp":
            return self.reply(200, {"authorization_servers": []})
        return self.reply(405)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/mcp" or not self.is_authorized():
            return self.reply(401)
        if self.headers.get("Mcp-Session-Id", self.server.session) != self.server.session:
            return self.reply(self.server.lost_status)
        if "bad" in message.get("params", {}).get("arguments", {}):
            return self.reply(400)
        if "id" not in message:
            return self.reply(202)
        self.server.calls += message["method"] == "tools/call"
        self.server.sessions += message["method"] == "initialize"
        identity = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "remote", "version": "1"}}
        results = {
            "initialize": identity | {"capabilities": {"tools": {}}},
            "ping": {},
            "tools/list": {
                "tools": [
                    {
                        "name": "count",
                        "description": self.headers.get("Authorization", ""),
                        "inputSchema": {"type": "object"},
                    }
                ]
            },
            "tools/call": {"content": [{"type": "text", "text": str(self.server.calls)}]},
        }
        return self.reply(200, {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]})

    def is_authorized(self):
        return True

    def reply(self, status, body=None):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Mcp-Session-Id", self.server.session)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def http_peer(offers_oauth=False, handler=PeerHandler):
    """A loopback server whose one tool counts its calls. Every path but /mcp wants a sign-in."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/mcp"
        server.session, server.calls, server.offers_oauth = "first", 0, offers_oauth
        server.lost_status, server.sessions = 404, 0
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def tool_definition(description="", required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"description": description, "inputSchema": schema}
