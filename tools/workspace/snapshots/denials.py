"""Which files the history must not hold. Agents share one history, so a file that is denied to any of them is out."""

import json
import os
import time
from collections.abc import Callable, Sequence

from tools.base.protection import Protection
from tools.base.wording import is_within
from tools.workspace.changes.history import records
from tools.workspace.changes.history.baseline import Baseline
from tools.workspace.changes.history.history import History
from tools.workspace.changes.history.quota import MAX_SECONDS
from tools.workspace.changes.history.versions import DENIED, SECRET_ALIAS, Version, pack
from tools.workspace.protection.files import ProtectedFiles
from tools.workspace.tree.tree import relative_to


class Denials:
    def __init__(self, history: History) -> None:
        self._history = history
        self._stored: list[tuple[str, str]] = []
        self._protections: list[tuple[str, Protection]] = []
        self._lists: list[ProtectedFiles] = []
        # The other names of denied files: what denied links lead to, and hard links.
        self.aliases: set[str] = set()

    def register(self, agent: str, roots: Sequence[str], deny_paths: Sequence[str]) -> None:
        """Put these rules in the place of the agent's earlier ones, and purge what they newly deny."""
        database, rules = self._history.database, json.dumps(list(deny_paths))
        with database.writing() as sql:
            for root, old, owner in sql.execute("SELECT root, rules, owner FROM policies WHERE agent = ?", [agent]):
                if owner == database.owner or not database.is_alive(owner):
                    sql.execute("DELETE FROM policies WHERE (root, agent, rules) = (?, ?, ?)", (root, agent, old))
            sql.execute("DELETE FROM policies WHERE time < ?", (time.time() - MAX_SECONDS,))
            rows = [(json.dumps(root), agent, rules, database.owner, time.time()) for root in roots]
            sql.executemany("INSERT OR REPLACE INTO policies VALUES (?, ?, ?, ?, ?)", rows)
        self.refresh()
        # Noted only afterwards, so that a purge that a kill cuts short is done again.
        if database.setting("purged for") != (policies := json.dumps(self._stored)):
            self.purge(self.denies, DENIED)
            database.set("purged for", policies)

    def refresh(self) -> bool:
        """True if any server has changed the rules."""
        stored = self._history.database.rows("SELECT DISTINCT root, rules FROM policies ORDER BY 1, 2")
        if stored == self._stored:
            return False
        self._stored = stored
        self._protections = [(json.loads(root), Protection(json.loads(rules))) for root, rules in stored]
        earlier, self._lists = self._lists, [ProtectedFiles.share([root], rules) for root, rules in self._protections]
        for files in earlier:
            files.release()
        return True

    def find_aliases(self, roots: Sequence[str]) -> set[str]:
        """Bring `aliases` up to date for the roots that snapshots cover, and return the new ones."""
        lists = (files for files in self._lists if any(is_within(files.roots[0], root) for root in roots))
        entries = (item for files in lists for item in files.refresh().entries.items())
        before, self.aliases = self.aliases, {path for path, one in entries if one.kind == "denied" and one.alias_of}
        return self.aliases - before

    def close(self) -> None:
        while self._lists:
            self._lists.pop().release()

    def may_deny(self, name: str) -> bool:
        """A quick filter, for a name in a folder that is not denied."""
        for _, protection in self._protections:  # noqa: SIM110  It runs for each file, and `any` would double its cost.
            if protection.may_deny(name):
                return True
        return False

    def denies(self, path: str, is_folder: bool) -> bool:
        return any(
            protection.denying_rule(relative_to(root, path), is_folder)
            for root, protection in self._protections
            if path != root and is_within(path, root)
        )

    def purge_aliases(self, paths: set[str]) -> None:
        """For other names of denied files, which may have been saved before they were known as such."""
        self.purge(lambda path, _: any(is_within(path, alias) for alias in paths), SECRET_ALIAS)

    def purge(self, is_denied: Callable[[str, bool], bool], flag: int) -> None:
        def hidden(version: Version | None) -> Version | None:
            return version and version._replace(flags=version.flags | flag, digest=None)

        history, had_content = self._history, False
        with history.quota.paused():
            with history.database.writing() as sql:
                baseline = Baseline(sql)
                entries = baseline.where(f"NOT flags & {DENIED | SECRET_ALIAS}")
                for path, version in [entry for entry in entries if is_denied(entry[0], entry[1].is_folder)]:
                    had_content = True
                    if baseline.folder_id(os.path.dirname(path)) is not None:
                        baseline.put(path, hidden(version))
                    if version.is_folder:
                        baseline.remove_below(path)
                for *row, number, change in sql.execute(f"SELECT {records.STEP_COLUMNS}, number, change FROM steps"):
                    path, before, after, _ = records.step_of(row)
                    if any(version and version.digest for version in (before, after)) and is_denied(path, False):
                        had_content = True
                        hide = "UPDATE steps SET before = ?, after = ? WHERE number = ?"
                        sql.execute(hide, (pack(hidden(before)), pack(hidden(after)), number))
                        sql.execute("DELETE FROM patches WHERE change = ?", (change,))
            if had_content:
                history.quota.sweep()
                # The write-ahead log still holds the old pages.
                history.database.rows("PRAGMA wal_checkpoint(TRUNCATE)")
