"""Getting written bytes onto the disk, so that they survive a power cut."""

import contextlib
import os
import sys


def flush_to_disk(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There, fsync leaves the bytes in the drive's cache, which may write them late and in any order (fsync(2)).
        # Network disks refuse the stronger call.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    getattr(os, "fdatasync", os.fsync)(descriptor)
