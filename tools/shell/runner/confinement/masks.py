"""The mounts that protect files inside the workspace."""

import contextlib
import hashlib
import os
import stat
import sys
from collections.abc import Callable

from tools.shell.runner.confinement import mounts
from tools.shell.runner.confinement.mounts import NO_DEVICES, READ_ONLY, bind, mount_new, opened
from tools.shell.runner.paths import within_any
from tools.shell.runner.wire import Protected

if sys.platform != "linux":
    raise ImportError("only for Linux")

# tar does not open an empty file, and so would store one without a word.
_UNREADABLE_CONTENT = b"denied\n"


class Masks:
    def __init__(self, new_root: str) -> None:
        self._new_root = new_root
        self.folder = -1
        # Our mounts by id: the key of `Protected` that asked for each, and a mask's content.
        self._made: dict[int, tuple[str, bytes | None]] = {}

    def keep_files_at(self, path: str) -> None:
        with opened(path, self._new_root, os.mkdir) as target:
            mount_new("tmpfs", target, "mode=700")
        with opened(path, self._new_root) as folder:
            self.folder = os.dup(folder)

    def protect(self, protected: Protected) -> None:
        """Take away the mounts that are no longer wanted, and add those that are missing."""
        points = mounts.mount_points()
        self._made = {mount: made for mount, made in self._made.items() if mount in points}
        # A name that is a mount point anywhere in the namespace cannot be renamed or removed. Mounted in the
        # host's view, a pin adds no boundary in the sandbox, across which moves and hard links would fail.
        steps: list[tuple[str, dict[str, bytes | None], str, Callable[[int, bytes | None], bool]]] = [
            ("pinned", dict.fromkeys(protected["pinned"]), "", _pin),
            ("read_only", dict.fromkeys(protected["read_only"]), self._new_root, _make_read_only),
            ("linked", protected["linked"], self._new_root, self._link),
            ("masked", protected["masked"], self._new_root, self.mask),
            ("closed", dict.fromkeys(protected["closed"]), self._new_root, _close),
        ]
        present: dict[tuple[str, str], bytes | None] = {}
        for kind, wanted, below, _ in reversed(steps):
            for mount, (made_as, content) in list(self._made.items()):
                if made_as == kind:
                    path = points[mount].removeprefix(below)
                    if path in wanted:
                        present[kind, path] = content
                    elif not within_any(path, protected["closed"]):
                        del self._made[mount]
                        with contextlib.suppress(OSError):
                            mounts.detach(path, below or "/")
        # A mount that was taken away may have carried others with it.
        if not self._made.keys() <= mounts.mount_points().keys():
            self.protect(protected)
            return
        for kind, wanted, below, cover in steps:
            self._add(
                kind, {path: c for path, c in wanted.items() if present.get((kind, path), ...) != c}, below, cover
            )

    def _add(
        self, kind: str, missing: dict[str, bytes | None], below: str, cover: Callable[[int, bytes | None], bool]
    ) -> None:
        def add(path: str, target: int) -> None:
            if cover(target, missing[path]):
                with opened(path, below or "/") as top:
                    if (mount := mounts.mount_at(top)) is not None:
                        self._made[mount] = kind, missing[path]

        mounts.apply(add, missing, below or "/")

    def _link(self, target: int, text: bytes | None) -> bool:
        assert text
        name = b"link-" + text
        with contextlib.suppress(FileExistsError):
            os.symlink(text, name, dir_fd=self.folder)
        with opened(os.fsdecode(name), f"/proc/self/fd/{self.folder}/.") as source:
            bind(source, target, READ_ONLY)
        return True

    def mask(self, target: int, content: bytes | None) -> bool:
        """Without content it is a file or folder that cannot be opened, which no program takes for an absent one."""
        mode = os.fstat(target).st_mode
        if stat.S_ISDIR(mode):
            return _close(target, None)
        # Git compares the bit that makes a file executable.
        mode = 0 if content is None else 0o644 | (mode & 0o111 if stat.S_ISREG(mode) else 0)
        content = _UNREADABLE_CONTENT if content is None else content
        # The file must keep its name: nothing can be mounted over one that has none.
        name = f"{mode}-{hashlib.sha256(content).hexdigest()}"
        new = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with contextlib.suppress(FileExistsError), open(os.open(name, new, 0, dir_fd=self.folder), "wb") as file:
            file.write(content)
            os.fchmod(file.fileno(), mode)
        with opened(name, f"/proc/self/fd/{self.folder}/.") as source:
            bind(source, target, READ_ONLY | NO_DEVICES)
        return True


def _close(folder: int, _: object) -> bool:
    mount_new("tmpfs", folder, "mode=0", READ_ONLY)
    return True


def _make_read_only(target: int, _: object) -> bool:
    if os.fstatvfs(target).f_flag & os.ST_RDONLY:
        return False
    bind(target, target, READ_ONLY)
    return True


def _pin(target: int, _: object) -> bool:
    if mounts.mount_at(target) is not None:
        return False
    bind(target, target, 0)
    return True
