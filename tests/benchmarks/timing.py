"""Times contestants in turn, round by round, so that a change in the machine's load falls on all of them."""

import contextlib
import gc
import itertools
import math
import statistics
import time
from dataclasses import dataclass, field
from functools import partial

from tests.benchmarks import machine
from tests.benchmarks.clients import WrongAnswer, require
from tests.benchmarks.rows import FIRST_CALLS, Place
from tests.benchmarks.servers import PEERS, calls_of

# Calls and seconds. Node compiles as it goes, and a read gets about five times faster over its first 2,000 calls.
PEERS_WARM_UP = (2000, 1.5)
OUR_WARM_UP = (200, 0.1)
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

    @property
    def p99(self):
        return sorted(self.seconds)[math.ceil(len(self.seconds) * 0.99) - 1]

    @contextlib.contextmanager
    def unless_wrong(self):
        try:
            yield
        except FAILURES as error:
            self.seconds, self.failure = [], str(error)


def time_calls(row, servers, inputs, workspace, *, rounds, seconds):
    """`servers` maps names to their calls. Each is warmed up, then timed for about `seconds`, at least once a round."""
    batch = _batches(row, inputs, workspace)
    times = {name: Times() for name in servers}
    turns = {}
    for name, server in servers.items():
        with times[name].unless_wrong():
            warm_up = PEERS_WARM_UP if name in PEERS else CLI_WARM_UP if name == "cli" else OUR_WARM_UP
            one_call = _warm_up(partial(batch, server), *warm_up)
            count = min(max(round(seconds / rounds / (one_call + row.pause)), 1), MOST_CALLS_A_ROUND)
            turns[name] = partial(batch, server, count, row.pause)
    _take_turns(turns, times, rounds)
    return times


def time_first_calls(row, launcher, names, inputs, *, rounds):
    """With no warm-up, on a new server each round: all that most sessions ever see."""
    batch = _batches(row, inputs, launcher.workspace)

    def session(name):
        with launcher.connected(name) as client:
            client.tools()
            machine.wait_until_idle([client.process.popen.pid])
            return batch(calls_of(name, client.call), FIRST_CALLS)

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
