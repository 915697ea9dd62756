"""Times this server beside its peers, over the wire, and prints Markdown tables.

    python -m tests.benchmarks                      everything
    python -m tests.benchmarks read 'edit*' --via stdio --peers filesystem

Needs Linux, Node (22 or newer for the PDF peer), `unshare` and `ip`. Peers are installed on first use; then everything
runs with no network. Ours has its default settings: sandbox, history and audit log are on. Servers are warmed up, the
peers for longer, and then take turns. Exits 1 if an answer is wrong, but not for a missed target.
"""

import argparse
import contextlib
import fnmatch
import os
import sys
import time
from pathlib import Path

from tests.benchmarks import machine, tables, timing
from tests.benchmarks.clients import require
from tests.benchmarks.inputs import Inputs, search_settings
from tests.benchmarks.rows import ROWS
from tests.benchmarks.servers import INTERFACES, PEERS, Launcher, calls_of, install_and_go_offline, scratch_folder

MEMORY = "memory"
MEMORY_PEERS = ("filesystem", "desktop-commander", "python-sdk")
OTHERS = {
    "task_tokens": "tokens for whole tasks",
    "analyzer": "the analyzer beside its peers",
    "token_accuracy": "the analyzer against recorded API counts",
    "http_throughput": "HTTP with many clients",
    "soak": "many agents for a long time",
}


def parse_arguments():
    titles = {row.name: row.title for row in ROWS} | {MEMORY: "Memory of the idle server"}
    parser = argparse.ArgumentParser(
        prog="python -m tests.benchmarks",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:14}{title}" for name, title in titles.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names or globs; default: all")
    for flag, known in (("--via", INTERFACES), ("--peers", PEERS)):
        parser.add_argument(flag, type=_some_of(known), default=list(known), help=f"default: {','.join(known)}")
    parser.add_argument("--seconds", type=_positive(float), default=0.5, help="of calls, for each server and row")
    parser.add_argument("--rounds", type=_positive(int), default=5, help="turns that those seconds are split into")
    parser.add_argument("--seed", type=int, default=1, help="of the inputs")
    arguments = parser.parse_args()
    chosen = set()
    for pattern in arguments.rows or ["*"]:
        chosen.update(fnmatch.filter(titles, pattern) or parser.error(f"no row is called {pattern}; see --help"))
    arguments.rows, arguments.memory = [row for row in ROWS if row.name in chosen], MEMORY in chosen
    return arguments


def _some_of(known):
    def parse(text):
        names = set(text.split(",")) - {""}
        if unknown := names - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(known)}")
        return [name for name in known if name in names]

    return parse


def _positive(kind):
    def positive(text):
        if not kind(text) > 0:
            raise ValueError(text)
        return kind(text)

    return positive


def contestants(row, arguments):
    ours = [name for name in arguments.via if name not in row.without]
    if row.least_node > int(machine.node_version().partition(".")[0]):
        return ours
    return ours + [name for name in row.peers if name in arguments.peers]


def measure_calls(rows, launcher, inputs, arguments):
    """Times rows that share a workspace, on servers that stay up for all of them."""
    with contextlib.ExitStack() as running:
        clients, unstarted = {}, {}
        for name in dict.fromkeys(name for row in rows for name in contestants(row, arguments)):
            with (failed := timing.Times()).unless_wrong():
                clients[name] = running.enter_context(launcher.connected(name))
            if name not in clients:
                unstarted[name] = failed
        machine.wait_until_idle([client.process.popen.pid for name, client in clients.items() if name != "cli"])
        for row in rows:
            print(row.name, end=" ", file=sys.stderr, flush=True)
            names = contestants(row, arguments)
            servers = {name: calls_of(name, clients[name].call) for name in names if name in clients}
            # Pauses are not calls, so a paced row needs longer for as many samples.
            seconds = arguments.seconds * (3 if row.pause else 1)
            times = timing.time_calls(
                row, servers, inputs, launcher.workspace, rounds=arguments.rounds, seconds=seconds
            )
            yield row.name, times | {name: unstarted[name] for name in names if name in unstarted}


