"""Two servers of one folder behind nginx, with the config that the docs give."""

import contextlib
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.http_support import WIRES, HttpServer, RawClient, audited, eventually, make_certificate, mint
from tests.support import text_of

NGINX = shutil.which("nginx", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
pytestmark = pytest.mark.skipif(not NGINX, reason="needs nginx")

AGENTS = [f"agent{number}" for number in range(20)]


class Cluster:
    def __init__(self, ws, replicas, port, certificate):
        self.ws, self.replicas, self._port = ws, replicas, port
        self._tls = ssl.create_default_context(cafile=certificate)
        self.keys = {agent: mint(agent, ws) for agent in AGENTS}

    def client(self, wire, key):
        return RawClient(f"https://127.0.0.1:{self._port}", wire, key, tls=self._tls, host="mcp.example.com")

    def replica_of(self, key):
        """A session exists only on the replica that opened it."""
        with self.client("old", key) as client:
            for replica in self.replicas:
                with replica.client(None, key) as direct:
                    direct.headers["Mcp-Session-Id"] = client.headers["Mcp-Session-Id"]
                    if direct.fetch("DELETE").status == 200:
                        return replica
        raise AssertionError("no replica has the session")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def cluster(ws, tmp_path, pytestconfig):
    certificate, private_key = make_certificate(tmp_path)
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(HttpServer(ws, "--allow-host", "mcp.example.com")) for _ in range(2)]
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        manual = (pytestconfig.rootpath / "docs" / "http.md").read_text(encoding="utf-8")
        site = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1]
        for documented, real in {
            "listen 443": f"listen 127.0.0.1:{port}",
            ":8001;": f":{replicas[0].port};",
            ":8002;": f":{replicas[1].port};",
            "/etc/ssl/mcp/chain.pem": certificate,
            "/etc/ssl/mcp/key.pem": private_key,
        }.items():
            assert documented in site
            site = site.replace(documented, str(real))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (tmp_path / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; error_log error.log; events { worker_connections 768; }\n"
            f"http {{ access_log off; {''.join(f'{kind}_temp_path {kind}; ' for kind in kinds)}\n{site} }}\n"
        )
        nginx = stack.enter_context(subprocess.Popen([NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]))
        stack.callback(nginx.kill)
        eventually(lambda: is_listening(port))
        yield Cluster(ws, replicas, port, certificate)


def test_200_edits_at_once_all_land_and_agents_keep_to_their_replica(cluster, ws):
    homes = {agent: cluster.replica_of(key) for agent, key in cluster.keys.items()}
    assert set(homes.values()) == set(cluster.replicas)
    assert homes == {agent: cluster.replica_of(mint(agent, ws)) for agent in AGENTS}
    (ws / "a.txt").write_text("".join(f"<{number}>\n" for number in range(200)))
    together = threading.Barrier(200, timeout=60)

    def edit(number):
        with cluster.client(WIRES[number % 3], cluster.keys[AGENTS[number % 20]]) as client:
            together.wait()
            return text_of(client.call("edit_file", path="a.txt", old=f"<{number}>", new=f"done {number}"))

    with ThreadPoolExecutor(200) as pool:
        assert [text for text in pool.map(edit, range(200)) if not text.startswith("Edited")] == []
    assert (ws / "a.txt").read_text() == "".join(f"done {number}\n" for number in range(200))
    assert len({entry["undo"] for entry in audited(ws)}) == 200

    with cluster.client("new", cluster.keys[AGENTS[0]]) as client:
        assert not client.call("write_file", path="big.txt", content="x" * 16_000_000)["isError"]
        job = text_of(client.call("run_command", command="sleep 30", background=True)).split()[1]
        assert text_of(client.call("manage_job", id=job, stop=True)).startswith(f"job {job} stopped")


def test_killing_a_replica_loses_no_acknowledged_write(cluster, ws):
    (ws / "a.txt").write_text("END\n")
    acknowledged, killed = [], threading.Event()

    def keep_editing(agent):
        """Until five of its edits have landed after the kill. Returns how many got no answer."""
        unanswered = since_kill = 0
        with cluster.client("new", cluster.keys[agent]) as client:
            for number in range(1000):
                line, late = f"{agent}-{number}", killed.is_set()
                arguments = {"path": "a.txt", "old": "END", "new": f"{line}\nEND"}
                reply = client.fetch("POST", None, *client.prepare("tools/call", name="edit_file", arguments=arguments))
                if reply.status == 502:
                    unanswered += 1
                    continue
                assert b"Edited a.txt" in reply.body, reply
                acknowledged.append(line)
                if (since_kill := since_kill + late) == 5:
                    return unanswered
        raise AssertionError(f"{agent} was never served again")

    with ThreadPoolExecutor(len(AGENTS)) as pool:
        editing = pool.map(keep_editing, AGENTS)
        eventually(lambda: len(acknowledged) >= 100, 60)
        # Stopped first, so that its agents' calls are sure to be in flight when it dies.
        cluster.replicas[0].process.send_signal(signal.SIGSTOP)
        time.sleep(1)
        cluster.replicas[0].process.kill()
        killed.set()
        unanswered = sum(editing)
    *lines, end = (ws / "a.txt").read_text().splitlines()
    assert unanswered > 0
    assert end == "END"
    assert set(acknowledged) <= set(lines)
    assert len(set(lines)) == len(lines) <= len(acknowledged) + unanswered
    assert len(audited(ws)) >= len(acknowledged)
