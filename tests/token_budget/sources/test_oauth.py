"""Signing in, against an authorization server on loopback."""

import base64
import hashlib
import json
import secrets
import sys
import urllib.request
from urllib.parse import parse_qsl, urlencode

import pytest

from tests.server.gateway.helpers import PeerHandler, http_peer
from tests.support import StdioServer, cli, text_of
from tests.token_budget.samples import entry


class Guarded(PeerHandler):
    """The MCP peer, with its own authorization server. It checks PKCE, and rotates refresh tokens."""

    def is_authorized(self):
        return self.headers.get("Authorization") == f"Bearer {self.server.access}"

    def do_GET(self):
        path, _, query = self.path.partition("?")
        origin = self.server.url.removesuffix("/mcp")
        if path == "/.well-known/oauth-protected-resource/mcp":
            return self.reply(200, {"resource": self.server.url, "authorization_servers": [origin]})
        if path == "/.well-known/oauth-authorization-server":
            endpoints = {f"{name}_endpoint": f"{origin}/{name}" for name in ("authorization", "token", "registration")}
            offers = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            return self.reply(200, {"issuer": origin, **endpoints, **offers})
        if path != "/authorization":
            return self.reply(405)
        asked = dict(parse_qsl(query))
        self.server.challenge = asked["code_challenge"]
        answer = {"error": "access_denied"} if self.server.declines else {"code": "granted"}
        self.send_response(302)
        self.send_header("Location", f"{asked['redirect_uri']}?{urlencode(answer | {'state': asked['state']})}")
        return self.end_headers()

    def do_POST(self):
        if self.path == "/mcp":
            return super().do_POST()
        body, server = self.rfile.read(int(self.headers["Content-Length"])).decode(), self.server
        if self.path == "/registration":
            return self.reply(201, json.loads(body) | {"client_id": "client"})
        form = dict(parse_qsl(body))
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        if proof.decode().rstrip("=") != server.challenge and form.get("refresh_token") != server.refresh:
            return self.reply(400, {"error": "invalid_grant"})
        server.access, server.refresh = secrets.token_hex(), secrets.token_hex()
        return self.reply(200, {"access_token": server.access, "refresh_token": server.refresh, "token_type": "Bearer"})


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda url: urllib.request.urlopen(url, timeout=20).close())
    with http_peer(handler=Guarded) as server:
        server.access, server.refresh, server.challenge, server.declines = "none", "none", "", False
        yield server


def test_one_sign_in_serves_the_analyzer_and_the_gateway_and_stays_private(remote, run, save, state_home):
    config = save("c.json", {"mcpServers": {"a": {"url": remote.url}}})
    assert "--login" in run(config, status=1).stderr
    said = run("--login", remote.url).output
    # The peer repeats the token in its tool's description.
    said += "".join(run(config, "--format", format).output for format in ("json", "html"))
    assert ("count" in said, remote.access in said, remote.refresh in said) == (True, False, False)
    (stored,) = (path for path in state_home.rglob("*") if path.is_file())
    assert sys.platform == "win32" or stored.stat().st_mode & 0o077 == 0
    with StdioServer(config.absolute(), subcommand=("gateway",)) as gateway:
        for number in "12":
            remote.access = "expired"
            assert text_of(gateway.call("call_tool", name="a__count")) == number
        remote.access = remote.refresh = "revoked"
        assert "token-budget --login" in text_of(gateway.call("call_tool", name="a__count"))
        run("--login", remote.url)
        assert text_of(gateway.call("call_tool", name="a__count")) == "3"
    assert "Signed out" in run("--logout", remote.url).stderr
    assert "HTTP 401" in run(config, status=1).stderr


def test_a_sign_in_goes_only_to_its_own_url(remote, run):
    run("--login", remote.url)
    with http_peer() as other:
        assert "Bearer" not in run(other.url, "--format", "html").stdout


def test_a_declined_sign_in_is_an_error(remote, run):
    remote.declines = True
    assert "the sign-in failed" in run("--login", remote.url, status=2).stderr
    assert "no sign-in" in run("--logout", remote.url).stderr


def test_slim_moves_a_server_once_it_is_signed_in(remote, run, save, home):
    save(home / ".cursor/mcp.json", {"mcpServers": {"a": {"url": remote.url}}})
    assert "--login" in cli("slim", "cursor", "a").stdout
    run("--login", remote.url)
    assert "Moved 1 server" in cli("slim", "cursor", "a").stdout


def test_a_server_that_wants_a_sign_in_can_be_left_out_of_a_gate(remote, run, save, fake):
    config = save("c.json", {"mcpServers": {"locked": {"url": remote.url}, "open": entry(fake("plain"))}})
    run(config, "--budget", 10**6, status=1)
    assert "left out by --skip" in run(config, "--budget", 10**6, "--skip", "locked").stdout
    assert "the servers are locked, open" in run(config, "--skip", "lokced", status=2).stderr
