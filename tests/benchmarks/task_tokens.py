"""Counts the tokens that three whole tasks cost with this server and with its peers.

    python -m tests.benchmarks.task_tokens [--model M] [--show]

The tasks are really done, in a fresh copy of a public repository, in two ways: with the fewest calls, which means the
shell, and with a dedicated tool for each step where the server has one. A server is judged by its cheaper way.

A turn is one request to the model: one for each call, and one to answer. Each resends the tool definitions, the
server's instructions, and every call and result so far. Left out are the provider's overhead, the task's wording, the
model's prose and `structuredContent`. Waiting is free: only the last of a run of polls counts.
"""

import argparse
import contextlib
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
from typing import NamedTuple

from tests.benchmarks import peers, tables
from tests.benchmarks.clients import require
from tests.benchmarks.servers import PEERS, Launcher, calls_of, install_and_go_offline, scratch_folder
from token_budget import Meter, count_tools
from token_budget.counting.models import DEFAULT_MODEL

REPOSITORY = "toolz==1.2.0"
SHA256 = "9667a038e9d6ecba37995e26cb2f59ec6420b6ad8dd9677de59db9b956b08490"
PYTEST = "pytest==9.2.0"
# Peers answer with absolute paths. They pay for a short one, wherever the copy is.
USUAL_PATH = "/home/me/toolz"
OURS = "Ours"
# Each setup's servers, and the most that ours may cost as a share of it.
SETUPS = {
    OURS: (("stdio",), None),
    "Desktop Commander": (("desktop-commander",), 1 / 5),
    "Official filesystem and mcp-server-commands": (("filesystem", "commands"), 1 / 2),
}
LARGEST = "ls -S $(find . -name '*.py') | head -1"


class Exchange(NamedTuple):
    tool: str
    arguments: dict
    result: str

    @property
    def call(self):
        return f"{self.tool} {json.dumps(self.arguments)}"


class Cost(NamedTuple):
    turns: int
    definitions: int
    calls: int
    results: int

    @property
    def total(self):
        return self.definitions + self.calls + self.results


class Session:
    """One setup at work. `files` and `shell` are the same server unless it takes two."""

    def __init__(self, clients, workspace):
        self.workspace = workspace
        self.history = []
        self.is_ours = not set(clients) & set(PEERS)
        servers = [calls_of(name, self._recording(client)) for name, client in clients.items()]
        self.files, self.shell = servers[0], servers[-1]

    def _recording(self, client):
        def call(tool, /, **arguments):
            result = client.call(tool, **arguments)
            if self.history and self.history[-1][:2] == (tool, arguments):
                self.history.pop()
            self.history.append(Exchange(tool, arguments, result.replace(str(self.workspace), USUAL_PATH)))
            return result

        return call

    def require_shown(self, *facts):
        shown = "\n".join(exchange.result for exchange in self.history)
        for fact in facts:
            require(fact in shown, f"{fact} is not in: {shown}")


def largest_file(session, fewest_calls):
    """Find the largest .py file; show its line count and first five lines"""
    largest = max(session.workspace.rglob("*.py"), key=lambda file: file.stat().st_size)
    path, lines = str(largest.relative_to(session.workspace)), largest.read_text().splitlines()
    if fewest_calls:
        session.shell.run(f"f=$({LARGEST}); wc -l $f; head -5 $f")
    else:
        # Only our search gives sizes.
        if session.is_ours:
            session.files.glob(".", "*.py")
        else:
            session.shell.run(f"wc -l $({LARGEST})")
        session.files.lines(path, 1, 5)
    session.require_shown(largest.name, str(len(lines)), "\n".join(lines[:5]).strip())


def run_tests(session, fewest_calls):
    """Find the pytest files, run them and report"""
    if fewest_calls:
        session.shell.run("find . -name 'test_*.py'; python -m pytest -q")
    else:
        session.files.glob(".", "test_*.py")
        session.shell.run("python -m pytest -q")
    session.require_shown(*(file.name for file in session.workspace.rglob("test_*.py")), " passed", "[100%]")
    require(" failed" not in session.history[-1].result, session.history[-1].result)


def change_function(session, fewest_calls):
    """Find a function, change it and run its test"""
    path, signature = "toolz/itertoolz.py", "def frequencies"
    old, new = "d = collections.defaultdict(int)", "d = collections.Counter()"
    test = "python -m pytest -q -k test_frequencies"
    before = (session.workspace / path).read_text()
    line = before[: before.index(signature)].count("\n") + 1
    if fewest_calls:
        session.shell.run(f"grep -rhA15 --include='*.py' '{signature}' .; grep -rnI '{signature}' .")
        session.shell.run(f"sed -i '{line},+15s/{old}/{new}/' {path} && {test}")
    else:
        # The filesystem server can neither search text nor read from a given line.
        session.shell.grep(".", signature)
        session.shell.lines(path, line, 16)
        session.files.edit(path, old, new)
        session.shell.run(test)
    session.require_shown("itertoolz.py", str(line), old, "1 passed")
    require((session.workspace / path).read_text() == before.replace(old, new) != before, "the edit was not made")


