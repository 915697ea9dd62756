"""What a sandbox whose rules are fixed at its start must know of the workspace, and what got past those rules.

macOS does not say who wrote a file. So unlike the guard on Linux, this renames nothing: it lists the files for the
next profile to protect, and reports executable config that a command may have made.
"""

import hashlib
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol, TypeVar

from tools.base.protection import CONFIG_FOLDER_PATTERN, PACKAGE_FOLDERS, fold, is_project_config, lifted
from tools.base.safety import Safety
from tools.shell.advice.advice import Advice
from tools.shell.guard import planted
from tools.shell.guard.index import Index, Item, Tree
from tools.shell.guard.secret_values import SecretValues
from tools.shell.policy import Existing, Policy
from tools.shell.runner.paths import parent_of, read_small, within_any
from tools.workspace.tree.scan import Stamp, stamp_of

if sys.platform == "win32":
    raise ImportError("not for Windows")

_DEFAULT_RULES = frozenset(Safety().deny_paths)
_CHECK_IT = "Programs outside the sandbox obey it: the user should check it."
_INDEX_BYTES = 64 * 1024 * 1024


class _Process(Protocol):
    is_foreground: bool
    is_gone: bool


_Started = TypeVar("_Started", bound=_Process)


class _Run(NamedTuple):
    """A command that has run since the last refresh."""

    process: _Process
    # What its profile lists.
    enforced: Existing
    was_foreground: bool


