"""Lets the runner start commands under a new Landlock ruleset while older ones keep running.

A ruleset can only be narrowed, but it binds a thread and not a process. So the runner's main thread never takes the
layer that lists files. One thread for each plan does, and starts that plan's commands.
"""

import functools
import queue
import select
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from tools.shell.runner import wire
from tools.shell.runner.confinement import landlock

if sys.platform == "win32":
    raise ImportError("not for Windows")

T = TypeVar("T")


class RulesetThreads:
    def __init__(self, plan: wire.Plan, plans: socket.socket) -> None:
        """The keeper sends later plans to `plans`."""
        self._plans = plans
        self._news = select.poll()
        self._news.register(plans, select.POLLIN)
        self._results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._tasks = self._start_thread(plan)

    def run(self, task: Callable[[], T]) -> T:
        while self._news.poll(0):
            self._tasks = self._start_thread(wire.receive(self._plans)[0])
        return self._run_in(self._tasks, task)

    def _start_thread(self, plan: wire.Plan) -> "queue.SimpleQueue[Callable[[], Any]]":
        # It never ends, as a child may have asked for a signal when the thread that started it does.
        tasks: queue.SimpleQueue[Callable[[], Any]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, args=(tasks,), daemon=True).start()
        self._run_in(tasks, functools.partial(landlock.confine_files, plan))
        return tasks

    def _run_in(self, tasks: "queue.SimpleQueue[Callable[[], Any]]", task: Callable[[], T]) -> T:
        tasks.put(task)
        result: T
        result, error = self._results.get()
        if error:
            raise error
        return result

    def _serve(self, tasks: "queue.SimpleQueue[Callable[[], Any]]") -> None:
        while True:
            task = tasks.get()
            try:
                self._results.put((task(), None))
            except BaseException as error:
                self._results.put((None, error))
