"""Keeps a Linux sandbox's protection in step with the workspace. The journal says who wrote each file.

| Executable config last written by | and it is                                       | It is                  |
|-----------------------------------|-------------------------------------------------|------------------------|
| anyone                            | in a place that `write` has granted             | left alone             |
| the user                          |                                                 | made read-only         |
| a command                         | harmless, the user's own copied, or a new       | left to commands       |
|                                   | project's editor settings                       |                        |
| a command                         | anything else                                   | renamed to `NAME.held` |
"""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from tools.base import git_config
from tools.base.protection import fold, is_project_config, lifted, may_hold_config
from tools.base.safety import Safety
from tools.shell.advice.advice import Advice
from tools.shell.guard import journal, planted
from tools.shell.guard.denied import DeniedFiles
from tools.shell.guard.index import Index, Item
from tools.shell.guard.journal import ANY_CONTENT, Version
from tools.shell.guard.writers import Writers
from tools.shell.policy import Policy
from tools.shell.runner.paths import within, within_any
from tools.shell.runner.wire import Protected
from tools.workspace.tree.scan import stamp_of

if sys.platform == "win32":
    raise ImportError("not for Windows")

_CHECK_IT = "Programs outside the sandbox obey it: the user should check it."
# A job must not keep a planted file live by changing it all the time.
_MAX_POSTPONEMENTS = 3


class Findings(NamedTuple):
    # For the result and the log.
    alerts: list[Advice]
    # For the result.
    refusals: list[Advice]
    # For the log.
    notes: list[str]


class Activity(NamedTuple):
    """What commands are doing as a review begins."""

    # Any ran since the last review.
    ran: bool
    running: bool
    # One may be about to use the files that it has just made, so they are set aside only at its end.
    wait_for_end: bool


