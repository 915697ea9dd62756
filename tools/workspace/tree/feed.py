"""The one feed of changed paths. Each consumer has a `Cursor`, and they share this process's inotify watches.

A consumer walks the folders that it cares about. It calls `watch` on each before listing it, so that no change falls
between the two, and `forget` on each that it finds gone. `take` then says which to read again. A path for which no
watch can be had is scanned instead, and so is every path on other systems than Linux.
"""

import collections
import contextlib
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from tools.workspace.tree import inotify
from tools.workspace.tree.scan import Scan

# Past this many names in one folder, reading all of it again costs little more.
_MAX_NAMES = 4096
# The reader answers a burst of events at once, and then rests between reads, so that a busy job costs little.
_BURST_READS = 16
_REST_SECONDS = 0.02


class Event(NamedTuple):
    watched: str
    # The entry of the watched folder that changed. Empty if it was the watched path itself, or if events were lost.
    name: str
    is_folder: bool
    # A writer closed the file, or a file was renamed to this name.
    is_save: bool = False
    # The name came or went, as against a write or a change of mode.
    is_naming: bool = False


# For each watched path that changed, the names in it that did. None means the path itself, and perhaps anything in it:
# `watch` it and read it again.
Changed = dict[str, set[str] | None]


class Cursor:
    """One consumer's place in the feed. Any thread may use it, but only one at a time may `watch`, `forget` or `take`.

    `on_event` hears of each event as it is read, mostly in the feed's own thread, and must be quick and leave the
    cursor alone. If it returns False the event is dropped, and otherwise it is kept for `take`. Scans do not call it.
    """

    def __init__(self, on_event: Callable[[Event], bool | None] | None = None) -> None:
        self._on_event = on_event
        self._budget = inotify.share_of_watches()
        self._watches: dict[str, int] = {}
        # The reverse, for each set of events. A file can have several names, and a moved folder has two for a moment:
        # they are joined with NUL, which costs a large tree far less memory than a list for each.
        self._paths: dict[int, dict[int, str]] = {inotify.ENTRIES: {}, inotify.ENTRIES | inotify.CONTENTS: {}}
        self._scans: dict[str, Scan] = {}
        self._changed: Changed = {}
        self._feed = _Feed.join(self) if self._budget else None

    @property
    def scanned(self) -> int:
        """How many paths `take` has to stat. With none, it touches no disk."""
        return len(self._scans)

    @property
    def has_watches(self) -> bool:
        return bool(self._watches)

    def watch(self, path: str, *, contents: bool = False, also_scan: bool = False) -> None:
        """Report names that come and go in the folder `path`. With `contents`, also writes and changes of mode,
        which is how a single file is watched. `also_scan` is for disks whose changes may not reach inotify."""
        events = inotify.ENTRIES | (inotify.CONTENTS if contents else 0)
        is_watched = self._feed is not None and self._feed.subscribe(self, path, events)
        if is_watched and not also_scan:
            self._scans.pop(path, None)
        elif (scan := self._scans.get(path)) is None or scan.contents != contents:
            self._scans[path] = Scan(path, contents)

    def forget(self, path: str) -> None:
        self._scans.pop(path, None)
        with _lock:
            self._changed.pop(path, None)
            if self._feed:
                self._feed.unsubscribe(self, path)

    def has_events(self) -> bool:
        """Whether inotify has reported anything since the last `take`, up to this moment. It touches no disk."""
        with _lock:
            if self._feed:
                self._feed.drain()
            return bool(self._changed)

    def take(self) -> Changed:
        """The barrier: every change that was made before this call and has not been taken yet."""
        scanned = [(path, names) for path, scan in self._scans.items() if (names := scan.changes()) != []]
        with _lock:
            if self._feed:
                self._feed.drain()
            for path, names in scanned:
                for name in names or [""]:
                    self._keep(path, name)
            changed, self._changed = self._changed, {}
        return changed

    def close(self) -> None:
        with _lock:
            if self._feed:
                self._feed.leave(self)
            self._feed = None
        self._scans = {}

    def _hear(self, event: Event) -> None:
        if self._on_event is None or self._on_event(event) is not False:
            self._keep(event.watched, event.name)

    def _keep(self, path: str, name: str) -> None:
        names = self._changed.setdefault(path, set())
        if names is not None:
            names.add(name)
            if not name or len(names) > _MAX_NAMES:
                self._changed[path] = None


