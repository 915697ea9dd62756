"""A user who answers requests, and a web site on loopback for commands to reach."""

import contextlib
import shlex
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tools.base.grant_store import Grant


def python(code):
    from tools.shell.access.places import interpreter  # It does not load on Windows.

    return shlex.join([interpreter(), "-I", "-S", "-c", f"import errno, os, socket, sys, time\n{code}"])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class User:
    def __init__(self, grants):
        self.grants = grants

    def allow(self, *hosts, kind="host"):
        for host in hosts:
            self.grants.store.grant(Grant(kind, host))
        self.grants.refresh()

    def allow_site(self, site):
        """Its name leads to loopback, which takes a grant of its own."""
        self.allow(f"site.test:{site.port}", f"localhost:{site.port}")

    def revoke(self, host, kind="host"):
        assert self.grants.store.revoke(Grant(kind, host))

    @property
    def asked(self):
        return sorted(request.value or request.kind for request in self.grants.store.requests())


class Site(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Pages)
        self.port = self.server_port
        self.url = f"http://site.test:{self.port}"
        self.connections = 0
        # Each request's line, headers and body.
        self.seen = []

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        pass

    @classmethod
    @contextlib.contextmanager
    def running(cls, tls=None):
        with cls() as site:
            if tls:
                site.socket = tls.wrap_socket(site.socket, server_side=True)
            thread = threading.Thread(target=site.serve_forever, args=(0.01,))
            thread.start()
            try:
                yield site
            finally:
                site.shutdown()
                thread.join()


class _Pages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self._body()
        self.server.seen.append((self.requestline, self.headers, body))
        if self.headers["Upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
            self._echo()
            return
        _, is_redirect, target = self.path.partition("/redirect?")
        self.send_response(302 if is_redirect else 200)
        if is_redirect:
            self.send_header("Location", unquote(target))
        self.send_header("Content-Length", len(body or b"served\n"))
        self.end_headers()
        self.wfile.write(body or b"served\n")

    def do_POST(self):
        self.do_GET()

    def do_CONNECT(self):
        """As the user's own proxy, with an echo at the far end."""
        self.server.seen.append((self.requestline, self.headers, b""))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self._echo()

    def _echo(self):
        self.close_connection = True
        while data := self.rfile.read1(65536):
            self.wfile.write(data)

    def _body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *words):
        pass
