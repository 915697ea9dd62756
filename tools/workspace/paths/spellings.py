"""Whether a disk also finds its files under names that they do not have.

A mount covers one name. On a disk that ignores letter case, or that keeps NTFS short names, `.ENV` or `ENV~1` may
reach the file below a mount on `.env`. So mounts cannot be trusted to protect files there.
"""

import contextlib
import ctypes
import functools
import itertools
import os
import sys
from collections.abc import Iterator

from tools.workspace.paths.disks import Disks

_SAMPLE_NAMES = 20


def has_other_spellings(path: str) -> bool:
    """Whether the disk of this file or folder has such names. Always False except on Linux. It may block."""
    try:
        return sys.platform == "linux" and _probe(path, os.lstat(path).st_dev)
    except OSError:
        return path != (parent := os.path.dirname(path)) and has_other_spellings(parent)


@functools.lru_cache(maxsize=4096)
def _probe(path: str, device: int) -> bool:
    """`device` only keeps the answer from being reused for another disk that is mounted there later."""
    # Where Linux's own file systems ignore case, all spellings share one directory entry, and so one mount.
    with contextlib.closing(Disks([path])) as disks:
        if disks.mounts().get(path):
            return False
    return _is_ntfs(path) or any(_answers_to_another_name(*os.path.split(sample)) for sample in _samples(path))


def _is_ntfs(path: str) -> bool:
    """Both of Linux's NTFS drivers have this attribute. Older Pythons on musl have no `os.getxattr`."""
    return bool(ctypes.CDLL(None).getxattr(os.fsencode(path), b"system.ntfs_attrib", None, ctypes.c_size_t(0)) > 0)


def _samples(path: str) -> Iterator[str]:
    """Names on the same disk to try: some in the folder, its own, and those of the folders above it."""
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        yield from (entry.path for entry in itertools.islice(entries, _SAMPLE_NAMES))
    while not os.path.ismount(path):
        yield path
        path = os.path.dirname(path)


def _answers_to_another_name(folder: str, name: str) -> bool:
    stem, extension = os.path.splitext(name.upper())
    others = (name.swapcase(), f"{stem.replace('.', '').replace(' ', '')[:6]}~1{extension[:4]}")
    found = {other for other in others if other != name and os.path.lexists(os.path.join(folder, other))}
    try:
        return bool(found and found - set(os.listdir(folder)))
    except OSError:
        return True
