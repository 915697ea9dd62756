"""The overlay mounts through which commands read the user's package caches, and write to a layer of their own."""

import contextlib
import os
import sys

from tools.shell.runner import kernel
from tools.shell.runner.confinement import mounts
from tools.shell.runner.confinement.mounts import NO_DEVICES, NO_SETUID, opened

if sys.platform != "linux":
    raise ImportError("only for Linux")

_MS_REMOUNT = 1 << 5
# Without an index or xino, the kernel lets the lower layer change between mounts.
_OPTIONS = "userxattr,index=off,xino=off"


class Overlays:
    """Mounts each cache in the new root, and brings the mounts up to date before each command.

    An overlay does not notice changes to its lower layer, which the user's own programs make at any time. It goes on
    showing files that were deleted, and hiding files that were missing when a command last looked for them.
    """

    def __init__(self, layers: dict[str, str], new_root: str) -> None:
        """`layers` holds each cache's path, with the folder that takes commands' changes to it."""
        self._layers, self._new_root = layers, new_root
        # The folder below each mounted overlay. While it is open, no new folder can get its inode number.
        self._lower: dict[str, int] = {}

    def mount(self, path: str) -> None:
        with (
            opened(path) as lower,
            opened(f"{self._layers[path]}/upper") as upper,
            opened(f"{self._layers[path]}/work") as work,
            opened(path, self._new_root, os.mkdir) as target,
        ):
            layers = {"lowerdir": lower, "upperdir": upper, "workdir": work}
            options = "".join(f"{key}=/proc/self/fd/{fd}," for key, fd in layers.items())
            mounts.mount_new("overlay", target, options + _OPTIONS)
            self._lower[path] = os.dup(lower)

    def refresh(self) -> None:
        for path, lower in list(self._lower.items()):
            # The cache may be gone, or a command may have moved the folder that holds its mount.
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(lower), os.lstat(path)):
                    self._forget_names(path)
                else:
                    # The user has deleted the cache and made a new one.
                    mounts.detach(path, self._new_root)
                    os.close(self._lower.pop(path))
                    self.mount(path)

    def _forget_names(self, path: str) -> None:
        """A remount makes the kernel drop every cached name that no process is using."""
        with opened(path, self._new_root) as target:
            if mounts.mount_at(target) is not None:
                kernel.call("mount", None, f"/proc/self/fd/{target}", None, _MS_REMOUNT | NO_SETUID | NO_DEVICES, None)

    def close(self) -> None:
        while self._lower:
            os.close(self._lower.popitem()[1])
