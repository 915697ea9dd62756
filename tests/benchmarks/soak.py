"""Many agents on one server for a long time: python -m tests.benchmarks.soak

Clients of all three kinds mix reads, edits of shared files, and commands that write or use a granted port. Now and then
one vanishes in mid-call, without ending its session, and comes back as a new client. Meanwhile the user has the review
page open, and gives and revokes a grant. Afterwards one agent floods the server while another reads.
Exits with 1 on any error, lost edit, unlogged call, growth or stall. Linux only.
"""

import argparse
import asyncio
import collections
import contextlib
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import httpx2
import uvloop

from tests.benchmarks import machine
from tests.benchmarks.http_load import LoadClient
from tests.http_support import WIRES, HttpServer, audited
from tests.server.review.conftest import review_server
from tests.support import text_of
from tools.base.grant_store import Grant, GrantStore

LEDGERS = 10
TEXT = "a line to read\n" * 270
MIX = {"read": 70, "edit": 20, "command": 5, "writing command": 2, "connection": 2, "drop": 1}
FLOOD_CLIENTS = 250
STALL_SECONDS = 2
# What counts as flat, from the second quarter of the run to the last: no more than this much higher.
SLACK = {"server MB": 5, "descriptors": 40, "processes": 15}
# Clients that vanish leave their sessions, which by default would pile up for longer than the run lasts.
SERVER = """
from server.transports.http import sessions
limits = sessions.SessionLimits(idle_seconds=60)
sessions.SessionLimits = lambda: limits
from server.cli import main
main()
"""


async def greet(reader, writer):
    writer.write(b"hi")
    writer.close()


class Soak:
    def __init__(self, server, page, options):
        self.server, self.folder, self.page, self.options = server, server.folder, page, options
        self.grants = GrantStore(self.folder)
        self.port = self.page_views = 0
        self.keys = {f"agent{number}": server.key(f"agent{number}") for number in range(options.agents)}
        self.answered, self.dropped = collections.Counter(), collections.Counter()
        self.edits = [0] * options.clients
        self.samples, self.faults = [], []

    def ledger(self, index):
        """Each client counts its edits on a line of its own, in a file that other agents edit too."""
        return "".join(f"<{n}:{count}>\n" for n, count in enumerate(self.edits) if n % LEDGERS == index)

    async def run(self):
        for index in range(LEDGERS):
            (self.folder / f"ledger{index}.txt").write_text(self.ledger(index))
        async with await asyncio.start_server(greet, "127.0.0.1", 0) as service:
            self.port = service.sockets[0].getsockname()[1]
            self.grants.grant(Grant("host", f"localhost:{self.port}"))
            await self.warm_up()
            self.deadline = time.monotonic() + self.options.seconds
            await asyncio.gather(self.sample(), self.user(), *map(self.client, range(self.options.clients)))

    async def warm_up(self):
        """A sandbox that starts late on a slow machine would look like growth."""
        for agent, key in self.keys.items():
            async with LoadClient(self.server.port, "new", key) as client:
                for kind in ("read", "edit", "writing command", "connection"):
                    await self.step(client, agent, 0, kind)

    async def user(self):
        address, _, secret = self.page.partition("#")
        passing = Grant("host", "unused.test")
        async with httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {secret}"}, timeout=60, trust_env=False
        ) as web:
            while time.monotonic() < self.deadline:
                is_granted = not self.grants.revoke(passing)
                if is_granted:
                    self.grants.grant(passing)
                shown = (await web.post(f"{address}api/overview", json={"visible": True})).json()
                if any(passing.value in grant["name"] for grant in shown["grants"]) != is_granted:
                    self.faults.append(f"the page shows {shown['grants']}")
                self.page_views += 1
                await asyncio.sleep(1)

    async def client(self, number):
        agent, chance = f"agent{number * self.options.agents // self.options.clients}", random.Random(number)
        while time.monotonic() < self.deadline:
            try:
                async with LoadClient(self.server.port, WIRES[number % 3], self.keys[agent]) as client:
                    while time.monotonic() < self.deadline:
                        await asyncio.sleep(chance.uniform(0, 2 * self.options.pause))
                        [kind] = chance.choices(list(MIX), list(MIX.values()))
                        if kind == "drop" or not self.dropped:
                            await self.drop(client, agent, chance)
                            break
                        await asyncio.wait_for(self.step(client, agent, number, kind), 60)
            except Exception as error:
                self.faults.append(f"client {number}: {error!r}")
                return

    async def step(self, client, agent, number, kind):
        if kind == "read":
            tool, arguments, expected = "read_file", {"path": "a.txt"}, TEXT
        elif kind == "command":
            tool, arguments, expected = "run_command", {"command": f"echo {number}"}, f"exit 0\n{number}\n"
        elif kind == "writing command":
            tool, arguments, expected = "run_command", {"command": f"echo $RANDOM > own{number}.txt"}, "exit 0"
        elif kind == "connection":
            tool, arguments, expected = "run_command", {"command": f"cat </dev/tcp/127.0.0.1/{self.port}"}, "exit 0\nhi"
        else:
            old, new = (f"<{number}:{self.edits[number] + more}>" for more in (0, 1))
            path = f"ledger{number % LEDGERS}.txt"
            tool, arguments, expected = "edit_file", {"path": path, "old": old, "new": new}, f"Edited {path}"
        result = await client.call(tool, **arguments)
        self.answered[agent, tool, arguments.get("path") or arguments["command"]] += 1
        assert text_of(result).startswith(expected), result
        self.edits[number] += kind == "edit"

    async def drop(self, client, agent, chance):
        """Each of these leaves a mark when it starts, to be checked against the log."""
        if chance.random() < 0.5:
            self.dropped["run_command"] += 1
            client.start_call("run_command", command="echo >> dropped-commands.txt; sleep 1")
            await asyncio.sleep(0.3)
        else:
            self.dropped["write_file"] += 1
            client.start_call("write_file", path="dropped-writes.txt", content="\n", append=True)

    async def sample(self):
        pid = self.server.process.pid
        while time.monotonic() < self.deadline:
            await asyncio.sleep(self.options.seconds / 80)
            # A command may end between being listed and being measured.
            with contextlib.suppress(OSError, TypeError):
                memory = await asyncio.to_thread(machine.memory_of, pid)
                self.samples.append((memory.resident, len(os.listdir(f"/proc/{pid}/fd")), memory.processes))

    def check_files_and_log(self):
        for index in range(LEDGERS):
            if (self.folder / f"ledger{index}.txt").read_text() != self.ledger(index):
                self.faults.append(f"ledger{index}.txt lost an edit")
        entries = [entry for entry in audited(self.folder) if entry["agent"] in self.keys]
        logged, marks = collections.Counter(), collections.Counter()
        for entry in entries:
            target = entry.get("path") or entry["command"]
            if "dropped-" in target:
                marks[entry["tool"]] += 1
            else:
                logged[entry["agent"], entry["tool"], target] += 1
        if logged != self.answered:
            self.faults.append(f"the log lacks {self.answered - logged} and adds {logged - self.answered}")
        self.faults += [f"logged: {entry}" for entry in entries if entry["outcome"] in ("failed", "refused")]
        for tool, file in (("run_command", "dropped-commands.txt"), ("write_file", "dropped-writes.txt")):
            began = len((self.folder / file).read_text()) if (self.folder / file).exists() else 0
            if not began <= marks[tool] <= self.dropped[tool]:
                self.faults.append(f"{began} of {self.dropped[tool]} dropped {tool} calls began; {marks[tool]} logged")
        print(
            f"{self.answered.total():,} calls answered, {sum(self.edits):,} of them edits; "
            f"{self.dropped.total():,} dropped; {len(entries):,} in the log; {self.page_views:,} page views"
        )

    def check_growth(self):
        quarter = len(self.samples) // 4
        for (name, slack), series in zip(SLACK.items(), zip(*self.samples, strict=True), strict=True):
            levels = [statistics.median(series[part * quarter : (part + 1) * quarter]) for part in range(4)]
            print(f"{name}, by quarter: {', '.join(f'{level:.0f}' for level in levels)}")
            if levels[3] > levels[1] + slack:
                self.faults.append(f"{name} grew")


