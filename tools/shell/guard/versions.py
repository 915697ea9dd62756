"""Reading and replacing a protected file while commands can rename it, or put a link or a FIFO in its place."""

import contextlib
import hashlib
import os
import stat
import sys
from typing import NamedTuple

from tools.base.limits import MIB
from tools.base.wording import temporary_name
from tools.shell.runner.paths import parent_of

if sys.platform == "win32":
    raise ImportError("not for Windows")

_LARGEST_BYTES = 16 * MIB


class Version(NamedTuple):
    """What one path held."""

    # As in `st_mode`.
    mode: int
    # A file's content, or a link's text. None for anything else, and for a file that is too large or unreadable.
    data: bytes | None
    # It covers the kind of file and whether it is executable, since git runs only an executable hook.
    digest: str

    @property
    def text(self) -> str:
        return os.fsdecode(self.data or b"")

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    def with_text(self, text: str) -> "Version":
        return version_of(self.mode, os.fsencode(text))


def version_of(mode: int, data: bytes) -> Version:
    kind = stat.S_IFMT(mode) | (mode & stat.S_IXUSR if stat.S_ISREG(mode) else 0)
    return Version(mode, data, hashlib.sha256(b"%d:%b" % (kind, data)).hexdigest()[:32])


def read_version(path: str) -> Version | None:
    """None if nothing has that name."""
    try:
        with parent_of(path) as (folder, name):
            return _read(folder, name)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _read(folder: int, name: str) -> Version:
    info = os.lstat(name, dir_fd=folder)
    try:
        if stat.S_ISLNK(info.st_mode):
            return version_of(info.st_mode, os.readlink(os.fsencode(name), dir_fd=folder))
        if stat.S_ISREG(info.st_mode) and info.st_size <= _LARGEST_BYTES:
            with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
                return version_of(info.st_mode, file.read(info.st_size) or b"")
    except OSError as error:
        if isinstance(error, FileNotFoundError):
            raise
    # Its content is unknown, so it is told from others by its inode and, unless it is a folder, its last change.
    changed_at = 0 if stat.S_ISDIR(info.st_mode) else info.st_ctime_ns
    return version_of(info.st_mode, b"%d %d" % (info.st_ino, changed_at))._replace(data=None)


def write_version(path: str, version: Version) -> None:
    """Replace what is at `path` in one step. Missing folders are made."""
    assert version.data is not None
    temporary = temporary_name(os.urandom(6).hex())
    with parent_of(path, create=True) as (folder, name):
        try:
            if version.is_link:
                os.symlink(version.text, temporary, dir_fd=folder)
            else:
                with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                    file.write(version.data)
                    os.fchmod(file.fileno(), stat.S_IMODE(version.mode))
            os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
            raise