class Survey:
    """It outlives each sandbox, and costs nothing until its first `refresh`. That blocks, so it runs in a thread."""

    def __init__(self, policy: Policy, secrets: SecretValues) -> None:
        self._policy, self._secrets = policy, secrets
        self._roots = [str(root) for root in policy.roots]
        self._index: Index | None = None
        self._turn = threading.Lock()
        self._runs: list[_Run] = []
        self._runs_lock = threading.Lock()
        # Each `.git`, `.vscode` or the like that holds executable config.
        self._holders: set[str] = set()
        # Those that appeared in a subfolder during a foreground command. They stay writable until the user changes
        # them, so that a new clone can be set up and removed.
        self._provisional: set[str] = set()
        self._verdicts: dict[str, tuple[Stamp, Stamp, bool]] = {}
        self._alerts: deque[Advice] = deque()
        self.existing = Existing()

    def track(self, start: Callable[[], _Started], enforced: Existing) -> _Started:
        """Start a command. The lock keeps a refresh from seeing its changes before it knows of the command."""
        with self._runs_lock:
            process = start()
            self._runs.append(_Run(process, enforced, process.is_foreground))
        return process

    def take_alerts(self) -> list[Advice]:
        return [self._alerts.popleft() for _ in range(len(self._alerts))]

    def refresh(self) -> None:
        with self._turn:
            if not self._index:
                # Every folder is polled around each command, and packages hold most of them.
                trees = [Tree(root, "") for root in self._roots]
                self._index = Index(trees, self._policy.protection, [], is_local=True, skip=PACKAGE_FOLDERS)
            changed, runs = self._look(self._index)
            items = self._index.items
            config = {path: item for path, item in items.items() if item.kind == "executable config"}
            if changed:
                self._review(config, changed, runs)
            denied = {path: item for path, item in items.items() if item.kind == "denied"}
            self._verdicts = {path: verdict for path, verdict in self._verdicts.items() if path in denied}
            targets = self._targets_of(denied)
            committed = {path for path, item in denied.items() if self._is_committed(path, item)} - targets
            self.existing = Existing(
                denied=tuple(sorted((denied.keys() - committed) | targets)),
                committed=tuple(sorted(committed)),
                config=tuple(sorted(self._holders - self._provisional)),
                linked=tuple(sorted(self._targets_of(config))),
            )
            self._secrets.follow(dict.fromkeys(self.existing.denied, b""))

    def close(self) -> None:
        if self._index:
            self._index.close()

    def _look(self, index: Index) -> tuple[set[str], list[_Run]]:
        """The paths that have changed, and the commands that may have changed them."""
        with self._runs_lock:
            known = len(self._runs)
            going_on = [
                run._replace(was_foreground=run.process.is_foreground) for run in self._runs if not run.process.is_gone
            ]
        changed = index.refresh()
        with self._runs_lock:
            runs, self._runs = self._runs, [*going_on, *self._runs[known:]]
        return changed, runs

    def _review(self, config: dict[str, Item], changed: set[str], runs: list[_Run]) -> None:
        before, self._holders = self._holders, set(map(self._holder_of, config))
        self._provisional &= self._holders
        if not runs:
            self._provisional -= {self._holder_of(path) for path in changed & config.keys()}
            return
        new = {path for path in self._holders - before if not self._is_at_top(path)}
        if any(run.was_foreground for run in runs):
            self._provisional |= new
        protected = self._holders.intersection(*(run.enforced.config for run in runs))
        for path in sorted(changed & config.keys()):
            if self._needs_a_look(path, config[path], protected, new | self._provisional):
                self._alerts.append(Advice(f"{config[path].name!r} changed while a command ran. {_CHECK_IT}"))

    def _targets_of(self, items: dict[str, Item]) -> set[str]:
        return {item.target for item in items.values() if self._is_inside(item.target)}

    def _is_inside(self, path: str) -> bool:
        return within_any(path, self._roots) and path not in self._roots

    def _is_at_top(self, path: str) -> bool:
        return os.path.dirname(path) in self._roots

    def _holder_of(self, path: str) -> str:
        """The outermost `.git`, `.vscode` or the like on the way to `path`, which may be `path` itself."""
        places = map(str, [*reversed(PurePosixPath(path).parents), path])
        inside = filter(self._is_inside, places)
        return next((place for place in inside if CONFIG_FOLDER_PATTERN.fullmatch(fold(os.path.basename(place)))), path)

    def _needs_a_look(self, path: str, item: Item, protected: set[str], new: set[str]) -> bool:
        """`protected` are the holders that every command's profile listed."""
        safety, holder = self._policy.grants.effective(), self._holder_of(path)
        if safety.read_only or (item.is_folder and not item.target):
            return False
        # The profile kept commands from these, so the change is the user's. A nested project can be swapped whole.
        if self._is_at_top(holder) and (holder in protected or (holder == path and item.name != ".git")):
            return False
        if within_any(path, lifted(safety.write_paths, self._policy.roots)):
            return False
        is_shipped = holder in new and is_project_config(item.name)
        return not (is_shipped or planted.is_harmless(path, item, self._roots, safety.git_settings))

    def _is_committed(self, path: str, item: Item) -> bool:
        """Whether it is denied only by the default rules and is just as git has it, which git shows anyway."""
        if item.is_folder or item.target or item.twin:
            return False
        if self._policy.protection.denying_rule(item.name) not in _DEFAULT_RULES:
            return False
        for project, index in self._indexes_above(path):
            stamps = stamp_of(path), stamp_of(index)
            if self._verdicts.get(path, ())[:2] != stamps:
                self._verdicts[path] = (*stamps, _is_in_index(path, os.path.relpath(path, project), index))
            return self._verdicts[path][2]
        return False

    def _indexes_above(self, path: str) -> Iterator[tuple[str, str]]:
        """The nearest repository first: its working folder, and its index."""
        for project in (str(parent) for parent in PurePosixPath(path).parents if within_any(str(parent), self._roots)):
            if os.path.isdir(marker := f"{project}/.git"):
                yield project, f"{marker}/index"
            elif os.path.isfile(marker):
                try:
                    yield project, os.path.join(project, read_small(marker).removeprefix("gitdir:").strip(), "index")
                except OSError:
                    return


def _is_in_index(path: str, name: str, index: str) -> bool:
    """Reads the index itself, since git obeys the workspace's settings and so must not run outside the sandbox.

    In versions 2 and 3 an entry ends with its object's id, two bytes that hold the length of its name, and that name
    (gitformat-index(5)). Version 4 shortens names, and then the file stays denied.
    """
    try:
        with parent_of(path) as (folder, last):
            content = os.fsencode(read_small(last, folder))
        if not os.path.isfile(index):
            return False
        with open(os.open(index, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            entries = file.read(_INDEX_BYTES) or b""
    except (OSError, ValueError):
        return False
    encoded = os.fsencode(name)
    at = entries.find(len(encoded).to_bytes(2) + encoded + b"\0")
    blob = b"blob %d\0" % len(content) + content
    return at > 0 and entries.endswith((hashlib.sha1(blob).digest(), hashlib.sha256(blob).digest()), 0, at)
