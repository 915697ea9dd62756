"""The history's tables, and one connection to them for each process."""

import contextlib
import errno
import os
import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

from tools.base.errors import ToolError, cause_of
from tools.base.limits import KIB, MIB
from tools.base.locks import is_locked, locked, open_state_file
from tools.workspace.changes.history import format2
from tools.workspace.paths.disks import Disks

FORMAT = 3
FILE_NAME = "history.sqlite"
# Larger contents are files beside the database.
SMALL_BYTES = MIB

_BUSY_SECONDS = 15
_FORGOTTEN_OWNER_SECONDS = 3600

# Paths are real ones, as bytes. A packed version is explained in versions.py. format2.py adds to these tables.
_SCHEMA = f"""
-- `covered` is the size of the baseline's saved files, and `large` that of the files beside the database.
CREATE TABLE settings (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT INTO settings VALUES ('covered', 0), ('large', 0), ('swept', 0), ('swept at', 0 + strftime('%s'));

-- `owner` is set until a change that we make ourselves has landed. `run` is the command that made it, if one did.
-- `undone` says that all of its steps are.
CREATE TABLE changes (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, time REAL NOT NULL, agent TEXT NOT NULL,
    kind TEXT NOT NULL, command TEXT NOT NULL DEFAULT '', roots TEXT NOT NULL, owner TEXT, run TEXT,
    overlaps TEXT NOT NULL DEFAULT '', undone INTEGER NOT NULL DEFAULT 0);
CREATE INDEX unfinished ON changes (owner) WHERE owner IS NOT NULL;
CREATE INDEX changes_by_run ON changes (run) WHERE run IS NOT NULL;
CREATE TABLE steps (
    number INTEGER PRIMARY KEY AUTOINCREMENT, change INTEGER NOT NULL, path BLOB NOT NULL, before BLOB, after BLOB,
    source BLOB);
CREATE INDEX steps_by_change ON steps (change);
CREATE INDEX steps_by_path ON steps (path);
CREATE TABLE undoes (undo INTEGER, change INTEGER, PRIMARY KEY (undo, change)) WITHOUT ROWID;
CREATE INDEX undoes_by_change ON undoes (change);

-- With a `base`, the content is that one's first `head` and last `tail` bytes around what is stored. That is
-- in `data`, or at `start` in a `pack`, or else in a large file.
-- A large file with a `head` holds only pages (see pages.py), of a content of that size with `tail` bytes of holes.
CREATE TABLE contents (
    digest BLOB NOT NULL UNIQUE, stored INTEGER NOT NULL, base BLOB, head INTEGER, tail INTEGER, depth INTEGER NOT NULL,
    pack INTEGER, start INTEGER, data BLOB);

-- The baseline: the workspace as it was last seen. A folder has a row once all of its entries are known.
CREATE TABLE folders (id INTEGER PRIMARY KEY, path BLOB NOT NULL UNIQUE);
CREATE TABLE entries (
    folder INTEGER, name BLOB, mode INTEGER, size INTEGER, mtime INTEGER, inode INTEGER, flags INTEGER, digest BLOB,
    fingerprint INTEGER, wanted INTEGER, PRIMARY KEY (folder, name)) WITHOUT ROWID;
CREATE INDEX entries_by_inode ON entries (inode);
CREATE INDEX entries_wanted ON entries (wanted, size > {SMALL_BYTES}, mtime DESC) WHERE wanted > 0;

-- The commands that may be changing files now, in any process; every agent's deny_paths; and the denied files that
-- a grant lets programs read.
CREATE TABLE runs (key TEXT NOT NULL, agent TEXT, roots TEXT, command TEXT, kind TEXT, owner TEXT, began INTEGER);
CREATE TABLE policies (root TEXT, agent TEXT, rules TEXT, owner TEXT, time REAL, PRIMARY KEY (root, agent, rules));
CREATE TABLE used_files (path BLOB PRIMARY KEY, time REAL) WITHOUT ROWID;

-- What was taken from format 1. It kept only the bytes that a change removed, so a patch's `base` may be unknown.
CREATE TABLE imported (name TEXT PRIMARY KEY, version TEXT) WITHOUT ROWID;
CREATE TABLE patches (change INTEGER PRIMARY KEY, digest BLOB, base BLOB, head INTEGER, tail INTEGER, data BLOB);

PRAGMA user_version = 2;
"""


class HistoryError(ToolError):
    def __init__(self, folder: Path, cause: str) -> None:
        self.reason = f"the state folder {folder} cannot be used, as {cause}"
        super().__init__(f"Nothing was changed: {self.reason}.")