TASKS = (largest_file, run_tests, change_function)
WAYS = {"Fewest calls": True, "Dedicated tools": False}


def fetch_repository():
    def download(folder):
        pip = [peers.python_packages("pytest", PYTEST) / "python", "-m", "pip", "--disable-pip-version-check", "-q"]
        only_source = ["--no-deps", "--no-binary", REPOSITORY.partition("==")[0]]
        subprocess.run([*pip, "download", *only_source, "--dest", folder, REPOSITORY], check=True, stdout=sys.stderr)
        (archive,) = folder.glob("*.tar.gz")
        if hashlib.sha256(archive.read_bytes()).hexdigest() != SHA256:
            sys.exit(f"{archive} is not the pinned release.")
        with tarfile.open(archive) as contents:
            contents.extractall(folder, filter="data")

    return peers.cached("repository", [REPOSITORY], download) / REPOSITORY.replace("==", "-")


def perform(task, fewest_calls, names, repository, programs, model):
    """The history of one task, and the tokens of the definitions that each turn carries."""
    with scratch_folder() as scratch, contextlib.ExitStack() as running:
        workspace = shutil.copytree(repository, scratch / "toolz")
        launcher = Launcher(workspace, scratch / "homes", programs=programs)
        clients = {name: running.enter_context(launcher.connected(name)) for name in names}
        definitions = sum(count_tools(c.tools(), model, instructions=c.instructions).tokens for c in clients.values())
        task(session := Session(clients, workspace), fewest_calls)
    return session.history, definitions


def cost_of(history, definitions, meter):
    resent = list(zip(history, range(len(history), 0, -1), strict=True))
    return Cost(
        len(history) + 1,
        definitions * (len(history) + 1),
        sum(meter.text(exchange.call) * times for exchange, times in resent),
        sum(meter.text(exchange.result) * times for exchange, times in resent),
    )


def summary(costs):
    best = {setup: [min(costs[task, way, setup].total for way in WAYS) for task in TASKS] for setup in SETUPS}
    lines = []
    for setup, (_, target) in SETUPS.items():
        judged = ["", "", ""]
        if target:
            worst = max(ours / theirs for ours, theirs in zip(best[OURS], best[setup], strict=True))
            share = sum(best[OURS]) / sum(best[setup])
            judged = [f"{share:.2f} (worst task {worst:.2f})", f"{target:.2f}", tables.verdict(worst <= target)]
        lines.append([setup, *(f"{tokens:,}" for tokens in (*best[setup], sum(best[setup]))), *judged])
    titles = [task.__doc__ for task in TASKS]
    return tables.table(["Servers", *titles, "All three", "Ours over theirs", "Target", "Result"], lines)


def details(costs):
    lines = []
    for (task, way, setup), cost in costs.items():
        share = "" if setup == OURS else f"{costs[task, way, OURS].total / cost.total:.2f}"
        lines.append([task.__doc__, way, setup, *(f"{figure:,}" for figure in (*cost, cost.total)), share])
    header = ["Task", "Way", "Servers", "Turns", "Definitions", "Calls", "Results", "Total", "Ours over theirs"]
    return tables.table(header, lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--show", action="store_true", help="print every call and result on stderr")
    arguments = parser.parse_args()
    repository, programs = fetch_repository(), peers.python_packages("pytest", PYTEST)
    install_and_go_offline([name for names, _ in SETUPS.values() for name in names if name in PEERS])
    meter, costs = Meter(arguments.model), {}
    for task in TASKS:
        for way, fewest_calls in WAYS.items():
            for setup, (names, _) in SETUPS.items():
                history, definitions = perform(task, fewest_calls, names, repository, programs, arguments.model)
                costs[task, way, setup] = cost_of(history, definitions, meter)
                for exchange in history if arguments.show else ():
                    heading = f"## {setup}, {meter.text(exchange.result)} tokens from {exchange.call}"
                    print(heading, exchange.result, sep="\n", file=sys.stderr)
    print(f"Input tokens over all turns on {arguments.model}, in {REPOSITORY}.", end="\n\n")
    print(summary(costs), details(costs), sep="\n\n")


if __name__ == "__main__":
    main()
