"""Counts the calls and tokens that six whole tasks cost with this server and with its peers.

    python -m tests.benchmarks.task_tokens [TASK ...] [--model M] [--show]

The tasks are really done, in a fresh copy of a public repository, in two ways: with the fewest calls, which means the
shell, and with a dedicated tool for each step where the server has one. A server is judged by its cheaper way.

A turn is one request to the model: one for each call, and one to answer. Each resends the tool definitions, the
server's instructions, and every call and result so far. Left out are the provider's overhead, the task's wording, the
model's prose and `structuredContent`. Waiting is free: only the last of a run of polls counts.
Needs git, curl and tmux, besides what `python -m tests.benchmarks` needs.
"""

import argparse
import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
from typing import NamedTuple

from tests.benchmarks import peers, tables
from tests.benchmarks.clients import require
from tests.benchmarks.servers import PEERS, Launcher, calls_of, install_and_go_offline, scratch_folder
from tests.benchmarks.tasks import TASKS
from token_budget import Meter, count_tools
from token_budget.counting.models import DEFAULT_MODEL

REPOSITORY = "toolz==1.2.0"
SHA256 = "9667a038e9d6ecba37995e26cb2f59ec6420b6ad8dd9677de59db9b956b08490"
PYTEST = "pytest==9.2.0"
# Peers answer with absolute paths. They pay for a short one, wherever the copy is.
USUAL_PATH = "/home/me/toolz"
OURS = "Ours"
SETUPS = {
    OURS: ("stdio",),
    "`claude mcp serve`": ("claude",),
    "Desktop Commander": ("desktop-commander",),
    "Official filesystem and mcp-server-commands": ("filesystem", "commands"),
}
WAYS = {"Fewest calls": True, "Dedicated tools": False}


class Exchange(NamedTuple):
    tool: str
    arguments: dict
    result: str

    @property
    def call(self):
        return f"{self.tool} {json.dumps(self.arguments)}"


class Cost(NamedTuple):
    """The number of calls, then tokens over all turns."""

    count: int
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
            # Claude Code's results are JSON.
            require(fact in shown or json.dumps(fact)[1:-1] in shown, f"{fact} is not in: {shown[-350:]}")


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
        env = {"PATH": f"{programs}:{os.environ['PATH']}", "TMUX_TMPDIR": str(scratch)}
        launcher = Launcher(workspace, scratch / "homes", env)
        # A failed task would leave its tmux running.
        stop_tmux = [peers.program("tmux"), "-S", scratch / f"tmux-{os.getuid()}" / "default", "kill-server"]
        running.callback(subprocess.run, stop_tmux, capture_output=True, check=False)
        clients = {name: running.enter_context(launcher.connected(name)) for name in names}
        definitions = sum(count_tools(c.tools(), model, instructions=c.instructions).tokens for c in clients.values())
        task(session := Session(clients, workspace), fewest_calls)
    return session.history, definitions


def cost_of(history, definitions, meter):
    resent = list(zip(history, range(len(history), 0, -1), strict=True))
    return Cost(
        len(history),
        definitions * (len(history) + 1),
        sum(meter.text(exchange.call) * times for exchange, times in resent),
        sum(meter.text(exchange.result) * times for exchange, times in resent),
    )


def summary(costs, tasks):
    best = {
        setup: [min((costs[task, way, setup] for way in WAYS), key=lambda cost: cost.total) for task in tasks]
        for setup in SETUPS
    }
    sums = {setup: Cost(*map(sum, zip(*best[setup], strict=True))) for setup in SETUPS}
    lines = [[task.__doc__, *(_cell(best[setup][at]) for setup in SETUPS)] for at, task in enumerate(tasks)]
    lines.append(["All", *map(_cell, sums.values())])
    lines.append(["Our tokens over theirs", *(f"{sums[OURS].total / cost.total:.2f}" for cost in sums.values())])
    return tables.table(["Tokens (calls)", *SETUPS], lines)


def _cell(cost):
    return f"{cost.total:,} ({cost.count})"


def details(costs):
    lines = []
    for (task, way, setup), cost in costs.items():
        share = "" if setup == OURS else f"{costs[task, way, OURS].total / cost.total:.2f}"
        lines.append([task.__doc__, way, setup, *(f"{figure:,}" for figure in (*cost, cost.total)), share])
    header = ["Task", "Way", "Servers", "Calls", "Definitions", "Arguments", "Results", "Total", "Ours over theirs"]
    return tables.table(header, lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    known = {task.__name__: task for task in TASKS}
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"default: {' '.join(known)}")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--show", action="store_true", help="print every call and result on stderr")
    arguments = parser.parse_args()
    tasks = [known.get(name) or parser.error(f"no task is called {name}") for name in arguments.tasks or known]
    repository, programs = fetch_repository(), peers.python_packages("pytest", PYTEST)
    install_and_go_offline([name for names in SETUPS.values() for name in names if name in PEERS])
    meter, costs = Meter(arguments.model), {}
    for task in tasks:
        for way, fewest_calls in WAYS.items():
            for setup, names in SETUPS.items():
                history, definitions = perform(task, fewest_calls, names, repository, programs, arguments.model)
                costs[task, way, setup] = cost_of(history, definitions, meter)
                for exchange in history if arguments.show else ():
                    heading = f"## {setup}, {meter.text(exchange.result)} tokens from {exchange.call}"
                    print(heading, exchange.result, sep="\n", file=sys.stderr)
    print(f"Input tokens over all turns on {arguments.model}, in {REPOSITORY}.", end="\n\n")
    print(summary(costs, tasks), details(costs), sep="\n\n")


if __name__ == "__main__":
    main()
