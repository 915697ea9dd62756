"""Times contestants in turn, round by round, so that a change in the machine's load falls on all of them."""

import contextlib
import gc
import itertools
import statistics
import time
from dataclasses import dataclass, field
from functools import partial

from tests.benchmarks import machine
from tests.benchmarks.clients import McpClient, WrongAnswer, require
from tests.benchmarks.rows import Place
from tests.benchmarks.servers import PEERS, calls_of

# Calls and seconds. Node compiles as it goes, and a read gets about five times faster over its first 2,000 calls.
PEERS_WARM_UP = (2000, 1.5)
OUR_WARM_UP = (200, 1.5)
CLI_WARM_UP = (1, 0)
MOST_CALLS_A_ROUND = 1000
FAILURES = (WrongAnswer, OSError)


@dataclass
class Times:
    """One contestant on one row. After a wrong answer it has no times."""

    seconds: list = field(default_factory=list)
    failure: str | None = None

    @property
    def median(self):
        return statistics.median(self.seconds)

    @contextlib.contextmanager
    def unless_wrong(self):
        try:
            yield
        except FAILURES as error:
            self.seconds, self.failure = [], str(error)


def settle(clients):
    """Lists the servers' tools, as every client does first, and waits until they have nothing more to do."""
    servers = [client for client in clients if isinstance(client, McpClient)]
    for client in servers:
        client.tools()
    machine.wait_until_idle([client.process.popen.pid for client in servers])


def time_calls(row, launcher, names, inputs, *, rounds, seconds):
    """Each contestant is warmed up, then timed for about `seconds`, and at least once a round."""
    batch = _batches(row, inputs, launcher.workspace)
    times, clients, turns = {name: Times() for name in names}, {}, {}
    with contextlib.ExitStack() as running:
        for name in names:
            with times[name].unless_wrong():
                clients[name] = running.enter_context(launcher.connected(name))
        settle(clients.values())
        for name, client in clients.items():
            with times[name].unless_wrong():
                server = calls_of(name, client.call)
                warm_up = PEERS_WARM_UP if name in PEERS else CLI_WARM_UP if name == "cli" else OUR_WARM_UP
                one_call = _warm_up(partial(batch, server), *warm_up)
                count = min(max(round(seconds / rounds / (one_call + row.pause)), 1), MOST_CALLS_A_ROUND)
                turns[name] = partial(batch, server, count, row.pause)
        _take_turns(turns, times, rounds)
    return times


def time_first_calls(row, launcher, names, inputs, *, rounds):
    """One call on a new server each round."""
    batch = _batches(row, inputs, launcher.workspace)

    def session(name):
        with launcher.connected(name) as client:
            settle([client])
            return batch(calls_of(name, client.call), 1)

    _take_turns({name: partial(session, name) for name in names}, times := {name: Times() for name in names}, rounds)
    return times


def time_start(launcher, names, *, rounds):
    def start(name):
        launch = launcher.prepare(name)
        began = time.perf_counter()
        with contextlib.closing(launch()) as client:
            client.connect()
            tools = client.tools()
            elapsed = time.perf_counter() - began
        require(tools, "no tools")
        return [elapsed]

    turns = {name: partial(start, name) for name in names}
    # The first start writes bytecode and fills the page cache.
    _take_turns(turns, {name: Times() for name in names}, 1)
    _take_turns(turns, times := {name: Times() for name in names}, rounds)
    return times


def _take_turns(turns, times, rounds):
    names = list(turns)
    for number in range(rounds if names else 0):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            if times[name].failure is None:
                with times[name].unless_wrong():
                    times[name].seconds += turns[name]()


def _warm_up(batch, calls, seconds):
    """Makes that many calls, or fewer if the seconds run out. Returns what a call takes by then."""
    # The first may load a library, which says nothing of the rest.
    times = batch(1)
    made, spent = 1, 0
    while made < calls and spent < seconds:
        affordable = max(int((seconds - spent) / statistics.median(times)), 1)
        times = batch(min(made * 3, affordable, calls - made))
        made, spent = made + len(times), spent + sum(times)
    return statistics.median(times)


def _batches(row, inputs, workspace):
    paths = (f"work/{row.name}-{number}.py" for number in itertools.count())

    def batch(server, count, pause=0):
        (workspace / "work").mkdir(exist_ok=True)
        try:
            return _run([row.case(Place(inputs, workspace, next(paths))) for _ in range(count)], server, pause)
        finally:
            for file in (workspace / "work").iterdir():
                file.unlink()

    return batch


def _run(cases, server, pause):
    answers, times = [], []
    gc.disable()
    try:
        for case in cases:
            if pause:
                time.sleep(pause)
            began = time.perf_counter()
            answer = case.call(server)
            times.append(time.perf_counter() - began)
            answers.append(answer)
    finally:
        gc.enable()
    for case, answer in zip(cases, answers, strict=True):
        require(case.is_right(answer), answer)
    return times
