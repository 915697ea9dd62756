"""Brings the baseline up to date with the disk. It walks once, and then reads only what the feed names."""

import os
import time
from collections.abc import Callable

from tools.workspace.changes.history.history import History
from tools.workspace.snapshots import unsettled
from tools.workspace.snapshots.batch import Batch
from tools.workspace.snapshots.comparison import Comparison
from tools.workspace.snapshots.coverage import Coverage
from tools.workspace.snapshots.denials import Denials
from tools.workspace.snapshots.secrets import Secrets
from tools.workspace.tree.feed import Event
from tools.workspace.tree.tree import Tree
from tools.workspace.tree.walker import Walker

# How often an update goes back to the files that a file tool was changing just then, and the pause before it does.
_ROUNDS, _PAUSE_SECONDS = 4, 0.005
# How often a file that changes while it is read is read again.
_REREADS = 2
_MOST_SAVES = 10_000
# Before a command that does not plainly remove files, looking at every file's times may take this share of the time.
_STAT_SHARE = 0.02


class Updater:
    """One thread uses it, under the lock that all servers share. `check` may raise, to stop a long walk."""

    def __init__(self, history: History, denials: Denials, secrets: Secrets, check: Callable[[], None]) -> None:
        self._history = history
        self._denials = denials
        self._check = check
        self._coverage = Coverage(denials, secrets)
        self._saved: set[str] = set()
        self.folders = Walker(contents=True, on_event=self._note_save)
        self._generation = 0
        # Whether files are waiting for the copier.
        self.has_unsaved = False
        # How much the history has grown since its quota was last told.
        self.added_bytes = 0
        # What the last update found. See `Batch`.
        self.rewritten: set[str] = set()
        self.has_differences = False
        self._next_stat = 0.0

    def prepare_for_command(self, ending: str, *, is_thorough: bool) -> None:
        """As `update`, and make sure that each copy is what its file held at one moment just now, or else drop it."""
        folders = self.folders
        if folders.cursor.has_watches and (is_thorough or time.monotonic() > self._next_stat):
            started = time.monotonic()
            unsettled.mark_silent_writes(self._history, folders)
            self._next_stat = started + (time.monotonic() - started) / _STAT_SHARE
        self.update(ending)
        for _ in range(_REREADS):
            with Tree(folders.roots) as tree:
                doubted = list(unsettled.in_doubt(self._history, tree, self.rewritten))
            self.rewritten = set()
            if not doubted:
                return
            for path in doubted:
                folders.mark_path(path)
            self.update(ending, asks_feed=False)
        unsettled.disown(self._history, self.rewritten)

    def update(self, ending: str, *, asks_feed: bool = True) -> None:
        """`ending` is the key of the run that has just ended, if one has."""
        database, folders = self._history.database, self.folders
        with database.reading():
            start_over = self._denials.refresh() | (self._generation != database.generation)
            self._generation = database.generation
        self.rewritten, self.has_differences = set(), False
        try:
            if asks_feed or start_over:
                folders.catch_up(start_over=start_over)
            saved, self._saved = self._saved, set()
            if folders.dirty:
                new_aliases = self._denials.find_aliases(folders.roots)
                self._store_differences(ending, saved)
                if new_aliases:
                    self._denials.purge_aliases(new_aliases)
        except BaseException:
            self._generation, self._denials.aliases = 0, set()
            raise

    def _note_save(self, event: Event) -> None:
        if event.is_save and len(self._saved) < _MOST_SAVES:
            self._saved.update([event.watched, f"{event.watched}{os.sep}{event.name}"])

    def _store_differences(self, ending: str, saved: set[str]) -> None:
        self._coverage.secrets.refresh(self.folders.roots)
        for _ in range(_ROUNDS):
            batch = Batch(self._history, self.folders, ending, saved)
            with Tree(self.folders.roots) as tree:
                Comparison(self._history, tree, self.folders, self._coverage, batch).run(self._check)
            self.has_unsaved |= batch.has_unsaved
            self.rewritten |= batch.rewritten
            self.has_differences |= batch.has_differences
            self.added_bytes += batch.added_bytes
            if not self.folders.dirty:
                break
            if batch.met_file_tool:
                time.sleep(_PAUSE_SECONDS)
