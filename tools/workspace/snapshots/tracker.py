"""The two threads that keep one history's snapshots: one updates at each command's start and end, one copies."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from tools.base.blocking import give_way
from tools.base.errors import ToolError
from tools.base.locks import BusyError, locked
from tools.base.wording import is_within
from tools.workspace.changes.applying import recover
from tools.workspace.changes.history.attribution import Run, add_run, end_interrupted, read_runs
from tools.workspace.changes.history.history import History
from tools.workspace.snapshots import copier
from tools.workspace.snapshots.denials import Denials
from tools.workspace.snapshots.secrets import Secrets
from tools.workspace.snapshots.updater import Updater

logger = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 60
_DYING_ROUNDS, _DYING_SECONDS = 20, 0.1
# A thread that waits on a stalled disk cannot be stopped, and must not keep the server from ending.
_CLOSING_SECONDS = 5


class _Closed(BaseException):
    pass


class Tracker:
    """All the agents of one process share it. `register` and `switch` must run through `submit`."""

    _shared: ClassVar[dict[Path, "Tracker"]] = {}
    _sharing = threading.Lock()

    def __init__(self, state: Path) -> None:
        self._state = state
        self.history = History(state)
        self._users = 0
        self._is_closed = False
        self._denials = Denials(self.history)
        self.secrets = Secrets(self.history)
        self._updater = Updater(self.history, self._denials, self.secrets, self._check)
        # Each agent's roots and deny_paths, to store again if the state folder is deleted.
        self._policies: dict[str, tuple[Sequence[str], Sequence[str]]] = {}
        self._generation = 0
        # The keys of this process's commands, as against its jobs.
        self._commands: set[str] = set()
        self._retry_at = self._asked_at = self._updated_at = 0.0
        self._tasks: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any], float] | None] = queue.SimpleQueue()
        # Done when no file waits for the copier.
        self.copied: Future[None] = Future()
        self.copied.set_result(None)
        self._copying = threading.Lock()
        self._copy_again = False
        # Set between tasks. The copier starts only then, so that it does not slow a command's result down.
        self._idle = threading.Event()
        # Whether the copier has files that a command wrote. Once those change again, that command's diff is lost.
        self._owes_copies = False
        self._threads = [threading.Thread(target=self._work, name="snapshots", daemon=True)]
        self._threads[0].start()

    @classmethod
    def share(cls, state: Path) -> "Tracker":
        with cls._sharing:
            tracker = cls._shared.get(state) or cls._shared.setdefault(state, cls(state))
            tracker._users += 1
            return tracker

    def release(self) -> None:
        with self._sharing:
            self._users -= 1
            if self._users:
                return
            del self._shared[self._state]
        if self._owes_copies:
            wait([self.copied], _CLOSING_SECONDS)
        self._is_closed = True
        self._tasks.put(None)
        self._threads[0].join(_CLOSING_SECONDS)

    def submit(self, task: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._tasks.put((task, future, time.perf_counter()))
        return future

    def register(self, agent: str, roots: Sequence[str], deny_paths: Sequence[str], *, watches: bool) -> None:
        self._policies[agent] = (roots, deny_paths)
        self._generation, self._updated_at = 0, 0.0
        if watches:
            self._updater.folders.add_roots(roots)
        if watches or self.history.exists():
            self._store_policies()

    def _store_policies(self) -> None:
        # Using the database opens it anew if it was deleted.
        with self.history.database.reading():
            generation = self.history.database.generation
        if self._generation != generation:
            for agent, (roots, deny_paths) in self._policies.items():
                self._denials.register(agent, roots, deny_paths)
            self._generation = generation

    def switch(self, ending: str = "", starting: Run | None = None, *, is_destructive: bool = False) -> None:
        """Record all changes so far. Then the run with the key `ending` is over, and `starting` begins."""
        database, updater = self.history.database, self._updater
        self._commands.discard(ending)
        try:
            self._store_policies()
            with self._lock("updating"):
                recover(self.history)
                self._outlast_killed_commands(ending)
                # Of many commands sent at once, all but the first are served by an update that began after they asked.
                if self._updated_at <= self._asked_at or is_destructive:
                    started, is_command = time.perf_counter(), bool(starting and starting.kind == "command")
                    if is_command:
                        updater.prepare_for_command(ending, is_thorough=is_destructive)
                    else:
                        updater.update(ending)
                    # Not the first walk, which may be long enough for the user to change much meanwhile.
                    self._updated_at = started if is_command or (ending and not updater.rewritten) else 0.0
                self._replace_run(ending, starting)
        except Exception:
            # Otherwise all that the user does from now on would go to that command's entry.
            with contextlib.suppress(ToolError), database.writing() as sql:
                sql.execute("DELETE FROM runs WHERE key = ?", (ending,))
            raise
        if starting and starting.kind == "command":
            self._commands.add(starting.key)
        if time.monotonic() > self._retry_at:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            updater.has_unsaved |= copier.try_again(self.history)
        if updater.has_unsaved:
            updater.has_unsaved = False
            self._owes_copies = bool(ending) or (self._owes_copies and not self.copied.done())
            self._start_copying()

    def _outlast_killed_commands(self, ending: str) -> None:
        """A command takes a moment to die with its server. What it does until then still belongs to its entry."""
        database = self.history.database
        with database.reading() as sql:
            killed = [run for run in read_runs(sql) if not database.is_alive(run.owner) and self._covers(run)]
        if not killed:
            return
        self._updater.update(ending)
        for _ in range(_DYING_ROUNDS):
            time.sleep(_DYING_SECONDS)
            self._updater.update(ending)
            if not self._updater.has_differences:
                break
        with database.writing() as sql:
            for run in killed:
                end_interrupted(sql, run)

    def _replace_run(self, ending: str, starting: Run | None) -> None:
        database = self.history.database
        with database.writing() as sql:
            sql.execute("DELETE FROM runs WHERE key = ?", (ending,))
            if starting:
                add_run(sql, starting._replace(owner=database.owner, began=time.time_ns()))

    def catch_up(self) -> None:
        """Record what running commands have done so far, and end the runs of killed servers."""
        with self.history.database.reading() as sql:
            runs = read_runs(sql)
        self._updater.folders.add_roots(root for run in runs for root in run.roots)
        self._updated_at = 0.0
        self.switch()

    def _covers(self, run: Run) -> bool:
        return all(any(is_within(root, ours) for ours in self._updater.folders.roots) for root in run.roots)

    def _lock(self, name: str) -> contextlib.ExitStack:
        held = contextlib.ExitStack()
        while True:
            self._check()
            with contextlib.suppress(BusyError):
                held.enter_context(locked(self.history.database.folder, name, 0.1))
                return held

    def _check(self) -> None:
        if self._is_closed:
            raise _Closed
        give_way()

    def _work(self) -> None:
        while item := self._tasks.get():
            task, future, self._asked_at = item
            self._idle.clear()
            try:
                future.set_result(task())
            except _Closed:
                future.set_exception(ToolError("The server is closing."))
            except Exception as error:
                future.set_exception(error)
            self._idle.set()
            if self._tasks.empty() and not self._commands and self.copied.done() and self.history.database.exists():
                with contextlib.suppress(ToolError, OSError):
                    added, self._updater.added_bytes = self._updater.added_bytes, 0
                    self.history.quota.enforce_after(added)
        for thread in self._threads[1:]:
            thread.join()
        self._updater.folders.close()
        self._denials.close()
        self.history.close()

    def _start_copying(self) -> None:
        with self._copying:
            self._copy_again = True
            if self.copied.done():
                self.copied = Future()
                self.copied.set_running_or_notify_cancel()
                self._threads[1:] = [threading.Thread(target=self._copy, name="copier", daemon=True)]
                self._threads[1].start()

    def _copy(self) -> None:
        self._idle.wait()
        while True:
            with self._copying:
                if not self._copy_again:
                    self.copied.set_result(None)
                    return
                self._copy_again = False
            try:
                with self._lock("copying"):
                    copier.copy_wanted(self.history, self._updater.folders.roots, self.secrets, self._check)
            except (_Closed, ToolError, OSError):
                # What is left is named if a command changes it, and tried again later.
                pass
            except Exception:
                logger.exception("Copying files for undo failed")


def catch_up(history: History) -> list[str]:
    """Bring the history up to date before it is read. Returns the ids of interrupted changes found complete."""
    kept = recover(history)
    database = history.database
    if database.exists() and database.value("SELECT 1 FROM runs"):
        tracker = Tracker.share(database.state)
        try:
            tracker.submit(tracker.catch_up).result()
        finally:
            tracker.release()
    return kept
