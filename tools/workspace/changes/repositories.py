"""What undo must know about git's files, which are otherwise saved like any others."""

import hashlib
import os
import re
import struct

_SEPARATOR = re.escape(os.sep)
_GIT_FOLDER = re.compile(rf".*?{_SEPARATOR}\.git(?={_SEPARATOR}|\Z)", re.DOTALL)
# A bare repository, as linked worktrees often have. A checkout may have such a name too, so only git's own files count.
_BARE_FOLDER = re.compile(
    r".*?(\.git|/\.bare)(?=/((worktrees/[^/]+/)?([A-Z_]*HEAD|COMMIT_EDITMSG|index|logs/HEAD)\Z|(config|packed-refs)\Z"
    r"|hooks/|objects/([0-9a-f]{2}|pack|info)(/|\Z)|(logs/)?refs/))",
    re.DOTALL,
)
_OBJECTS = re.compile(r"/((modules/.+/)?(lfs/)?objects)(/|\Z)", re.DOTALL)
_INDEX = re.compile(r"/((modules/.+|worktrees/[^/]+)/)?index\Z", re.DOTALL)
_SETTINGS = re.compile(r"/((modules/.+|worktrees/[^/]+)/)?(config(\.worktree)?\Z|(hooks|info)(/|\Z))", re.DOTALL)
# Two times, the device and the inode come before an entry's mode; the owner and the size come after it.
_MODE_AT, _HASH_AT = 24, 40
_EXTENDED = 0x40


def git_folder_of(path: str) -> str | None:
    found = _GIT_FOLDER.match(path) or _BARE_FOLDER.match(path) if ".git" in path or ".bare" in path else None
    return found[0] if found else None


def within_git(path: str) -> str:
    """Such as "/refs/stash". Empty for a path that is not in a repository's own folder."""
    folder = git_folder_of(path)
    return path[len(folder) :].replace(os.sep, "/") if folder else ""


def is_repository(folder: str) -> bool:
    return git_folder_of(os.path.join(folder, "HEAD")) is not None


def is_object(path: str) -> bool:
    return _OBJECTS.match(within_git(path)) is not None


def is_index(path: str) -> bool:
    return path.endswith("index") and _INDEX.match(within_git(path)) is not None


def is_setting(path: str) -> bool:
    """Whether it is a config, a hook or the like, which does not depend on the repository's refs and index."""
    return _SETTINGS.match(within_git(path)) is not None


def is_lock(path: str) -> bool:
    """Bringing one of these back would stop git from working."""
    return path.endswith(".lock") and bool(within_git(path))


def stage_the_same(one: bytes, other: bytes) -> bool:
    """Whether two indexes differ only in their cache of file times, which even `git status` rewrites."""
    for hash_bytes in (20, 32):
        if (staged := _staged(one, hash_bytes)) is not None:
            return staged == _staged(other, hash_bytes)
    return False


def _staged(index: bytes, hash_bytes: int) -> bytes | None:
    """A digest of the modes, hashes, flags and paths. None if this is no index with hashes of that length."""
    try:
        signature, version, count = struct.unpack_from(">4sII", index)
        if signature != b"DIRC" or version not in (2, 3, 4):
            return None
        parts, at = [], 12
        for _ in range(count):
            flags = at + _HASH_AT + hash_bytes
            name = flags + (4 if index[flags] & _EXTENDED else 2)
            # In version 4 a number comes first, which may be zero. Before it, entries are padded to 8 bytes.
            end = index.index(0, name + 1 if version == 4 else name)
            parts += [index[at + _MODE_AT : at + _MODE_AT + 4], index[at + _HASH_AT : end]]
            at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
        while at < len(index) - hash_bytes:
            extension, size = struct.unpack_from(">4sI", index, at)
            # Extensions in capitals are caches. The others, such as a split index's link, hold entries.
            if not extension.isupper():
                parts.append(index[at : at + 8 + size])
            at += 8 + size
    except (struct.error, IndexError, ValueError):
        return None
    return hashlib.sha256(b"".join(parts)).digest() if at == len(index) - hash_bytes else None