class Guard:
    """`review` and `protected` block, and run in one thread at a time."""

    def __init__(self, policy: Policy, index: Index, writers: Writers, catch_up: Callable[[], None]) -> None:
        """`catch_up` returns once the keeper has journalled all that it has done."""
        self.index, self._writers, self._catch_up = index, writers, catch_up
        self._policy, self._protection, self._safety = policy, policy.protection, policy.safety
        self._roots = list(index.roots)
        self._lifted: list[str] = []
        self.denied = DeniedFiles(policy)
        # The files that commands were the last to write.
        self._written: dict[str, Version] = {}
        self._waiting: set[str] = set()
        # How many reviews in a row have found each file changing, and so could not judge it.
        self._postponed: dict[str, int] = {}
        self._released: list[str] = []
        # The user's own config, by size and protected name. It is listed at most once in a review.
        self._originals: dict[tuple[int | str, ...], list[tuple[str, Item]]] | None = None
        self._held: dict[str, str] = {}
        # The user's files in whose place a command is writing one in memory.
        self._drafts: set[str] = set()
        # Whether the keeper makes every change that commands ask for, so that any other is the user's.
        self._is_traced = False
        self._checked: set[Version] = set()
        self._folders_at_start: set[str] | None = None
        self._closed_at_start: set[str] = set()
        self._main_repository = {f"{root}/.git/{name}" for root in self._roots for name in ("config", "hooks")}
        self._found = Findings([], [], [])

    def is_stale(self, safety: Safety, activity: Activity) -> bool:
        has_work = (self._waiting and not activity.wait_for_end) or (not activity.running and self._new_repository())
        if has_work or self._drafts or safety is not self._safety or self._writers.has_news():
            return True
        return self.index.is_stale() or self.denied.is_stale()

    @property
    def has_waiting_files(self) -> bool:
        return bool(self._waiting)

    def just_saved(self) -> dict[str, bytes]:
        """For the event loop: denied files that the user has saved since the last review began."""
        paths = self.index.just_denied()
        return {path: b"" for path in paths if not self._writers.has_written(path)}

    def review(self, safety: Safety, activity: Activity) -> tuple[Findings, bool]:
        """Also says whether `protected` may have changed."""
        self._found, self._originals = Findings([], [], []), None
        has_new_rights, self._safety = safety is not self._safety, safety
        self._lifted = lifted(safety.write_paths, self._policy.roots)
        self._restore_granted()
        before = self.index.items
        changed = self.index.refresh()
        items = self.index.items
        if self._folders_at_start is None:
            self._folders_at_start = self.index.folders()
            self._closed_at_start = {path for path, item in items.items() if item.kind == "unreadable"}
        self._read_journal()
        paths, self._waiting = changed | self._waiting, set()
        for path in paths:
            self._identify(path, items.get(path))
        # All writers are known first, since a copy is judged against the user's own files.
        for path in sorted(paths & items.keys()) if not safety.read_only else ():
            self._decide(path, items[path], activity, is_new=path not in before)
        adopted = not activity.running and self._on_idle()
        self._writers.trim(version.file for version in self._written.values())
        denied_changed = self.denied.review(items, self._written.keys(), safety)
        return self._found, bool(paths or has_new_rights or adopted or denied_changed)

    def _read_journal(self) -> None:
        self._catch_up()
        for record in self._writers.read():
            self._apply_record(record)

    def _apply_record(self, record: list[Any]) -> None:
        match record:
            case ["traced"]:
                self._is_traced = True
            case ["wrote", _, _, path, *_] if path in self._written:
                self._waiting.add(path)
            case ["refused", kind, value]:
                if (finding := self._refusal(kind, value)) not in self._found.refusals:
                    self._found.refusals.append(finding)
            case ["draft", path]:
                self._drafts.add(path)
            case ["draft closed", path, is_unchanged]:
                self._drafts.discard(path)
                if not is_unchanged:
                    self._apply_record(["refused", "draft", path])
            case ["checked", file, digest]:
                self._checked.add(Version(file, digest))
            case ["held", _, path, held]:
                self._report_held(path, held)

    def _refusal(self, kind: str, value: str) -> Advice:
        name = self.index.name_of(value)
        if kind == "git":
            sentence = f"Git's config was left as it was, since {value.partition('=')[0]} might name a program."
            return Advice(f"{sentence} For one command, `git -c` works.", ("git", value))
        if kind == "worktree":
            return Advice(f"{name} belongs to a worktree of the user's outside the sandbox, so it was kept.")
        if kind == "denied name":
            return Advice(f"{name} was not made: it matches deny_paths, so commands could not use it.")
        if within_any(value, map(str, self._protection.own_files)) or within_any(value, self.index.own):
            return Advice(f"{name} belongs to this server's program or settings, which commands cannot change.")
        if value in self.denied.names:
            return Advice(f"{name} is in deny_paths, so commands cannot change it.")
        outcome = " What the command wrote to it was NOT saved." if kind == "draft" else ""
        return Advice(f"{name} is read-only in the sandbox, since programs outside obey it.{outcome}", ("write", value))

    def _identify(self, path: str, item: Item | None) -> None:
        """Bring `_written` up to date for one path."""
        self._written.pop(path, None)
        if item is None or item.kind in ("own", "unreadable"):
            return
        if item.kind == "executable config" and not item.stamp[0]:
            # It went as we looked. One that takes its place may look just the same to the index.
            self._waiting.add(path)
            return
        if not self._writers.may_know(item.stamp[0]):
            return
        if not (version := journal.version_at(path)):
            if not os.path.lexists(path):
                self._waiting.add(path)
            return
        if not self._writers.entry_of(version):
            # A command may have opened it again since we read the journal.
            self._read_journal()
            if journal.version_at(path) != version:
                self._waiting.add(path)
        if self._writers.entry_of(version):
            self._written[path] = version

    def _decide(self, path: str, item: Item, activity: Activity, *, is_new: bool) -> None:
        if item.kind == "unreadable" and activity.ran and is_new:
            self._found.alerts.append(Advice(f"{item.name!r} became unreadable, so it cannot be checked for hooks."))
        if item.kind != "executable config" or item.is_folder or within_any(path, self._lifted):
            return
        if path in self._waiting:
            return
        postponed = self._postponed.pop(path, 0)
        if not (version := self._written.get(path)):
            if activity.ran and not self._is_traced:
                self._report_change(path, item)
        elif self._may_stay(path, item, version):
            return
        elif activity.wait_for_end:
            self._waiting.add(path)
        elif postponed < _MAX_POSTPONEMENTS and (stamp_of(path), journal.version_at(path)) != (item.stamp, version):
            self._postponed[path] = postponed + 1
            self._waiting.add(path)
        else:
            self._hold(path, item, version)

    def _report_change(self, path: str, item: Item) -> None:
        """It stays, since the user may have saved it."""
        if not (self._is_harmless(path, item) or journal.version_at(path) in self._checked):
            self._found.alerts.append(Advice(f"{item.name!r} changed while a command ran. {_CHECK_IT}"))

    def _is_harmless(self, path: str, item: Item) -> bool:
        return planted.is_harmless(path, item, self._roots, self._safety.git_settings)

    def _may_stay(self, path: str, item: Item, version: Version) -> bool:
        project = os.path.normpath(os.path.join(path, *[".."] * len(self._tail(item.name))))
        entry = self._writers.entry_of(version)
        # An empty file is most likely one that is being written.
        if (entry and entry.is_harmless) or self._is_empty_and_open(item, entry):
            return True
        if not (self._is_harmless(path, item) or self._is_shipped(project, item) or self._is_copy(item, version)):
            return False
        # The reason may be gone by the next review, as when the user edits the original or moves the project.
        self._writers.note("harmless", *version)
        return True

    @staticmethod
    def _is_empty_and_open(item: Item, entry: journal.Entry | None) -> bool:
        return entry is not None and entry.digest == ANY_CONTENT and not item.target and item.stamp[2] == 0

    def _is_shipped(self, project: str, item: Item) -> bool:
        """By a clone or a scaffold in a new subfolder."""
        is_new = project not in (self._folders_at_start or ())
        is_in_config = self._protection.is_executable_config(self.index.name_of(project), is_folder=True)
        return is_new and not is_in_config and is_project_config(item.name)

    def _is_copy(self, item: Item, version: Version) -> bool:
        """Of one of the user's own, as in a worktree. A nested project's file is not to govern the one around it."""
        tail = self._tail(item.name)
        # Git's pointers and settings mean something else in another place.
        if git_config.is_config(item.name) or tail[-1] in (".git", "commondir") or version.digest == ANY_CONTENT:
            return False
        if self._originals is None:
            self._originals = {}
            for path, other in self.index.items.items():
                if other.kind == "executable config" and path not in self._written and path not in self._waiting:
                    self._originals.setdefault((other.stamp[2], *self._tail(other.name)), []).append((path, other))
        return any(
            other.name.count("/") <= item.name.count("/")
            and (original := journal.version_at(path)) is not None
            and original.digest == version.digest
            and not self._writers.is_another_sandboxs(original)
            # That sandbox forgets a file once it has set it aside.
            and journal.version_at(path) == original
            for path, other in self._originals.get((item.stamp[2], *tail), ())
        )

    def _hold(self, path: str, item: Item, version: Version) -> None:
        try:
            held = journal.hold(path, version.file)
        except FileNotFoundError:
            return
        except OSError:
            sentence = f"{item.name!r} was written by a command, and could not be set aside. {_CHECK_IT}"
            self._found.alerts.append(Advice(sentence))
            return
        if not held:
            return
        # If the user renames it back, it is theirs.
        self._release(version.file)
        self._report_held(path, held)
        is_config = git_config.is_config(item.name)
        if is_config and planted.keep_plain_settings(path, item.name, held) and (kept := journal.version_at(path)):
            self._writers.note("wrote", *kept, path, False)

    def _release(self, file: str) -> None:
        self._writers.note("released", file)
        self._released.append(file)

    def _report_held(self, path: str, held: str) -> None:
        self._held[path] = held
        sentence = (
            f"A command wrote {self.index.name_of(path)!r}. Programs outside the sandbox would obey it, so it was "
            f"renamed to {held!r}; do not commit the rename."
        )
        self._found.alerts.append(Advice(sentence, ("write", path)))

    def _restore_granted(self) -> None:
        for path in [path for path in self._held if within_any(path, self._lifted)] if self._lifted else ():
            with contextlib.suppress(OSError):
                planted.restore(path, self._held.pop(path))

    def _new_repository(self) -> set[str]:
        """The config and hooks of the workspace's own repository, if a command made them."""
        return self._main_repository & self._written.keys()

    def _on_idle(self) -> bool:
        """No command runs. True if the workspace's own new repository has now got full protection."""
        self._checked.clear()
        self._postponed.clear()
        adopted = self._new_repository()
        for path in adopted:
            self._release(self._written.pop(path).file)
        return bool(adopted)

    def protected(self, closed: list[str]) -> Protected:
        masked = dict(self.denied.masked)
        read_only, pinned = set(self.denied.read_only), dict[str, list[str]]()
        users, targets = {*masked, *read_only}, set[str]()
        items = self.index.items
        # Only a rule with a folder in it can be escaped by renaming that folder.
        is_anchored = any(rule.steps[:-1] != ("**",) for rule in self._protection.rules)
        for path in masked:
            if is_anchored or path not in items or items[path].target:
                pinned[path] = self._folders_above(path)
        for path, item in items.items():
            if item.kind == "unreadable" and path in self._closed_at_start:
                # Its owner could open it up again, and nobody has seen what it holds.
                if path in self._roots:
                    raise PermissionError(f"{path} cannot be listed")
                masked[path] = None
            elif self._stays_read_only(path, item):
                if not self._stays_read_only(folder := os.path.dirname(path), items.get(folder)):
                    read_only.add(path)
                    # A whole project may be renamed, but not the `.git` or `.vscode` within it.
                    above = self._folders_above(path)
                    pinned[path] = above if item.kind == "own" else above[: len(self._tail(item.name)) - 1]
                    if item.kind != "own":
                        users.add(path)
                target = item.target
                if within_any(target, self._roots) and target not in self._roots and not self._is_lifted(target):
                    targets.add(target)
        pinned |= {target: self._folders_above(target) for target in targets}
        released, self._released = self._released, []
        changeable = {version.file: version.digest for version in (*self._written.values(), *self.denied.committed)}
        return Protected(
            masked=masked,
            read_only=list(read_only | targets),
            pinned=pinned,
            users=list(users - targets),
            released=released,
            closed=closed,
            lifted=self._lifted,
            git_settings=list(self._safety.git_settings),
            # One that is open for writing is known to the keeper, which also learns when that ends.
            changeable={file: digest for file, digest in changeable.items() if digest != ANY_CONTENT},
        )

    def _stays_read_only(self, path: str, item: Item | None) -> bool:
        if item is None or self._safety.read_only:
            return False
        is_theirs = item.kind == "executable config" and path not in self._written and path not in self._waiting
        return item.kind == "own" or (is_theirs and not self._is_lifted(path))

    def _is_lifted(self, path: str) -> bool:
        """A folder that holds a granted file cannot be read-only either. Its other files stay protected one by one."""
        return any(within(path, place) or within(place, path) for place in self._lifted)

    def _folders_above(self, path: str) -> list[str]:
        """From the nearest up, without the root."""
        folders = []
        while (path := os.path.dirname(path)) not in self._roots and path != "/":
            folders.append(path)
        return folders if path != "/" else []

    def _tail(self, name: str) -> list[str]:
        """The part of a name that makes it protected. What comes before it is the project's folder."""
        steps = fold(name).split("/")
        for start in reversed(range(len(steps))):
            tail = "/".join(steps[start:])
            if tail.startswith(".") and (self._protection.is_executable_config(tail) or may_hold_config(tail)):
                return steps[start:]
        return steps

    def close(self, *, is_reviewed: bool) -> None:
        # A folder that we cannot read may hide a file of the commands' until it is opened again.
        is_whole = is_reviewed and not any(item.kind == "unreadable" for item in self.index.items.values())
        self._writers.close([version.file for version in self._written.values()] if is_whole else None)
        self.index.close()
