"""Learns whether commands looked at a masked file. A program that is refused may say nothing, and go on without it.

A refused `open` raises no event. But the kernel can mark a mount as idle, and takes the mark away when any path leads
to that mount. So a second mount lies over the mask, and asking for it to expire tells whether it is still marked.
"""

import contextlib
import sys

from tools.shell.runner.confinement import mounts

if sys.platform != "linux":
    raise ImportError("only for Linux")


class Tripwires:
    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._paths: list[str] = []
        # Our mounts by id, each with the path that it was laid for.
        self._laid: dict[int, str] = {}
        self._tripped: set[str] = set()

    def renew(self, paths: list[str]) -> list[int]:
        """Watch `paths` from now on. Returns the indexes of those that were looked at since the last call."""
        self.lift()
        tripped, self._tripped, self._paths = self._tripped, set(), paths
        self.lay()
        return [index for index, path in enumerate(paths) if path in tripped]

    def lay(self) -> None:
        for path in self._paths:
            with contextlib.suppress(OSError):
                with mounts.opened(path, self._stage) as mask:
                    if mounts.mount_at(mask) is None:
                        continue
                    mounts.bind(mask, mask, mounts.READ_ONLY)
                with mounts.opened(path, self._stage) as top:
                    self._laid[mounts.mount_at(top) or 0] = path
                mounts.expire(path, self._stage)

    def lift(self) -> None:
        """Leave only the masks, as `Masks` expects."""
        points = mounts.mount_points() if self._laid else {}
        for mount, path in self._laid.items():
            with contextlib.suppress(OSError):
                if mount in points and not mounts.expire(point := points[mount].removeprefix(self._stage), self._stage):
                    self._tripped.add(path)
                    mounts.detach(point, self._stage)
        self._laid.clear()
