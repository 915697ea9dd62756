"""Calls per second on /mcp, ours against the official TypeScript SDK: python -m tests.benchmarks.http_throughput

50 clients each read a 4 KB file in a loop, and every answer is checked. Ours runs with a key and the audit log on.
The servers take turns, and each figure is the median of the rounds.
"""

import argparse
import asyncio
import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import uvloop

from tests.benchmarks import machine, peers
from tests.benchmarks.http_load import LoadClient
from tests.http_support import HttpServer, audited
from tests.official_clients import install_typescript_sdk

TEXT = "".join(f"{number:03} {'a line of ordinary source text, ' * 2}"[:63] + "\n" for number in range(64))
OURS = "workspace-tools"


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def load(pid, port, wire, key, clients, seconds):
    """Returns the calls made, calls per second, and the server's CPU microseconds per call."""

    async def read_until(client, deadline):
        calls = 0
        while time.monotonic() < deadline:
            result = await client.call("read_file", path="a.txt")
            assert result["content"][0]["text"] == TEXT, result
            calls += 1
        return calls

    async with contextlib.AsyncExitStack() as stack:
        opened = [await stack.enter_async_context(LoadClient(port, wire, key)) for _ in range(clients)]
        started, used = time.monotonic(), cpu_seconds(pid)
        calls = sum(await asyncio.gather(*(read_until(client, started + seconds) for client in opened)))
        return calls, calls / (time.monotonic() - started), (cpu_seconds(pid) - used) / calls * 1e6


@contextlib.contextmanager
def peer(modules, major, folder):
    command = [peers.program("node"), Path(__file__).with_name("http_peer.mjs"), modules, major, folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=peers.scratch_environment(folder.parent)) as process:
        try:
            yield process.pid, int(process.stdout.readline())
        finally:
            process.kill()


def compare(era, servers, key, options):
    """Prints one era's rows, and returns how many calls ours answered."""
    rounds = {name: [] for name in servers}
    # The first round warms up Node's compiler, and is left out.
    for _ in range(options.rounds + 1):
        for name, (pid, port) in servers.items():
            rounds[name].append(uvloop.run(load(pid, port, era, key, options.clients, options.seconds)))
    medians = {name: [*map(statistics.median, zip(*runs[1:], strict=True))] for name, runs in rounds.items()}
    _, our_rate, our_cpu = medians[OURS]
    for name, (_, rate, cpu) in medians.items():
        ratios = "| |" if name == OURS else f"{our_rate / rate:.2f} | {cpu / our_cpu:.2f} |"
        print(f"| {era} | {name} | {rate:,.0f} | {cpu:.0f} | {ratios}", flush=True)
    return sum(calls for calls, _, _ in rounds[OURS])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    modules = install_typescript_sdk()
    peers.go_offline()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
        folder = Path(scratch, "ws")
        folder.mkdir()
        (folder / "a.txt").write_text(TEXT)
        print(machine.describe(folder), end="\n\n")
        print("| Era | Server | Calls/s | CPU µs a call | Ours ÷ its calls/s | Its CPU ÷ ours |\n" + "|---" * 6 + "|")
        with HttpServer(folder) as server, peer(modules, "1", folder) as first, peer(modules, "2", folder) as second:
            key, both = server.key(), {OURS: (server.process.pid, server.port), "TypeScript SDK 2": second}
            calls = compare("new", both, key, options) + compare(
                "old", {**both, "TypeScript SDK 1": first}, key, options
            )
        assert len(audited(folder)) == calls, "some calls are missing from the audit log"


if __name__ == "__main__":
    main()
