"""Brings the index up to date, in a process of its own, which holds up no call and gives its memory back."""

import contextlib
import itertools
import json
import math
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from tools.base.errors import ToolError
from tools.base.limits import KIB, MIB
from tools.base.locks import locked
from tools.base.protection import Protection
from tools.documents.converter import SECONDS, Converter
from tools.documents.kinds import format_of
from tools.workspace.search.contents import Decoder, Piece
from tools.workspace.search.index.places import Order, break_seal, digest_of_denied, remove, remove_unused, seal
from tools.workspace.search.index.store import PARTS, File, Kind, Store, fingerprint, words_of
from tools.workspace.search.prefilter import SETTLED_SECONDS
from tools.workspace.search.reader import Reader
from tools.workspace.walking.omissions import Omissions, Reason
from tools.workspace.walking.walk import TreeWalk
from tools.workspace.workspace import Workspace

# Of its own processor time, and of waiting for documents. What is left then waits for the next search.
RUN_SECONDS: float = 60
_COMMIT_SECONDS = 2
_NICENESS = 10
_PART_BYTES = 64 * KIB
# These bound the memory for one file. A larger one is read by each search.
_MAX_TEXT_BYTES = 64 * MIB
_MAX_WORDS = 1_000_000
_MAX_INDEX_BYTES = 512 * MIB
# The index is rebuilt when the words of dropped files outweigh those of the others by so much.
_SPARE_GARBAGE = 4 * MIB


class _Words:
    """The distinct words of one file. FTS5 takes these in a fraction of the time of the text itself."""

    def __init__(self) -> None:
        self.parts: list[set[bytes]] = []
        self._bytes = self._in_part = self._turns = 0
        self.is_full = False

    def take(self, path: str, pieces: Iterable[Piece]) -> None:
        for _, text in pieces:
            if not self.parts or self._in_part > _PART_BYTES:
                self._turns, self._in_part = self._turns + 1, 0
                if len(self.parts) < PARTS:
                    self.parts.append(set())
            self.parts[(self._turns - 1) % PARTS].update(words_of(text))
            self._bytes, self._in_part = self._bytes + len(text), self._in_part + len(text)
            self.is_full = self._bytes > _MAX_TEXT_BYTES or sum(map(len, self.parts)) > _MAX_WORDS
            if self.is_full:
                return


class _Run:
    def __init__(self, workspace: Workspace, store: Store, most_bytes: float) -> None:
        self._workspace, self._store, self._most_bytes = workspace, store, most_bytes
        # A newer file could change again and keep its times: within one tick of the clock, or in a write that is
        # still going on.
        self._settled_before = time.time() - SETTLED_SECONDS
        self._ends_at, self._commit_at = time.process_time() + RUN_SECONDS, time.monotonic() + _COMMIT_SECONDS
        self._has_room = store.size < most_bytes
        self._has_changed = not store.state.is_settled

    def update(self) -> None:
        seen: set[str] = set()
        denied: list[str] = []
        for root in self._workspace.roots:
            with contextlib.suppress(ToolError), self._workspace.locate(str(root)) as location:
                walk = TreeWalk(self._workspace, location, recursive=True, hidden=True)
                walk.deadline = math.inf
                self._update_tree(walk, seen)
                denied += walk.denied
        if time.process_time() < self._ends_at:
            for folder in [folder for folder, _ in self._store.folders() if folder not in seen]:
                self._put(folder, {})
        digest = digest_of_denied(denied)
        if self._has_changed or digest != self._store.state.denied:
            self._store.commit(is_settled=True, denied=digest)

    def _update_tree(self, walk: TreeWalk, seen: set[str]) -> None:
        documents: dict[str, list[str]] = {}
        # A large folder comes in several visits.
        for folder, visits in itertools.groupby(walk.visits(), lambda visit: visit.absolute):
            if time.process_time() > self._ends_at:
                return
            seen.add(folder)
            before, files = self._store.files_in(folder), {}
            for name in (name for visit in visits for name in visit.files):
                if file := self._file(walk, folder, name, before.get(name), documents):
                    files[name] = file
            if files != before:
                self._put(folder, files)
        for folder, names in documents.items():
            files = self._store.files_in(folder)
            for name in names:
                if file := self._file(walk, folder, name, None, None):
                    files[name] = file
            self._put(folder, files)

    def _put(self, folder: str, files: dict[str, File]) -> None:
        self._store.put_folder(folder, files)
        self._has_changed = True
        if time.monotonic() > self._commit_at:
            self._store.commit(is_settled=False, denied=self._store.state.denied)
            self._commit_at = time.monotonic() + _COMMIT_SECONDS

    def _file(
        self, walk: TreeWalk, folder: str, name: str, before: File | None, documents: dict[str, list[str]] | None
    ) -> File | None:
        """None for a file that is left for later. With `documents`, a document is only noted there."""
        if not (info := _status(walk, folder, name)):
            return None
        if before and before.fingerprint == fingerprint(info):
            return before
        if info.st_ctime >= self._settled_before or not self._has_room or time.process_time() > self._ends_at:
            return None
        unindexed = File(fingerprint(info), info.st_ino, Kind.UNINDEXED)
        # One of its other names may be denied, or come to be, with no sign on this one.
        if info.st_nlink > 1:
            return unindexed
        if not _flush(walk, folder, name):
            return unindexed
        words, decoder, omissions = _Words(), Decoder(None, None), Omissions()
        reader = Reader(walk, words, decoder, omissions, time.monotonic() + SECONDS)
        outcome = reader.read_file(folder, name, name)
        if outcome == "document":
            # What a database shows depends on the log beside it too.
            if format_of(name, reader.head) == "sqlite":
                return unindexed
            if documents is not None:
                documents.setdefault(folder, []).append(name)
                return None
            started = time.monotonic() - time.process_time()
            reader.read_document(os.path.join(folder, name), name)
            self._ends_at -= time.monotonic() - time.process_time() - started
        if words.is_full or reader.may_differ or outcome not in (None, "document", Reason.BINARY):
            return unindexed
        read, after = reader.info, _status(walk, folder, name)
        if not (read and after and fingerprint(read) == fingerprint(after) == unindexed.fingerprint):
            return None
        if outcome is Reason.BINARY:
            return unindexed._replace(kind=Kind.BINARY)
        kind = Kind.GUESSED if decoder.guessed else Kind.TEXT
        file = unindexed._replace(kind=kind, omissions=omissions.summary() or None)
        if words.parts:
            is_slow_to_read = outcome == "document" or info.st_size > _PART_BYTES
            file = self._store.put_words(file, words.parts, is_slow_to_read=is_slow_to_read)
            self._has_room = self._store.size < self._most_bytes
        return file


