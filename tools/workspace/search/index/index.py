"""One agent's index: looking things up in it, and having it built in the background."""

import contextlib
import json
import logging
import os
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence

from tools.base import blocking
from tools.base.errors import ToolError
from tools.base.limits import KIB
from tools.base.locks import BusyError
from tools.workspace.paths.disks import Disks
from tools.workspace.search.index.lookup import Lookup, current_records
from tools.workspace.search.index.places import (
    Order,
    database_for,
    digest_of_denied,
    has_changed_since_sealed,
    in_use,
    remove_unused,
)
from tools.workspace.search.index.store import FORMAT, Store, query_for
from tools.workspace.search.needle import Needles
from tools.workspace.walking.walk import TreeWalk, Visit
from tools.workspace.workspace import START_SECONDS, Workspace

logger = logging.getLogger(__name__)

# Fewer files are read in the time that a call takes anyway.
MIN_FILES = 1000
# A builder is started once it would save each search the reading of so many small files.
_MIN_BACKLOG = 100
# Reading so much takes about as long as opening one more file.
_BYTES_PER_FILE = 64 * KIB
# After each look the thread rests for this long, or for so many times as long as the look and its build took.
REST_SECONDS: float = 30
_REST_FACTOR = 4
_CLOSING_SECONDS = 1
_BUILDER = (sys.executable, "-I", "-m", "tools.workspace.search.index.builder")
# What Python needs to start, to spell file names as the server does, and to find the home folder.
_PASSED_ON = ("LD_LIBRARY_PATH", "LANG", "LC_", "HOME", "XDG_STATE_HOME")


class Index:
    def __init__(
        self, workspace: Workspace, deny_paths: Sequence[str], worker_command: Sequence[str], cap: float, version: str
    ) -> None:
        """With a `cap` of 0 bytes there is no index. Another `version` of the program may read files otherwise."""
        self._workspace = workspace
        self._deny_paths, self._worker_command, self._is_allowed = [*deny_paths], [*worker_command], cap > 0
        self._roots = list(map(str, workspace.roots))
        self._database = database_for(workspace.state, self._roots, [FORMAT, version, deny_paths])
        self._is_damaged = False
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._builder: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Keep it up to date from now on. Without this, an index that a server has built is still used."""
        if sys.platform == "linux" and not self._thread:
            self._workspace.remember_folders()
            self._thread = threading.Thread(target=self._keep_up, name="index", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()
        with self._lock:
            if self._builder:
                self._builder.kill()
        if self._thread:
            self._thread.join(_CLOSING_SECONDS)

    def order(self) -> Order:
        """What to tell a builder."""
        state, room = str(self._workspace.state), self._workspace.changes.history.quota.index_room()
        return Order(str(self._database), state, self._roots, self._deny_paths, self._worker_command, room)

    @contextlib.contextmanager
    def lookup(self, walk: TreeWalk, needles: Needles | None, *, reads_guessed: bool) -> Iterator[Lookup | None]:
        """None where the index is of no help. The walk must not have begun."""
        query = query_for(needles.runs) if needles and walk.location.is_folder and walk.is_local else None
        with contextlib.ExitStack() as stack:
            stack.callback(self._wanted.set)
            lookup = None
            if query and (store := stack.enter_context(self._opened())):
                try:
                    lookup = Lookup(walk, store, query, reads_guessed=reads_guessed)
                except sqlite3.Error as error:
                    self._note(error)
            yield lookup
            if lookup and lookup.failure:
                self._note(lookup.failure)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Store | None]:
        store = None
        # The next builder finds the same fault, and starts afresh.
        with contextlib.suppress(sqlite3.Error, OSError):
            if self._is_usable() and os.path.exists(self._database) and not has_changed_since_sealed(self._database):
                store = Store(self._database)
        with contextlib.closing(store) if store else contextlib.nullcontext():
            yield store

    def _is_usable(self) -> bool:
        return self._is_allowed and self._workspace.disks.date_every_write()

    def _note(self, error: sqlite3.Error) -> None:
        """A busy database is an OperationalError."""
        self._is_damaged |= not isinstance(error, sqlite3.OperationalError)

    def _keep_up(self) -> None:
        """Looks once at the start, and again after searches."""
        blocking.cancellation.set(self._closed)
        with contextlib.ExitStack() as held, contextlib.suppress(blocking.Cancelled):
            is_held, patience = False, 1
            self._closed.wait(START_SECONDS)
            while not self._closed.is_set():
                self._wanted.clear()
                started = time.monotonic()
                try:
                    remove_unused(self._database)
                    backlog = self._count_backlog() if self._is_usable() else 0
                    if not is_held and (backlog or self._database.exists()):
                        with contextlib.suppress(BusyError):
                            held.enter_context(in_use(self._database))
                            is_held = True
                    if backlog and self._can_store():
                        if not self._build():
                            return
                        # A build may gain nothing, as when the index is full or a large file is always being written.
                        patience = 2 * patience if self._count_backlog() == backlog else 1
                except (ToolError, OSError, sqlite3.Error) as error:
                    logger.debug("The search index was not updated: %s", error)
                self._closed.wait(patience * max(REST_SECONDS, _REST_FACTOR * (time.monotonic() - started)))
                self._wanted.wait()

    def _can_store(self) -> bool:
        """SQLite's write-ahead log needs a local disk."""
        with contextlib.closing(Disks([str(self._database)])) as disks:
            return disks.are_local()

    def _count_backlog(self) -> int:
        """Go through the roots as a search would, so that the next finds all ready. The backlog, if a build is due."""
        backlog, denied, is_complete = 0, [], True
        with self._opened() as store:
            for root in self._workspace.roots:
                with self._workspace.locate(str(root)) as location:
                    walk = TreeWalk(self._workspace, location, recursive=True, hidden=True)
                    for visit in walk.visits():
                        blocking.give_way()
                        try:
                            backlog += _backlog(walk, visit, store) if store else len(visit.files)
                        except sqlite3.Error:
                            return 1
                        if not store and backlog >= MIN_FILES:
                            return backlog
                    denied += walk.denied
                    is_complete = is_complete and not walk.timed_out
            if not store:
                return 0
            is_behind = backlog >= _MIN_BACKLOG or not store.state.is_settled or self._is_damaged
            may_hold_denied = is_complete and digest_of_denied(denied) != store.state.denied
            return max(backlog, 1) if is_behind or may_hold_denied else 0

    def _build(self) -> bool:
        """False if the builder failed, as it does each time where SQLite has no trigram tokenizer."""
        order, self._is_damaged = self.order()._replace(is_damaged=self._is_damaged), False
        with self._lock:
            blocking.check_cancelled()
            self._builder = builder = subprocess.Popen(
                _BUILDER,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)},
                cwd=sys.prefix,
            )
        with builder:
            assert builder.stdin
            assert builder.stderr
            builder.stdin.write(json.dumps(order).encode() + b"\n")
            said = builder.stderr.read().decode(errors="replace").strip()
        if builder.returncode and not self._closed.is_set():
            logger.warning("Searches go on without a full index, as its builder failed: %s", said.rpartition("\n")[2])
        return not builder.returncode


def _backlog(walk: TreeWalk, visit: Visit, store: Store) -> int:
    """The work that a builder would save each search of this folder, counted in small files."""
    backlog = 0
    for name, file in current_records(walk, visit, store):
        with contextlib.suppress(OSError):
            if file is None and (info := walk.folder(visit.absolute).lstat(name)):
                backlog += 1 + info.st_size // _BYTES_PER_FILE
    return backlog
