"""Running as a service: renewing the certificate, SIGHUP, and draining."""

import os
import re
import signal
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.http_support import WIRES, HttpServer, audited, eventually, make_certificate
from tests.in_process import invoke
from tests.support import cli, text_of

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a sandbox")


def served_certificate(server, name=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        socket.create_connection(("127.0.0.1", server.port), timeout=20) as plain,
        context.wrap_socket(plain, server_hostname=name) as connection,
    ):
        return connection.getpeercert(binary_form=True)


def test_a_renewed_certificate_is_served_and_half_a_renewal_is_not(ws, tmp_path):
    (renewed := tmp_path / "renewed").mkdir()
    (chain, private_key), (new_chain, new_key) = make_certificate(tmp_path), make_certificate(renewed)
    old, new = (ssl.PEM_cert_to_DER_cert(file.read_text()) for file in (chain, new_chain))
    trusting = ssl.create_default_context(cadata=old + new)
    server = HttpServer(ws, "--tls-cert", chain, "--tls-key", private_key)
    try:
        with server.client("sse", server.key(), tls=trusting) as client:
            os.replace(new_chain, chain)
            eventually(lambda: "earlier certificate stays" in server.complaints)
            assert served_certificate(server) == old
            os.replace(new_key, private_key)
            eventually(lambda: "was reloaded" in server.complaints)
            assert [served_certificate(server, name) for name in (None, "localhost")] == [new, new]
            assert not client.call("current_time")["isError"]
    finally:
        server.close()


def test_a_private_key_that_the_settings_open_to_an_agent_is_refused(ws, tmp_path):
    (folder := tmp_path / "tls").mkdir()
    chain, private_key = make_certificate(folder)
    (config := tmp_path / "team.yaml").write_text("agents: {ann: {safety: {read_paths: [tls]}}}")
    result = cli("serve", ws, "--http", "0", "--config", config, "--tls-cert", chain, "--tls-key", private_key)
    assert (result.returncode, "agents could read it" in result.stderr) == (2, True)


@needs_signals
def test_sighup_reloads_the_settings_and_the_certificate(ws, tmp_path):
    chain, private_key = make_certificate(tmp_path)
    server = HttpServer(ws, "--tls-cert", chain, "--tls-key", private_key, settings={})
    try:
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.complaints.count("reloaded") == 2)
        with server.client("new", server.key(), tls=ssl.create_default_context(cafile=chain)) as client:
            assert not client.call("current_time")["isError"]
    finally:
        server.close()


@needs_signals
def test_a_command_that_is_cut_short_says_what_it_had_done(ws):
    with HttpServer(ws, "--drain", "0") as server, ThreadPoolExecutor() as pool:

        def call(wire):
            with server.client(wire, key) as client:
                return client.call("run_command", command=f"echo step one; echo x > {wire}; sleep 60")

        key = server.key()
        results = pool.map(call, WIRES)
        eventually(lambda: all((ws / wire).exists() for wire in WIRES))
        server.process.terminate()
        said = [text_of(result) for result in results if result["isError"]]
        assert server.process.wait(20) == 0
    assert ["step one" in text and "ran only in part" in text for text in said] == [True] * 3
    assert [entry["outcome"] for entry in audited(ws)] == ["cancelled"] * 3
    ids = [entry["undo"] for entry in audited(ws) if "undo" in entry]
    assert sorted(ids) == sorted(found for text in said for found in re.findall(r"\b[0-9a-f]{12}\b", text))
    for one in ids:
        invoke("undo", ws, one, "--force")
    assert not list(ws.iterdir())


@pytest.mark.parametrize(
    "options", [["--http", "0", "--drain", "-1"], ["--http", "0", "--drain", "nan"], ["--drain", "0"]]
)
def test_a_bad_drain_time_is_refused(ws, options):
    result = invoke("serve", ws, *options)
    assert (result.returncode, "--drain" in result.stderr) == (2, True)
