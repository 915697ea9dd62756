"""Times this server beside its peers, over the wire, and prints Markdown tables.

    python -m tests.benchmarks                      everything
    python -m tests.benchmarks read 'later-*' --via stdio --peers filesystem,ripgrep

Needs Linux, Node, git, `unshare` and `ip`. Peers are installed on first use; then everything runs with no network.
Ours has its default settings: sandbox, snapshots and audit log are on. Servers are warmed up, and then take turns.
Exits 1 if an answer is wrong.
"""

import argparse
import fnmatch
import os
import sys
import time
from pathlib import Path

from tests.benchmarks import machine, tables, timing
from tests.benchmarks.clients import require
from tests.benchmarks.inputs import LISTED_FOLDER, STANDARD_LIBRARY, Inputs
from tests.benchmarks.rows import ROWS, SERVERS
from tests.benchmarks.servers import INTERFACES, PEERS, Launcher, calls_of, install_and_go_offline, scratch_folder

MEMORY = "memory"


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
    parser.add_argument(
        "--tree", type=Path, default=STANDARD_LIBRARY, help="a copy is searched; default: this Python's library"
    )
    parser.add_argument("--seconds", type=_positive(float), default=1, help="of calls, for each server and row")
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
    ours = [name for name in arguments.via if row.on_every_interface or name == tables.COMPARED]
    return ours + [name for name in row.peers if name in arguments.peers]


def measure(row, launcher, inputs, arguments):
    """Each row has servers of its own, since one that is only watching the workspace takes processor time too."""
    print(row.name, end=" ", file=sys.stderr, flush=True)
    names, rounds = contestants(row, arguments), arguments.rounds
    if not row.case:
        return timing.time_start(launcher, names, rounds=rounds)
    if row.is_first:
        return timing.time_first_calls(row, launcher, names, inputs, rounds=rounds)
    compared = [name for name in names if name in PEERS or name == tables.COMPARED]
    times = {}
    for group in (compared, *([name] for name in names if name not in compared)):
        times |= timing.time_calls(row, launcher, group, inputs, rounds=rounds, seconds=arguments.seconds)
    return times


def measure_memory(name, launcher, inputs):
    """With one server at a time, since processes that run the same program split its pages."""
    with launcher.connected(name) as client:
        pid = client.process.popen.pid
        timing.settle([client])
        yield (name, "the tool list"), machine.memory_of(pid)
        if name not in PEERS:
            server = calls_of(name, client.call)
            file = inputs.listed[0]
            require("ABCMeta" in (answer := server.read("abc.py")), answer)
            require("abc.py" in (answer := server.grep("^class ABC\\(")), answer)
            require(file in (answer := server.run(f"ls {LISTED_FOLDER}/{file}")), answer)
            machine.wait_until_idle([pid])
            yield (name, "a read, a search and a command"), machine.memory_of(pid)


def main():
    arguments = parse_arguments()
    weighed = [name for name in arguments.via if name == tables.COMPARED]
    weighed = weighed + [name for name in SERVERS if name in arguments.peers] if arguments.memory else []
    entered = {*weighed, *(name for row in arguments.rows for name in contestants(row, arguments))}
    used_peers = [name for name in PEERS if name in entered]
    install_and_go_offline(used_peers)

    began, load = time.monotonic(), os.getloadavg()[0]
    inputs, memories = Inputs(arguments.seed, arguments.tree), {}
    with scratch_folder() as scratch:
        project, results = Launcher(inputs.project(scratch), scratch / "homes"), []
        for row in arguments.rows:
            homes = project.homes / "other settings" if row.settings else project.homes
            launcher = Launcher(inputs.tree.workspace, homes, settings=row.settings) if row.in_tree else project
            results.append((row, measure(row, launcher, inputs, arguments)))
        outcomes = {(row.name, name): outcome for row, times in results for name, outcome in times.items()}
        for name in weighed:
            with outcomes.setdefault((MEMORY, name), timing.Times()).unless_wrong():
                memories.update(measure_memory(name, project, inputs))
        hardware = machine.describe(scratch)
    print(file=sys.stderr)

    pins = ", ".join(PEERS[name].pin for name in used_peers if PEERS[name].pin) or "none"
    failures = [
        f"- **Failed:** {row}, {tables.title_of(name)}: {outcome.failure}"
        for (row, name), outcome in outcomes.items()
        if outcome.failure is not None
    ]
    sections = [
        f"{hardware}. Peers: {pins}. Seed {arguments.seed}, {arguments.rounds} rounds, "
        f"{time.monotonic() - began:.0f} s in all; the load was {load:.1f} at the start.",
        f"The searched tree: {inputs.tree.describe()}." if any(row.in_tree for row in arguments.rows) else "",
        tables.LEGEND if results else "",
        tables.against_peers(results),
        tables.by_interface(results, arguments.via),
        tables.idle_memory(memories),
        "\n".join(failures),
    ]
    print("\n\n".join(filter(None, sections)))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