async def flood(port, key, tool, seconds):
    deadline = time.monotonic() + seconds

    async def hammer(number):
        arguments = {
            "read_file": {"path": "a.txt"},
            "write_file": {"path": f"flood/{number}.txt", "content": "x", "append": True},
            "run_command": {"command": "true"},
        }[tool]
        async with LoadClient(port, "new", key) as client:
            while time.monotonic() < deadline:
                await client.call(tool, **arguments)

    await asyncio.gather(*map(hammer, range(FLOOD_CLIENTS)))


def run_flood(*arguments):
    uvloop.run(flood(*arguments))


async def read_beside(flooding, port, key):
    waits = []
    async with LoadClient(port, "new", key) as client:
        while not flooding.done():
            started = time.monotonic()
            assert text_of(await client.call("read_file", path="a.txt")) == TEXT
            waits.append(time.monotonic() - started)
            await asyncio.sleep(0.01)
    flooding.result()
    return waits


def check_floods(server, seconds):
    faults, flooder, reader = [], server.key("flooder"), server.key("reader")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as elsewhere:
        elsewhere.submit(run_flood, server.port, flooder, "read_file", 0).result()
        for tool in ("read_file", "write_file", "run_command"):
            flooding = elsewhere.submit(run_flood, server.port, flooder, tool, seconds)
            waits = uvloop.run(read_beside(flooding, server.port, reader))
            median, worst = statistics.median(waits), max(waits)
            print(f"reads beside a flood of {tool}: median {median * 1e3:.0f} ms, worst {worst * 1e3:.0f} ms")
            if worst > STALL_SECONDS:
                faults.append(f"a flood of {tool} stalled another agent's read")
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--agents", type=int, default=20)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--pause", type=float, default=0.5, help="a client's mean pause between calls, in seconds")
    parser.add_argument("--flood-seconds", type=float, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = f"{scratch}/state"
        folder = Path(scratch, "ws")
        folder.mkdir()
        (folder / "a.txt").write_text(TEXT)
        command = [sys.executable, "-I", "-c", SERVER]
        with HttpServer(folder, command=command) as server, review_server(folder, "--no-open") as page:
            soak = Soak(server, page, options)
            uvloop.run(soak.run())
            soak.check_growth()
            soak.faults += check_floods(server, options.flood_seconds)
        soak.check_files_and_log()
    print("\n".join(soak.faults[:20]) or "No faults.")
    sys.exit(bool(soak.faults))


if __name__ == "__main__":
    main()
