"""Mounting by descriptor, so that no link which a command has made is ever followed."""

import contextlib
import ctypes
import errno
import os
import re
import struct
import sys
from collections.abc import Callable, Iterable, Iterator

from tools.shell.runner import kernel
from tools.shell.runner.paths import parent_of

if sys.platform != "linux":
    raise ImportError("only for Linux")

# mount() and mount_setattr() agree on these four.
READ_ONLY, NO_SETUID, NO_DEVICES, NO_EXEC = 1, 2, 4, 8
MS_PRIVATE = 1 << 18

_AT_EMPTY_PATH, _AT_RECURSIVE = 0x1000, 0x8000
_OPEN_TREE_CLONE = 1
_MOVE_BY_DESCRIPTORS = 0x44
_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_STATX_ATTR_MOUNT_ROOT, _STATX_MNT_ID = 0x2000, 0x1000
_PLACE = os.O_PATH | os.O_NOFOLLOW


@contextlib.contextmanager
def opened(path: str, below: str = "/", create: Callable[..., None] | None = None) -> Iterator[int]:
    with parent_of(path, below=below, create=create is not None) as (folder, name):
        if create:
            with contextlib.suppress(FileExistsError):
                create(name, dir_fd=folder)
        place = os.open(name or ".", _PLACE, dir_fd=folder)
    try:
        yield place
    finally:
        os.close(place)


def restrict(mount: int, attributes: int, flags: int = 0) -> None:
    settings = struct.pack("QQQQ", attributes, 0, MS_PRIVATE if flags else 0, 0)
    kernel.call("mount_setattr", mount, "", _AT_EMPTY_PATH | flags, settings, len(settings))


def clone(source: int, *, recursive: bool) -> int:
    flags = _OPEN_TREE_CLONE | _AT_EMPTY_PATH | os.O_CLOEXEC | (_AT_RECURSIVE if recursive else 0)
    return kernel.call("open_tree", source, "", flags)


def bind(source: int, target: int, attributes: int) -> None:
    copy = clone(source, recursive=True)
    try:
        restrict(copy, attributes, _AT_RECURSIVE)
        kernel.call("move_mount", copy, "", target, "", _MOVE_BY_DESCRIPTORS)
    finally:
        os.close(copy)


def mount_new(kind: str, target: int, options: str, flags: int = NO_DEVICES) -> None:
    kernel.call("mount", kind, f"/proc/self/fd/{target}", kind, NO_SETUID | flags, options)


def detach(path: str, below: str) -> None:
    with parent_of(path, below=below) as (folder, name):
        kernel.call("umount2", f"/proc/self/fd/{folder}/{name}", _DETACH | _UMOUNT_NOFOLLOW)


def mount_at(place: int) -> int | None:
    """The id of the mount whose top this is, if any."""
    found = ctypes.create_string_buffer(256)
    kernel.call("statx", place, "", _AT_EMPTY_PATH, _STATX_MNT_ID, found)
    is_top = struct.unpack_from("Q", found, 8)[0] & _STATX_ATTR_MOUNT_ROOT
    return struct.unpack_from("Q", found, 144)[0] if is_top else None


def mount_points() -> dict[int, str]:
    """Where each mount is now. It follows its file when that is renamed."""
    with open("/proc/self/mountinfo", "rb") as file:
        rows = [line.split(b" ", 5) for line in file]
    return {
        int(row[0]): os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), row[4]))
        for row in rows
    }


def apply(change: Callable[[str, int], object], paths: Iterable[str], below: str) -> None:
    for path in sorted(paths):
        try:
            with opened(path, below) as target:
                change(path, target)
        except OSError as error:
            # It has gone or moved since the server saw it, and the server will hear of that.
            if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                raise OSError(error.errno, error.strerror, path) from None