def _status(walk: TreeWalk, folder: str, name: str) -> os.stat_result | None:
    try:
        return walk.folder(folder).lstat(name)
    except OSError:
        return None


def _flush(walk: TreeWalk, folder: str, name: str) -> bool:
    """Make the file's next write change its times, even if that goes through a memory mapping that exists already.

    The kernel dates a mapped write only when it makes a clean page dirty, and flushing leaves every page clean.
    """
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and not isinstance(opened := walk.open(folder, name), Reason):
            try:
                os.fdatasync(opened[0])
            finally:
                os.close(opened[0])
            return True
    return False


def _must_start_afresh(workspace: Workspace, store: Store, most_bytes: float) -> bool:
    """Whether it holds the words of a file that is now denied, or too many of files that are gone."""
    if not store.state.last_number:
        return False
    entries = [item for item in workspace.protected.refresh().entries.items() if item[1].kind == "denied"]
    denied, targets = {entry.stamp[0] for _, entry in entries}, tuple(f"{path}/" for path, _ in entries)
    live = 0
    for folder, files in store.folders():
        for name, file in files.items():
            if file.number and (file.inode in denied or f"{folder}/{name}/".startswith(targets)):
                return True
            live += file.weight
    garbage = store.state.weight - live
    return garbage > live + _SPARE_GARBAGE or (store.size >= most_bytes and garbage > live / 4)


def build(order: Order) -> None:
    """Of several servers' builders, one runs at a time, and the others then find little to do."""
    database = Path(order.database)
    roots, protection = tuple(map(Path, order.roots)), Protection(order.deny_paths)
    converter = Converter(order.worker_command, cache_bytes=0)
    workspace = Workspace(roots, protection, Path(order.state), converter=converter)
    with locked(database.parent, f"{database.stem}.building", math.inf), contextlib.closing(workspace):
        remove_unused(database)
        others = sum(file.stat().st_size for file in database.parent.glob("*.db") if file != database)
        most_bytes = min(order.room - others, _MAX_INDEX_BYTES)
        break_seal(database)
        is_whole = None
        with contextlib.suppress(sqlite3.DatabaseError), contextlib.closing(Store(database, writing=True)) as store:
            if not order.is_damaged and not _must_start_afresh(workspace, store, most_bytes):
                _Run(workspace, store, most_bytes).update()
                is_whole = store.checkpoint()
        if is_whole is None:
            remove(database)
            with contextlib.closing(Store(database, writing=True)) as store:
                _Run(workspace, store, most_bytes).update()
                is_whole = store.checkpoint()
        if is_whole:
            seal(database)


def _end_with_server() -> None:
    """However the server ends, its pipe closes. SQLite drops what was not committed."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__" and sys.platform == "linux":
    received = Order(*json.loads(sys.stdin.readline()))
    threading.Thread(target=_end_with_server, daemon=True).start()
    os.nice(_NICENESS)
    build(received)
