"""Makes commands' changes to the workspace for them, since Landlock lets them make none themselves.

The kernel reads a call's path again after the keeper has, and a command can change it in between. So a call that the
keeper lets through must be harmless wherever it leads, and the keeper makes all others itself, on the path it checked.
It is not confined, so it follows no link. Each method returns GO_AHEAD for a path that is not its business.
"""

import ctypes
import errno
import fcntl
import os
import stat
import struct
import sys
from collections.abc import Callable

from tools.shell.runner import kernel
from tools.shell.runner.confinement.landlock import brokered_places
from tools.shell.runner.paths import folded, within
from tools.shell.runner.wire import Plan

if sys.platform != "linux":
    raise ImportError("only for Linux")

GO_AHEAD, DONE = -1, -2

_HOW = struct.Struct("QQQ")
_CURRENT_FOLDER, _HOW_BYTES = ctypes.c_long(-100), ctypes.c_long(_HOW.size)
_NO_SYMLINKS, _FOLLOW_SOURCE = 4, 0x400
_FOLDER = os.O_PATH | os.O_DIRECTORY
# `openat` ignores flags that it does not know, where `openat2` fails.
_KNOWN_FLAGS = 0o37777703
CREATING = os.O_CREAT | (os.O_TMPFILE & ~os.O_DIRECTORY)
_ENCODING = sys.getfilesystemencoding()


class WouldBlockError(OSError):
    """The file is a FIFO with no reader, or someone has a lease on it. The keeper must not wait, so it tries again."""


class Deputy:
    def __init__(self, plan: Plan, stage: str) -> None:
        self._stage = stage
        self._syscall = ctypes.PyDLL(None, use_errno=True).syscall
        self._openat2 = ctypes.c_long(kernel.number("openat2"))
        self.follow(plan)

    def follow(self, plan: Plan) -> None:
        holes = [*plan["hidden"], *plan["secrets"], *plan["readable"]]
        # The deepest first. Holes are folded, since a disk may take another spelling for the same name.
        self._places = [
            (f"{place.rstrip('/')}/", tuple(f"{folded(hole)}/" for hole in holes if within(hole, place)))
            for place in sorted(brokered_places(plan), reverse=True)
        ]

    @property
    def is_needed(self) -> bool:
        return bool(self._places)

    def covers(self, path: str) -> bool:
        for place, holes in self._places:
            if path.startswith(place):
                return not holes or not f"{folded(path)}/".startswith(holes)
        return False

    def _holds_a_hole(self, path: str) -> bool:
        return any(hole.startswith(f"{folded(path)}/") for _, holes in self._places for hole in holes)

    def _open(self, path: str, flags: int, mode: int = 0) -> int:
        name, how = (self._stage + path).encode(_ENCODING, "surrogateescape"), _HOW.pack(flags, mode, _NO_SYMLINKS)
        descriptor: int = self._syscall(self._openat2, _CURRENT_FOLDER, name, how, _HOW_BYTES)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), "the file cannot be opened")
        return descriptor

    def _parent(self, path: str) -> tuple[int, str]:
        """A final slash stays on the name, so that the kernel gives it its usual meaning."""
        cut = path.rindex("/", 0, -1) + 1
        return self._open(path[:cut], _FOLDER), path[cut:]

    def open(self, path: str, flags: int, mode: int) -> int:
        if flags & os.O_PATH or not self.covers(f"{path}/" if flags & os.O_DIRECTORY else path):
            return GO_AHEAD
        # With O_EXCL the file is new, so nothing can make the call wait.
        added = 0 if flags & os.O_NONBLOCK or _is_exclusive(flags) else os.O_NONBLOCK
        try:
            descriptor = self._open(path, flags & _KNOWN_FLAGS | added | os.O_NOCTTY, mode if flags & CREATING else 0)
        except OSError as error:
            if added and (error.errno == errno.EAGAIN or (error.errno == errno.ENXIO and self._is_fifo(path))):
                raise WouldBlockError from None
            raise
        if added:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
        return descriptor

    def _is_fifo(self, path: str) -> bool:
        return stat.S_ISFIFO(os.lstat(self._stage + path).st_mode)

    def change(self, path: str, action: Callable[..., None], *arguments: int) -> int:
        """Call `action` as `os.mkdir` or `os.unlink` is called."""
        if not self.covers(path):
            return GO_AHEAD
        folder, name = self._parent(path)
        try:
            action(name, *arguments, dir_fd=folder)
        finally:
            os.close(folder)
        return DONE

    def link(self, source: str, path: str) -> int:
        return self._join("linkat", source, path, 0)

    def rename(self, source: str, path: str, flags: int) -> int:
        return self._join("renameat2", source, path, flags)

    def _join(self, call: str, source: str, path: str, flags: int) -> int:
        is_from_inside, is_to_inside = self.covers(source), self.covers(path)
        if not (is_from_inside or is_to_inside):
            return GO_AHEAD
        if is_from_inside != is_to_inside:
            # Commands change things unseen out there. Programs answer EXDEV by copying.
            os.lstat(self._stage + source)
            raise OSError(errno.EXDEV, "the workspace counts as a disk of its own")
        if self._holds_a_hole(source.rstrip("/")) or self._holds_a_hole(path.rstrip("/")):
            raise OSError(errno.EBUSY, "it holds something that commands may not reach")
        old_folder, old = self._parent(source)
        try:
            return self.change(path, lambda name, dir_fd: _call(call, old_folder, old, dir_fd, name, flags))
        finally:
            os.close(old_folder)

    def hold_unnamed(self, link: str) -> int | None:
        """The deleted or O_TMPFILE file that a link in /proc leads to, if it lay where we act. The caller closes it."""
        place = os.open(link, os.O_PATH)
        found = os.fstat(place)
        if stat.S_ISREG(found.st_mode) and not found.st_nlink and self._covers_open(place):
            return place
        os.close(place)
        return None

    def name_unnamed(self, place: int, path: str) -> int:
        source = f"/proc/self/fd/{place}"
        return self.change(path, lambda name, dir_fd: _call("linkat", -100, source, dir_fd, name, _FOLLOW_SOURCE))

    def _covers_open(self, place: int) -> bool:
        path = os.readlink(f"/proc/self/fd/{place}")
        return path.startswith(self._stage) and self.covers(path.removeprefix(self._stage))

    def remove_too_deep(self, link: str, name: bytes, action: Callable[..., None]) -> int:
        """A tree too deep to have a path holds nothing that we protect, and must stay removable."""
        folder = os.open(link, _FOLDER)
        above = os.dup(folder)
        try:
            while True:
                try:
                    if not self._covers_open(above):
                        return GO_AHEAD
                    break
                except OSError as error:
                    if error.errno != errno.ENAMETOOLONG:
                        raise
                below, above = above, os.open("..", _FOLDER, dir_fd=above)
                os.close(below)
            action(name, dir_fd=folder)
        finally:
            os.close(above)
            os.close(folder)
        return DONE


def _is_exclusive(flags: int) -> bool:
    return flags & (os.O_CREAT | os.O_EXCL) == os.O_CREAT | os.O_EXCL


def _call(name: str, *arguments: object) -> None:
    kernel.call(name, *arguments)