class Database:
    """Threads take turns on the connection, which is opened on first use."""

    _shared: ClassVar[dict[Path, "Database"]] = {}
    _sharing = threading.Lock()

    def __init__(self, state: Path) -> None:
        self.state = state
        self.folder = state / "undo"
        # Names this process in what it leaves unfinished. It holds a lock of that name for as long as it lives.
        self.owner = os.urandom(6).hex()
        # Rises when the database is opened anew, as after the user deleted the state folder.
        self.generation = 0
        # The ids of the changes that this process is making now.
        self.under_way: set[str] = set()
        self._file = str(self.folder / FILE_NAME)
        self._inode = 0
        self._unsaved_settings: dict[str, object] = {}
        self._turn = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._held = contextlib.ExitStack()
        self._depth = self._users = 0

    @classmethod
    def share(cls, state: Path) -> "Database":
        with cls._sharing:
            database = cls._shared.get(state) or cls._shared.setdefault(state, cls(state))
            database._users += 1
            return database

    def release(self) -> None:
        with self._sharing:
            self._users -= 1
            if self._users:
                return
            del self._shared[self.state]
        with self._turn:
            self._close()

    def exists(self) -> bool:
        return os.access(self._file, os.F_OK)

    def reading(self) -> Self:
        """`with database.reading() as sql`. It is entered so often that a generator's cost would tell."""
        return self

    def __enter__(self) -> sqlite3.Connection:
        self._turn.acquire()
        self._depth += 1
        try:
            return self._connect()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._depth -= 1
        self._turn.release()
        if isinstance(error, sqlite3.Error):
            raise HistoryError(self.folder, self._cause(error)) from error

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction. Within another, it is a part of that."""
        with self.reading() as sql:
            if sql.in_transaction:
                yield sql
                return
            sql.execute("BEGIN IMMEDIATE")
            try:
                yield sql
                sql.execute("COMMIT")
            finally:
                if sql.in_transaction:
                    sql.execute("ROLLBACK")

    def rows(self, query: str, *values: object) -> list[Any]:
        with self.reading() as sql:
            return sql.execute(query, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        found = self.rows(query, *values)
        return found[0][0] if found else None

    def setting(self, name: str) -> Any:
        return self.settings().get(name)

    def settings(self) -> dict[str, Any]:
        with self.reading() as sql:
            for unsaved in list(self._unsaved_settings):
                self.set(unsaved, self._unsaved_settings.pop(unsaved))
            return dict(sql.execute("SELECT name, value FROM settings"))

    def set(self, name: str, value: object) -> None:
        with self.writing() as sql:
            sql.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))

    def set_later(self, name: str, value: object) -> None:
        """When it is first read, so that a server which changes nothing makes no database."""
        self._unsaved_settings[name] = value

    def unsaved_setting(self, name: str) -> Any:
        return self._unsaved_settings.get(name)

    def release_memory(self) -> None:
        """After work on the whole workspace, whose memory an idle server would otherwise keep."""
        self.rows("PRAGMA shrink_memory")
        if sys.platform == "linux":
            import ctypes

            # Only glibc has it.
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)

    def is_alive(self, owner: str) -> bool:
        return owner == self.owner or is_locked(self.folder / "owners", owner)

    def _connect(self) -> sqlite3.Connection:
        if self._connection and (self._depth > 1 or _inode_of(self._file) == self._inode):
            return self._connection
        self._close()
        try:
            with locked(self.folder, "opening"):
                try:
                    self._connection = self._open()
                except sqlite3.DatabaseError as error:
                    if not _is_damage(error):
                        raise
                    self._set_aside()
                    self._connection = self._open()
            self._held.enter_context(locked(self.folder / "owners", self.owner))
            self._forget_dead_owners()
        except OSError as error:
            self._close()
            raise HistoryError(self.folder, cause_of(error)) from error
        self._inode = _inode_of(self._file)
        self.generation += 1
        return self._connection

    def _open(self) -> sqlite3.Connection:
        if not self.exists():
            os.close(open_state_file(self.folder, FILE_NAME))
        sql = sqlite3.connect(self._file, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            (found,) = sql.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise HistoryError(self.folder, "a newer release saved its history. Upgrade to use it")
            if not found:
                # Each write of a file tool changes over a dozen pages, so small ones are cheaper.
                sql.execute("PRAGMA page_size = 2048")
                sql.execute("PRAGMA auto_vacuum = INCREMENTAL")
                # A write-ahead log needs shared memory, which replicas on two machines do not have.
                sql.execute(f"PRAGMA journal_mode = {'WAL' if _is_local(self.folder) else 'TRUNCATE'}")
                sql.executescript(f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT;")
            if found < FORMAT:
                format2.upgrade(sql)
            # With a write-ahead log, NORMAL flushes only at checkpoints, and a power cut cannot damage the file.
            sql.executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = ON;"
                "PRAGMA wal_autocheckpoint = 2000; PRAGMA checkpoint_fullfsync = ON; PRAGMA cache_size = -4000;"
                f"PRAGMA journal_size_limit = {8 * MIB};"
            )
        except BaseException:
            sql.close()
            raise
        return sql

    def _set_aside(self) -> None:
        """A damaged history must not stop all work. It is kept, since SQLite's `.recover` may get much of it back."""
        for suffix in ("-wal", "-shm", ""):
            with contextlib.suppress(FileNotFoundError):
                os.replace(self._file + suffix, f"{self.folder / 'damaged.sqlite'}{suffix}")

    def _forget_dead_owners(self) -> None:
        for file in (self.folder / "owners").iterdir():
            with contextlib.suppress(FileNotFoundError):
                is_old = file.stat().st_mtime < time.time() - _FORGOTTEN_OWNER_SECONDS
                if is_old and not self.is_alive(file.name):
                    file.unlink()

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
            self._held.close()
            with contextlib.suppress(OSError):
                (self.folder / "owners" / self.owner).unlink()

    def _cause(self, error: sqlite3.Error) -> str:
        if _is_damage(error):
            return "its history is damaged. Delete that folder to start a new one"
        with contextlib.suppress(OSError):
            if shutil.disk_usage(self.folder).free < 256 * KIB:
                return cause_of(OSError(errno.ENOSPC, ""))
        return f"SQLite reports: {error}"


def _is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _inode_of(path: str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return -1


def _is_local(folder: Path) -> bool:
    if sys.platform != "linux":
        return not str(folder).startswith(("\\\\", "/Volumes/", "/Network/", "/net/"))
    with contextlib.closing(Disks([str(folder)])) as disks:
        return disks.are_local()
