"""A web service on loopback that gives scripted answers and keeps what it was asked."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Request(NamedTuple):
    path: str
    query: dict
    headers: object
    body: object


class ScriptedService(ThreadingHTTPServer):
    """Gives its answers in order, and repeats the last."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.requests = [], []
        self.closing = threading.Event()

    def answer(self, body, status=200, **headers):
        """`body` is bytes, a value to send as JSON, or None for no answer at all."""
        self.answers.append((status, body, headers))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        service, address = self.server, urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        service.requests.append(
            Request(address.path, dict(parse_qsl(address.query)), self.headers, json.loads(sent or "0"))
        )
        status, body, headers = service.answers[min(len(service.requests), len(service.answers)) - 1]
        if body is None:
            service.closing.wait()
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(data)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *words):
        pass


@contextlib.contextmanager
def scripted_service():
    with ScriptedService() as service:
        thread = threading.Thread(target=service.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield service
        finally:
            service.closing.set()
            service.shutdown()
            thread.join()
