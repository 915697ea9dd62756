"""Makes the files that hold large contents."""

import contextlib
import os
import sys
from pathlib import Path

_FICLONE = 0x40049409


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def clone(descriptor: int, file: Path) -> bool:
    """On APFS, btrfs and XFS, a copy can share the original's blocks."""
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), open(file, "xb", opener=open_private) as copy:
            fcntl.ioctl(copy, _FICLONE, descriptor)
            return True
    elif sys.platform == "darwin":
        import ctypes

        current_folder = -2
        if ctypes.CDLL(None).fclonefileat(descriptor, current_folder, os.fsencode(file), 0) == 0:
            # A clone has the original's flags and mode, which might keep us from removing it.
            os.chflags(file, 0)
            file.chmod(0o600)
            return True
    file.unlink(missing_ok=True)
    return False
