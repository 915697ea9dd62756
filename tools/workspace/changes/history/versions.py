"""What a path held at one moment, and one step from such a version to the next."""

import hashlib
import os
import stat
import struct
from typing import NamedTuple

from tools.workspace.tree.scan import changed_at, is_recent

# A version with one of these flags is opaque: only its name and inode are known, and it is never read or entered.
DENIED, SECRET_ALIAS, SKIPPED, CACHE, HOLDS_SECRET = 1, 2, 4, 8, 512
OPAQUE = DENIED | SECRET_ALIAS | SKIPPED | CACHE | HOLDS_SECRET
# A command wrote it, so as a hook or config it may have been planted.
BY_COMMAND = 16
# The last change only added to its end, as to a log.
GROWING = 32
# It kept changing while it was read, so no copy was kept.
BEING_WRITTEN = 1024
# Only on the `before` of a deletion: it, or a file in it, was saved again first, and that version was never seen.
SAVED_AGAIN = 2048
# The flags below are only on the `after` of a step.
# It is older than the command during which it appeared at this path, so it was renamed.
RENAMED = 64
# No longer recorded. Earlier releases set one of these two bits where the user saved the file too, or may have.
MAYBE_SAVED_BY_USER = 128 | 256

_DIGEST_BYTES = 16
_FIELDS = struct.Struct("<IqqqH")
# Where a packed version's digest starts, as SQL counts.
DIGEST_AT = _FIELDS.size + 1
_INT64 = 2**63 - 1


class Version(NamedTuple):
    # The kind and the permissions, as in `st_mode`.
    mode: int
    size: int = 0
    mtime: int = 0
    inode: int = 0
    flags: int = 0
    # Of a file's content or a link's target. None if that was not read.
    digest: bytes | None = None

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_opaque(self) -> bool:
        return bool(self.flags & OPAQUE)

    @property
    def is_entered(self) -> bool:
        """Whether it is a folder whose entries are recorded too."""
        return self.is_folder and not self.is_opaque

    @property
    def can_be_made(self) -> bool:
        return self.digest is not None or self.is_entered

    @property
    def identity(self) -> tuple[int, int, int]:
        """Survives a rename, but no write."""
        return self.inode, self.size, self.mtime

    def flagged(self, flags: int) -> "Version":
        """With these flags too."""
        return Version(self.mode, self.size, self.mtime, self.inode, self.flags | flags, self.digest)


class Step(NamedTuple):
    """None stands for no file. A move has a `source`, and what was moved is its `after`. Paths are real ones."""

    path: str
    before: Version | None
    after: Version | None
    source: str | None = None


def version_of(info: os.stat_result, flags: int = 0, digest: bytes | None = None) -> Version:
    if stat.S_ISDIR(info.st_mode):
        return Version(info.st_mode, 0, 0, info.st_ino & _INT64, flags)
    inode, size, mtime = identity_of(info)
    return Version(info.st_mode, size, mtime, inode, flags, digest)


def identity_of(info: os.stat_result) -> tuple[int, int, int]:
    """A file's `Version.identity`."""
    # SQLite's integers end in the year 2262.
    mtime = info.st_mtime_ns
    return info.st_ino & _INT64, info.st_size, mtime if -_INT64 < mtime < _INT64 else 0


def fingerprint_of(info: os.stat_result) -> int:
    """Differs after any change. Zero if the file changed so lately that another change might not show."""
    if is_recent(changed_at(info)):
        return 0
    return hash((info.st_ino, info.st_ctime_ns, info.st_mtime_ns, info.st_size, info.st_mode)) or 1


def same_content(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    if stat.S_IFMT(one.mode) != stat.S_IFMT(other.mode):
        return False
    if one.is_folder and not (one.is_opaque and other.is_opaque):
        return one.is_opaque == other.is_opaque or one.inode == other.inode
    if one.digest and other.digest:
        return one.digest == other.digest
    return one.identity == other.identity


def same(one: Version | None, other: Version | None) -> bool:
    if one is None or other is None:
        return one is other
    return same_content(one, other) and one.mode == other.mode and not has_other_names(one, other)


def has_other_names(one: Version, other: Version) -> bool:
    """Whether a skipped folder has changed, even if that ended its being skipped, as the loss of a pyvenv.cfg does.

    A skipped folder's size is a checksum of its names, and any other folder's is zero.
    """
    return one.is_folder and other.is_folder and one.size != other.size


def digest_of(data: bytes) -> bytes:
    return finish(hashlib.sha256(data))


def finish(hasher: "hashlib._Hash") -> bytes:
    """The digest of what a SHA-256 has been given so far."""
    return hasher.digest()[:_DIGEST_BYTES]


def digests_of(data: bytes, size: int) -> tuple[bytes, bytes]:
    """Of the first `size` bytes and of all, in one pass."""
    hasher = hashlib.sha256(memoryview(data)[:size])
    start = finish(hasher)
    hasher.update(memoryview(data)[size:])
    return start, finish(hasher)


def pack(version: Version | None) -> bytes | None:
    return _FIELDS.pack(*version[:5]) + (version.digest or b"") if version else None


def unpack(data: bytes | None) -> Version | None:
    if data is None:
        return None
    mode, size, mtime, inode, flags = _FIELDS.unpack_from(data)
    return Version(mode, size, mtime, inode, flags, data[_FIELDS.size :] or None)
