"""Times contestants in turn, round by round, so that a change in the machine's load falls on all of them."""

import contextlib
import gc
import itertools
import math
import shutil
import statistics
import time
from dataclasses import dataclass, field
from functools import partial

from tests.benchmarks.clients import WrongAnswer, require
from tests.benchmarks.rows import Place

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
    """`servers` maps names to their calls. Each is timed for about `seconds`, and at least once a round."""
    paths = (f"work/{row.name}-{number}.py" for number in itertools.count())
    (workspace / "work").mkdir(exist_ok=True)

    def batch(server, count):
        cases = [row.case(Place(inputs, workspace, next(paths))) for _ in range(count)]
        try:
            return _run(cases, server, row.pause)
        finally:
            for file in (workspace / "work").iterdir():
                file.unlink()

    times = {name: Times() for name in servers}
    turns = {}
    for name, server in servers.items():
        with times[name].unless_wrong():
            one_call = _warm_up(partial(batch, server), seconds / 2, row.pause)
            count = min(max(round(seconds / rounds / one_call), 1), MOST_CALLS_A_ROUND)
            turns[name] = partial(batch, server, count)
    _take_turns(turns, times, rounds)
    shutil.rmtree(workspace / "work")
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


def _warm_up(batch, seconds, pause):
    """Lets imports finish and Node compile. Returns what a call takes by then, with its pause."""
    count, spent, batches = 1, 0, 0
    # A slow first call may be the loading of a library, which says nothing of the second.
    while spent < seconds or (batches < 2 and spent < 1):
        times = batch(count)
        spent += sum(times) + pause * count
        one_call = statistics.median(times) + pause
        count, batches = min(count * 4, max(round((seconds - spent) / one_call), 1), MOST_CALLS_A_ROUND), batches + 1
    return one_call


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