def _without_repeats(events: list[tuple[int, int, bytes]]) -> list[tuple[int, int, bytes]]:
    """Keep the last two of each, since a consumer may need to tell once from more often. A busy job repeats most."""
    left = collections.Counter(events)
    kept = []
    for event in events:
        left[event] -= 1
        if left[event] < 2:
            kept.append(event)
    return kept


_lock = threading.RLock()


class _Feed:
    """The inotify descriptor and the thread that reads it. They last from the first cursor to the last."""

    _current: "_Feed | None" = None

    def __init__(self) -> None:
        self._inotify = inotify.Inotify()
        self._cursors: set[Cursor] = set()
        # How many watches there are, and how many have been removed.
        self._count = self._removals = 0
        self._stop_reader, self._stop = os.pipe()
        threading.Thread(target=self._read_until_stopped, name="feed", daemon=True).start()

    @classmethod
    def join(cls, cursor: Cursor) -> "_Feed | None":
        with _lock, contextlib.suppress(OSError):
            cls._current = cls._current or cls()
            cls._current._cursors.add(cursor)
            return cls._current
        return None

    def leave(self, cursor: Cursor) -> None:
        for path in list(cursor._watches) if len(self._cursors) > 1 else ():
            self.unsubscribe(cursor, path)
        self._cursors.remove(cursor)
        if not self._cursors:
            _Feed._current = None
            os.write(self._stop, b"x")

    def subscribe(self, cursor: Cursor, path: str, events: int) -> bool:
        # Outside the lock, since looking a path up can hang on a stalled disk.
        removals, watch = self._removals, self._inotify.add(path, events)
        with _lock:
            is_new = watch is not None and not self._is_used(watch)
            self.unsubscribe(cursor, path, keep=watch)
            if watch is None:
                return False
            if is_new and self._count >= cursor._budget:
                self._inotify.remove(watch)
                return False
            self._count += is_new
            paths = cursor._paths[events]
            paths[watch] = f"{paths[watch]}\0{path}" if watch in paths else path
            cursor._watches[path] = watch
            is_certain = not is_new or removals == self._removals
        # Another cursor may have removed this very watch just before we subscribed to it.
        return is_certain or self._inotify.add(path, events) == watch

    def unsubscribe(self, cursor: Cursor, path: str, keep: int | None = None) -> None:
        if (watch := cursor._watches.pop(path, None)) is None:
            return
        for paths in cursor._paths.values():
            if others := [other for other in paths.pop(watch, path).split("\0") if other != path]:
                paths[watch] = "\0".join(others)
        if watch != keep and not self._is_used(watch):
            self._count -= 1
            self._removals += 1
            self._inotify.remove(watch)

    def _is_used(self, watch: int) -> bool:
        return any(watch in paths for cursor in self._cursors for paths in cursor._paths.values())

    def drain(self) -> None:
        if not (queued := list(self._inotify.read())):
            return
        for watch, mask, raw_name in _without_repeats(queued):
            if mask & inotify.OVERFLOW:
                for cursor in self._cursors:
                    for path in cursor._watches:
                        cursor._hear(Event(path, "", True))
                continue
            is_folder = bool(mask & inotify.IS_FOLDER)
            is_save = bool(mask & inotify.SAVES) and not is_folder
            details = os.fsdecode(raw_name), is_folder, is_save, bool(mask & inotify.ENTRIES)
            for cursor in self._cursors:
                for events, paths in cursor._paths.items():
                    if watch in paths and mask & (events | inotify.IGNORED):
                        for path in paths[watch].split("\0"):
                            cursor._hear(Event(path, *details))

    def _read_until_stopped(self) -> None:
        if sys.platform == "win32":
            raise NotImplementedError("not for Windows")
        ready = select.poll()
        for descriptor in (self._inotify.descriptor, self._stop_reader):
            ready.register(descriptor, select.POLLIN)
        rested_at = 0.0
        while all(descriptor != self._stop_reader for descriptor, _ in ready.poll()):
            with _lock:
                self.drain()
            now = time.monotonic()
            rested_at = max(rested_at, now - _BURST_READS * _REST_SECONDS) + _REST_SECONDS
            if rested_at > now:
                time.sleep(rested_at - now)
        # Closing inotify takes the kernel tens of milliseconds, which nobody waits for here.
        self._inotify.close()
        os.close(self._stop_reader)
        os.close(self._stop)
