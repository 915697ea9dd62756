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
from tools.base.limits import MIB
from tools.workspace.paths.disks import Disks
from tools.workspace.search.index.coverage import Coverage
from tools.workspace.search.index.lookup import Lookup
from tools.workspace.search.index.places import Order, digest_of_denied, in_use, index_folder, remove_unused
from tools.workspace.search.index.store import DATABASE, FORMAT, Store, query_for
from tools.workspace.search.needle import Needles
from tools.workspace.walking.walk import TreeWalk
from tools.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

# Fewer files are read in the time that a call takes anyway.
MIN_FILES = 1000
# A builder is started once it would save each search the reading of so many small files.
_MIN_BACKLOG = 100
_MAX_BYTES = 512 * MIB
_SHARE_OF_CAP = 1 / 8
# After each look the thread rests for this long, or for so many times as long as the look and its build took.
REST_SECONDS: float = 30
_REST_FACTOR = 4
_BUILDER = (sys.executable, "-I", "-m", "tools.workspace.search.index.builder")
# What Python needs to start, to spell file names as the server does, and to find the home folder.
_PASSED_ON = ("LD_LIBRARY_PATH", "LANG", "LC_", "HOME", "XDG_STATE_HOME")


class Index:
    def __init__(
        self, workspace: Workspace, deny_paths: Sequence[str], worker_command: Sequence[str], cap: float, version: str
    ) -> None:
        """`cap` is that of the state folder, in bytes. Another `version` of the program may read files otherwise."""
        self._workspace = workspace
        roots, most = list(map(str, workspace.roots)), min(cap * _SHARE_OF_CAP, _MAX_BYTES)
        self._folder = index_folder(workspace.state, roots, [FORMAT, version, deny_paths])
        self.order = Order(str(self._folder), str(workspace.state), roots, [*deny_paths], [*worker_command], most)
        self._coverage = Coverage()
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
        self._coverage.close()

    @contextlib.contextmanager
    def lookup(self, walk: TreeWalk, needles: Needles | None, *, reads_guessed: bool) -> Iterator[Lookup | None]:
        """None where the index is of no help. The walk must not have begun."""
        query = query_for(needles.runs) if needles and walk.location.is_folder and walk.is_local else None
        with contextlib.ExitStack() as stack:
            stack.callback(self._wanted.set)
            lookup = None
            if query and (store := stack.enter_context(self._opened())):
                try:
                    lookup = Lookup(walk, store, self._coverage, query, reads_guessed=reads_guessed)
                except sqlite3.Error as error:
                    self._note(error)
            yield lookup
            if lookup and lookup.failure:
                self._note(lookup.failure)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Store | None]:
        store = None
        try:
            if self._is_usable() and os.path.exists(self._folder / DATABASE):
                store = Store(self._folder)
                self._coverage.catch_up(store)
        except (sqlite3.Error, OSError):
            # The next builder finds the same fault, and starts afresh.
            if store:
                store.close()
            store = None
        with contextlib.closing(store) if store else contextlib.nullcontext():
            yield store

    def _is_usable(self) -> bool:
        return self.order.most_bytes > 0 and self._workspace.disks.date_every_write()

    def _note(self, error: sqlite3.Error) -> None:
        """A busy database is an OperationalError."""
        self._is_damaged |= not isinstance(error, sqlite3.OperationalError)

    def _keep_up(self) -> None:
        """Looks once at the start, and again after searches."""
        blocking.cancellation.set(self._closed)
        with contextlib.ExitStack() as held, contextlib.suppress(blocking.Cancelled):
            is_held = False
            while not self._closed.is_set():
                self._wanted.clear()
                started = time.monotonic()
                try:
                    remove_unused(self._folder)
                    needs_build = self._is_usable() and self._survey()
                    if not is_held and (needs_build or self._folder.exists()):
                        held.enter_context(in_use(self._folder))
                        is_held = True
                    if needs_build and self._can_store():
                        self._build()
                        self._survey()
                except (ToolError, OSError, sqlite3.Error) as error:
                    logger.debug("The search index was not updated: %s", error)
                self._closed.wait(max(REST_SECONDS, _REST_FACTOR * (time.monotonic() - started)))
                self._wanted.wait()

    def _can_store(self) -> bool:
        """SQLite's write-ahead log needs a local disk."""
        with contextlib.closing(Disks([str(self._folder)])) as disks:
            return disks.are_local()

    def _survey(self) -> bool:
        """Go through the roots as a search would, so that the next one finds all ready. True if a build is due."""
        backlog, denied = 0, []
        with self._opened() as store:
            for root in self._workspace.roots:
                with self._workspace.locate(str(root)) as location:
                    walk = TreeWalk(self._workspace, location, recursive=True, hidden=True)
                    for visit in walk.visits():
                        try:
                            backlog += self._coverage.of(walk, visit, store).backlog if store else len(visit.files)
                        except sqlite3.Error:
                            return True
                        if not store and backlog >= MIN_FILES:
                            return True
                    denied += walk.denied
            if not store:
                return False
            is_behind = backlog >= _MIN_BACKLOG or not store.state.is_settled
            return is_behind or self._is_damaged or digest_of_denied(denied) != store.state.denied

    def _build(self) -> None:
        order, self._is_damaged = self.order._replace(is_damaged=self._is_damaged), False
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
