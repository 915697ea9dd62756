"""When a file was made. A disk reuses inodes at once, so only this tells a renamed folder from a new one."""

import ctypes
import functools
import os
import struct
import sys
from collections.abc import Callable

# File times come from a clock that lags by up to one tick, and some disks round them down to two seconds.
_TICK, _SECOND = 20_000_000, 1_000_000_000
# From statx(2).
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _STATX_BYTES, _BTIME_AT = -100, 0x100, 0x800, 256, 80


def existed_before(path: str, moment: int) -> bool:
    """`moment` is in nanoseconds since the epoch. False where the disk keeps no birth time."""
    born = _birth_time(path)
    return born > 0 and born + (_TICK if born % _SECOND else 2 * _SECOND) < moment


def _birth_time(path: str) -> int:
    if statx := _statx():
        found = ctypes.create_string_buffer(_STATX_BYTES)
        failed = statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found)
        seconds, nanoseconds = struct.unpack_from("=qI", found, _BTIME_AT)
        is_known = not failed and struct.unpack_from("=I", found)[0] & _STATX_BTIME
        return int(seconds * _SECOND + nanoseconds) if is_known else 0
    try:
        info = os.lstat(path)
    except OSError:
        return 0
    return int(getattr(info, "st_birthtime", info.st_ctime if sys.platform == "win32" else 0) * _SECOND)


@functools.cache
def _statx() -> Callable[..., int] | None:
    """Python's `stat` gives no birth time on Linux."""
    return getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
