"""Times work inside each Linux sandbox against the same work outside: python -m tests.benchmarks.sandbox

It makes its own packages, tests and certificate, and serves them on 127.0.0.2, which commands reach only through the
proxy. Each command is timed whole, by the client of a real server, in turn with the same command run by bash.
"""

import argparse
import base64
import contextlib
import functools
import hashlib
import io
import json
import os
import re
import shlex
import ssl
import statistics
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.benchmarks import machine
from tests.support import StdioServer, text_of

ADDRESS = "127.0.0.2"
MODES = ("namespaces", "landlock")
PACKAGES, FILES_IN_A_PACKAGE, TEST_FILES, DOWNLOAD_MIB = 100, 20, 20, 500
TEST_FILE = """
import json, socket, subprocess
import pytest

@pytest.mark.parametrize("size", range(20))
def test_files(tmp_path, size):
    (tmp_path / "data.json").write_text(json.dumps(list(range(size * 100))))
    assert len(json.loads((tmp_path / "data.json").read_text())) == size * 100

def test_process():
    subprocess.run(["true"], check=True)

def test_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
"""


class Files(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def copyfile(self, source, _):
        # As fast as a server can be, which is the hardest case for a proxy.
        if not isinstance(self.connection, ssl.SSLSocket):
            self.connection.sendfile(source)
        while data := source.read(1 << 20):
            self.wfile.write(data)

    def log_message(self, *words):
        pass


class Index(ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def serving(folder, certificate=None):
    with Index((ADDRESS, 0), functools.partial(Files, directory=folder)) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"{ADDRESS}:{server.server_port}"
        finally:
            server.shutdown()


def make_certificate(path):
    # Behind any proxy, npm checks an address's certificate against the name localhost.
    options = f"-x509 -newkey rsa:2048 -nodes -subj /CN=index -addext subjectAltName=IP:{ADDRESS},DNS:localhost".split()
    subprocess.run(["openssl", "req", *options, "-keyout", path, "-out", path], check=True, capture_output=True)


def make_package(folder, name, url):
    manifest = {"name": name, "version": "1.0.0"}
    files = {f"lib/{n}.js": f"exports.value = '{os.urandom(1000).hex()}';\n" for n in range(FILES_IN_A_PACKAGE)}
    with tarfile.open(archive := folder / f"{name}.tgz", "w:gz") as tar:
        for member, text in (files | {"package.json": json.dumps(manifest)}).items():
            info = tarfile.TarInfo(f"package/{member}")
            info.size = len(text)
            tar.addfile(info, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode()
    manifest["dist"] = {"tarball": f"{url}/{archive.name}", "integrity": f"sha512-{digest}"}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
    (folder / name).write_text(json.dumps(listing))


def make_rows(served, workspace, plain, secure):
    """Each row's command, and one to run untimed before it."""
    with open(served / "large", "wb") as large:
        large.truncate(DOWNLOAD_MIB << 20)
    names = [f"package-{n}" for n in range(PACKAGES)]
    for name in names:
        make_package(served, name, f"https://{secure}")
    (workspace / "package.json").write_text(json.dumps({"dependencies": dict.fromkeys(names, "1.0.0")}))
    (workspace / "tests").mkdir()
    for n in range(TEST_FILES):
        (workspace / f"tests/test_{n}.py").write_text(TEST_FILE)
    options = "--cafile index.pem --cache npm-cache --no-audit --no-fund --no-update-notifier --fetch-retries 0"
    download = "curl -fsS -o /dev/null --cacert index.pem"
    return {
        "3,000 appends from a shell loop": ("for i in {1..3000}; do echo $i >> appended; done", "rm -f appended"),
        f"pytest, {TEST_FILES * 22} tests": (f"{shlex.quote(sys.executable)} -m pytest -q tests", "true"),
        f"`npm install` of {PACKAGES} packages, no cache": (
            f"npm install --registry https://{secure} {options}",
            "rm -r node_modules npm-cache package-lock.json; true",
        ),
        f"{DOWNLOAD_MIB} MiB over HTTPS": (f"{download} https://{secure}/large", "true"),
        f"{DOWNLOAD_MIB} MiB over plain HTTP": (f"{download} http://{plain}/large", "true"),
    }


def run_outside(workspace, command):
    variables = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    subprocess.run(
        ["bash", "-c", command], cwd=workspace, env=variables, check=True, capture_output=True, start_new_session=True
    )


def run_inside(server, command):
    said = text_of(server.call("run_command", command=command, timeout=600))
    while job := re.match(r"job (\d+) running", said):
        said = text_of(server.call("manage_job", id=job[1]))
    assert re.match(r"(job \d+ )?exit 0", said), said


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="rows whose name holds this text")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as top, contextlib.ExitStack() as stack:
        served, workspace = Path(top, "served"), Path(top, "workspace")
        served.mkdir()
        workspace.mkdir()
        make_certificate(workspace / "index.pem")
        hosts = [stack.enter_context(serving(served, certificate)) for certificate in (None, workspace / "index.pem")]
        rows = make_rows(served, workspace, *hosts)
        settings = Path(top, "settings.yaml")
        settings.write_text(json.dumps({"agent": {"safety": {"allow_hosts": hosts, "read_paths": [sys.prefix]}}}))
        runners = {"outside": functools.partial(run_outside, workspace)}
        for mode in MODES:
            variables = {"XDG_STATE_HOME": f"{top}/state-{mode}", "no_proxy": "*"}
            server = stack.enter_context(StdioServer(workspace, "--config", settings, "--sandbox", mode, env=variables))
            runners[mode] = functools.partial(run_inside, server)
        print(f"{machine.describe(workspace)}\n\n| Work | Outside | {' | '.join(MODES)} |\n|---|--:|--:|--:|")
        for row, (command, before) in rows.items():
            if options.only in row:
                print(f"| {row} | {' | '.join(compare(runners, command, before, options.rounds))} |", flush=True)


def compare(runners, command, before, rounds):
    seconds = {name: [] for name in runners}
    for _ in range(rounds + 1):
        for name, run in runners.items():
            run(before)
            started = time.perf_counter()
            run(command)
            seconds[name].append(time.perf_counter() - started)
    # The first round warms the caches.
    outside, *inside = (statistics.median(taken[1:]) for taken in seconds.values())
    return [f"{outside:.2f} s", *(f"{taken / outside:.2f}×" for taken in inside)]


if __name__ == "__main__":
    main()