def measure_new_servers(rows, launcher, inputs, arguments):
    for row in rows:
        print(row.name, end=" ", file=sys.stderr, flush=True)
        names = contestants(row, arguments)
        if row.case:
            yield row.name, timing.time_first_calls(row, launcher, names, inputs, rounds=arguments.rounds)
        else:
            yield row.name, timing.time_start(launcher, names, rounds=arguments.rounds)


def measure_rows(small, inputs, arguments):
    times = {}
    for setting in dict.fromkeys(row.setting for row in arguments.rows):
        with contextlib.ExitStack() as stack:
            workspace = inputs.large_workspace() if setting == "large" else small.workspace
            flags = ("--config", stack.enter_context(search_settings(small.homes.parent))) if setting == "web" else ()
            rows = [row for row in arguments.rows if row.setting == setting]
            measure = measure_new_servers if setting == "new" else measure_calls
            times.update(measure(rows, Launcher(workspace, small.homes / setting, flags), inputs, arguments))
    return [(row, times[row.name]) for row in arguments.rows]


def measure_memory(name, launcher, inputs):
    """With one server at a time, since processes that run the same program split its pages."""
    with launcher.connected(name) as client:
        pid = client.process.popen.pid
        client.tools()
        machine.wait_until_idle([pid])
        yield (name, "the tool list"), machine.memory_of(pid)
        if name not in PEERS:
            server = calls_of(name, client.call)
            file = inputs.small.files[0]
            require(file.tag.upper() in (answer := server.read(f"{inputs.small.path}/{file.path}")), answer)
            require(file.path in (answer := server.glob(".", file.path)), answer)
            require("hi" in (answer := server.run("echo hi")).splitlines(), answer)
            machine.wait_until_idle([pid])
            yield (name, "a read, a search and a command"), machine.memory_of(pid)


def main():
    arguments = parse_arguments()
    weighed = [name for name in arguments.via if name in ("stdio", "http")]
    weighed = weighed + [name for name in MEMORY_PEERS if name in arguments.peers] if arguments.memory else []
    entered = {*weighed, *(name for row in arguments.rows for name in contestants(row, arguments))}
    used_peers = [name for name in PEERS if name in entered]
    install_and_go_offline(used_peers)

    began, load = time.monotonic(), os.getloadavg()[0]
    inputs, memories = Inputs(arguments.seed), {}
    with scratch_folder() as scratch:
        small = Launcher(inputs.small_workspace(scratch), scratch / "homes")
        results = measure_rows(small, inputs, arguments)
        outcomes = {(row.name, name): outcome for row, times in results for name, outcome in times.items()}
        for name in weighed:
            with outcomes.setdefault((MEMORY, name), timing.Times()).unless_wrong():
                memories.update(measure_memory(name, small, inputs))
        hardware = machine.describe(scratch)
    print(file=sys.stderr)

    pins = ", ".join(PEERS[name].pin for name in used_peers if PEERS[name].pin) or "none"
    failures = [
        f"- **Failed:** {row}, {tables.title_of(name)}: {outcome.failure}"
        for (row, name), outcome in outcomes.items()
        if outcome.failure is not None
    ]
    others = [
        f"- `python -m tests.benchmarks.{name}`: {subject}"
        for name, subject in OTHERS.items()
        if Path(__file__).with_name(f"{name}.py").exists()
    ]
    sections = [
        f"{hardware}. Peers: {pins}. Seed {arguments.seed}, {arguments.rounds} rounds, "
        f"{time.monotonic() - began:.0f} s in all; the load was {load:.1f} at the start.",
        tables.LEGEND if results else "",
        tables.against_peers(results, arguments.via),
        tables.by_interface(results, arguments.via),
        tables.idle_memory(memories),
        "\n".join(failures),
    ]
    print("\n\n".join(filter(None, sections)))
    if len(arguments.rows) == len(ROWS):
        print("\nThe other benchmarks:", *others, sep="\n", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
