"""Keeps git's records of the user's worktrees outside the sandbox. They hold the staged work and the branch."""

import contextlib
import os
import shutil
import sys
from collections.abc import Collection
from typing import NamedTuple

from tools.base.git_config import pointer_target
from tools.shell.advice.advice import Advice
from tools.shell.runner.paths import parent_of, read_small, within_any
from tools.workspace.protection.listing import Entry

if sys.platform == "win32":
    raise ImportError("not for Windows")

_RECORDS = ("HEAD", "commondir", "gitdir", "index")


class _Worktree(NamedTuple):
    # Its `.git` file.
    marker: str
    # Each record is held open. Git replaces them by renaming, so that keeps the last version at no cost.
    descriptors: dict[str, int]


class OutsideWorktrees:
    def __init__(self) -> None:
        # By the folder of its records.
        self._known: dict[str, _Worktree] = {}

    @property
    def markers(self) -> tuple[str, ...]:
        return tuple(sorted(worktree.marker for worktree in self._known.values()))

    @property
    def records(self) -> tuple[str, ...]:
        return tuple(f"{folder}/{name}" for folder in sorted(self._known) for name in _RECORDS)

    def review(self, entries: dict[str, Entry], writable: Collection[str], *, restores: bool) -> list[Advice]:
        """With `restores`, a record that has gone comes back, unless its worktree has gone too."""
        alerts = []
        for folder, worktree in list(self._known.items()):
            if not _points_at(worktree.marker, folder) or within_any(worktree.marker, writable):
                self._forget(folder)
            elif restores and self._restore(folder, worktree):
                sentence = f"Git's records of the user's worktree {os.path.dirname(worktree.marker)} were removed"
                alerts.append(Advice(f"{sentence} while a command ran. They are back."))
        for folder in {os.path.dirname(path) for path, entry in entries.items() if entry.kind == "worktree"}:
            if folder not in self._known and (marker := _marker_of(folder)) and not within_any(marker, writable):
                self._known[folder] = _Worktree(marker, {})
            if folder in self._known:
                self._hold_open(folder)
        return alerts

    def _hold_open(self, folder: str) -> None:
        descriptors = self._known[folder].descriptors
        for name in _RECORDS:
            with contextlib.suppress(OSError), parent_of(f"{folder}/{name}") as (parent, _):
                fresh = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
                if name in descriptors:
                    os.close(descriptors[name])
                descriptors[name] = fresh

    @staticmethod
    def _restore(folder: str, worktree: _Worktree) -> bool:
        has_restored = False
        for name, descriptor in worktree.descriptors.items():
            with contextlib.suppress(OSError), parent_of(f"{folder}/{name}", create=True) as (parent, _):
                made = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent)
                with open(made, "wb") as copy, open(descriptor, "rb", closefd=False) as original:
                    original.seek(0)
                    shutil.copyfileobj(original, copy)
                has_restored = True
        return has_restored

    def _forget(self, folder: str) -> None:
        for descriptor in self._known.pop(folder).descriptors.values():
            os.close(descriptor)

    def close(self) -> None:
        for folder in list(self._known):
            self._forget(folder)


def _marker_of(folder: str) -> str:
    """It must point back, or a command could have any file named `.git` made readable."""
    with contextlib.suppress(OSError, ValueError):
        marker = os.path.realpath(os.path.join(folder, read_small(f"{folder}/gitdir").strip()))
        if os.path.basename(marker) == ".git" and _points_at(marker, folder):
            return marker
    return ""


def _points_at(marker: str, folder: str) -> bool:
    try:
        return pointer_target(marker, read_small(marker)) == folder
    except (OSError, ValueError):
        return False
