"""The keeper's rules for a command's writes. Paths are real ones, as the sandbox sees them.

A write to an ordinary path goes ahead. One to a protected file of the user's is refused. Any other to a protected or
denied name is made here, and the very file that the command got is journalled. Each method raises the OSError that
the caller gets, or returns GO_AHEAD if the call is still to be made, DONE, or a descriptor for the caller.
"""

import contextlib
import errno
import functools
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from typing import Final

from tools.shell.runner import kernel
from tools.shell.runner.paths import folded, parent_of, read_small, within_any
from tools.shell.runner.wire import Plan, Protected, Tracing, pinned_folders
from tools.shell.runner.writes import git_config, journal
from tools.shell.runner.writes.deputy import DONE, GO_AHEAD
from tools.shell.runner.writes.worktrees import Worktrees
from tools.shell.runner.writes.written import Written

if sys.platform != "linux":
    raise ImportError("only for Linux")

_EXCHANGE = 2
_PATTERNS_THAT_MATTER: Final = ("config_folder", "denied_file", "denied_folder")
_REPEAT_SECONDS = 0.02
# The inode of a folder that we may not look at. It counts as the protected one.
_UNKNOWN = -1


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def _folder_inode(path: str) -> int:
    try:
        return os.lstat(os.path.dirname(path)).st_ino
    except PermissionError:
        return _UNKNOWN
    except OSError:
        return 0


def _version_at(path: str) -> journal.Version | None:
    """Raises if a folder on the way is closed: a command could open it again between our check and the change."""
    try:
        with parent_of(path) as (folder, name), journal.place_of(name, folder) as place:
            return journal.version_of(place)
    except (FileNotFoundError, NotADirectoryError):
        return None


class Writes:
    def __init__(self, plan: Plan, tracing: Tracing) -> None:
        self.stage: str = plan["stage"] if plan["has_namespaces"] else ""
        self.written: Written = Written(tracing["journal"])
        self._worktrees = Worktrees(plan, self._name)
        # The deepest first, as one may hold another.
        self._trees = sorted(((f"{root}/", name) for root, name in tracing["trees"].items()), reverse=True)
        self._hidden = [path for path in plan["hidden"] if within_any(path, tracing["trees"])]
        # Each is compiled on first use, which most sandboxes never come to.
        self._is_config = functools.partial(re.fullmatch, tracing["config"])
        self._is_config_parent = functools.partial(re.fullmatch, tracing["config_parent"])
        self._is_in_config_folder = functools.partial(re.fullmatch, tracing["config_folder"])
        self._is_in_package = functools.partial(re.fullmatch, tracing["package"])
        self._is_denied_file = functools.partial(re.fullmatch, tracing["denied_file"])
        self._may_matter = functools.partial(re.fullmatch, "|".join(tracing[key] for key in _PATTERNS_THAT_MATTER))
        # Protected paths that no pattern finds, such as the server's own files.
        self._listed: tuple[str, ...] = ()
        self._is_denied_folder = functools.partial(re.fullmatch, tracing["denied_folder"])
        # Each with the inode of its folder: a command may move a project away, and build another in its place.
        self._read_only: dict[str, int] = {}
        self._pinned: dict[str, int] = {}
        self._lifted: list[str] = []
        self._git_settings: list[str] = []
        self._last_refusal = ("", 0.0)

    def protect(self, protected: Protected) -> Protected:
        """Returns the part that still holds. The server saw the workspace a moment ago, and commands have run since."""
        self.written.update(protected["changeable"], protected["released"])
        outdated = {path for path in protected["users"] if not self.written.is_the_users(path)}
        protected["masked"] = {path: content for path, content in protected["masked"].items() if path not in outdated}
        protected["pinned"] = {path: above for path, above in protected["pinned"].items() if path not in outdated}
        protected["read_only"] = [path for path in protected["read_only"] if path not in outdated]
        self._read_only = {path: _folder_inode(path) for path in protected["read_only"]}
        self._pinned = {path: _folder_inode(path) for path in pinned_folders(protected)}
        self._lifted, self._git_settings = protected["lifted"], protected["git_settings"]
        listed = (*self._read_only, *self._pinned)
        self._listed = tuple(path for path in listed if not self._is_in_config_folder(self._name(path)))
        return protected

    def is_ordinary(self, path: str) -> bool:
        """A quick proof that no rule concerns the path itself."""
        return not (name := self._name(path)) or not (self._may_matter(name) or path.startswith(self._listed))

    def is_ordinary_move(self, source: str, path: str) -> bool:
        """A quick proof that no rule concerns either path, nor what a folder might bring along."""
        if not (self.is_ordinary(source) and self.is_ordinary(path)):
            return False
        name = self._name(path)
        return not name or self._is_in_package(name) is not None

    def _name(self, path: str) -> str:
        """The path as the patterns know it, or "" if it is not in the workspace."""
        for root, prefix in self._trees:
            if path.startswith(root) and not (self._hidden and within_any(path, self._hidden)):
                return folded(prefix + path[len(root) :])
        return ""

    def _kind(self, path: str, file_type: int = stat.S_IFREG) -> str:
        """Either "denied" or "config", or "" for an ordinary path."""
        if not (name := self._name(path)):
            return ""
        if (self._is_denied_folder if file_type == stat.S_IFDIR else self._is_denied_file)(name):
            return "denied"
        if not self._is_in_config_folder(name) or self._is_in_package(name) or within_any(path, self._lifted):
            return ""
        if name.endswith(journal.INERT_ENDINGS):
            return ""
        is_pointer = file_type != stat.S_IFDIR and f"/{name}".endswith("/.git")
        is_linked_parent = file_type == stat.S_IFLNK and self._is_config_parent(name)
        return "config" if is_pointer or is_linked_parent or self._is_config(name) else ""

    def _parent(self, path: str) -> contextlib.AbstractContextManager[tuple[int, str]]:
        return parent_of(path, below=self.stage or "/")

    def _type_of(self, path: str) -> int:
        try:
            return stat.S_IFMT(os.lstat(self.stage + path).st_mode)
        except OSError:
            return 0

    def _refusal(self, kind: str, value: str, code: int = errno.EROFS) -> OSError:
        """The journal tells the server, since the program may say nothing."""
        if self._last_refusal[0] != value or time.monotonic() > self._last_refusal[1]:
            self._last_refusal = value, time.monotonic() + _REPEAT_SECONDS
            with contextlib.suppress(OSError):
                self.written.note("refused", kind, value)
        return _error(code)

    def _is_read_only(self, path: str) -> bool:
        while path and path not in self._read_only:
            path = path.rpartition("/")[0]
        return bool(path) and _folder_inode(path) in (self._read_only[path], _UNKNOWN)

    def _require_writable(self, path: str) -> None:
        if self._is_read_only(path):
            raise self._refusal("write", path)

    def _require_removable(self, path: str) -> None:
        """Also for a path that is about to be replaced."""
        self._require_writable(path)
        if path in self._pinned and _folder_inode(path) in (self._pinned[path], _UNKNOWN):
            raise _error(errno.EBUSY)
        if self._kind(path) == "config":
            version = _version_at(self.stage + path)
            if version and version.digest and not self.written.is_theirs(version):
                raise self._refusal("write", path)

    def _spare_worktree(self, path: str, *, removing: bool) -> None:
        if "/worktrees/" in path and (records := self._worktrees.endangered(path, removing=removing)):
            raise self._refusal("worktree", records, errno.EBUSY)

    def open(self, path: str, flags: int, mode: int) -> int:
        if flags & (os.O_PATH | os.O_DIRECTORY):
            return GO_AHEAD
        if path.endswith("mcp.json") and (draft := self._draft(path, flags)) is not None:
            return draft
        self._require_writable(path)
        self._spare_worktree(path, removing=False)
        if not (kind := self._kind(path)):
            return GO_AHEAD
        with self._parent(path) as (folder, last), contextlib.ExitStack() as stack:
            try:
                place = stack.enter_context(journal.place_of(last, folder))
            except FileNotFoundError:
                if not flags & os.O_CREAT:
                    raise
                # Exclusive, in case the user has just saved it.
                descriptor = os.open(last, flags | os.O_EXCL, mode, dir_fd=folder)
            else:
                if not self.written.is_theirs(journal.version_of(place)):
                    if kind == "denied":
                        return GO_AHEAD
                    raise self._refusal("write", path)
                descriptor = os.open(f"/proc/self/fd/{place}", flags & ~os.O_NOFOLLOW)
        try:
            self.written.add(descriptor, path, kind == "denied")
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def _draft(self, path: str, flags: int) -> int | None:
        """Dev servers rewrite the user's MCP configs at each start, mostly unchanged, and die if they cannot.

        So they write to a file in memory. If it ends up different from the real one, that is reported as a refusal.
        """
        if flags & (os.O_TRUNC | os.O_EXCL) != os.O_TRUNC or self._kind(path) != "config":
            return None
        version = _version_at(self.stage + path)
        if not version or self._type_of(path) != stat.S_IFREG or self.written.is_theirs(version):
            return None
        return self.written.draft(path, version.digest, flags & (os.O_ACCMODE | os.O_APPEND))

    def make(self, path: str, file_type: int, mode: int = 0, target: bytes = b"") -> int:
        """A folder, a link to `target`, or a special file."""
        if file_type == stat.S_IFDIR and "/worktrees/" in path:
            self._worktrees.note_folder(path)
        if not (kind := self._kind(path, file_type)) and not self._is_read_only(path):
            return GO_AHEAD
        if self._type_of(path):
            raise _error(errno.EEXIST)
        self._require_writable(path)
        if file_type != stat.S_IFLNK and (file_type, kind) != (stat.S_IFDIR, "config"):
            # Commands could never enter a denied folder again.
            raise self._refusal("denied name", path, errno.EACCES) if kind == "denied" else _error(errno.EPERM)
        with self._parent(path) as (folder, last):
            # A link gets its name only once it is in the journal, which other sandboxes read too.
            made = f"{os.urandom(4).hex()}{journal.HELD}" if file_type == stat.S_IFLNK else last
            if file_type == stat.S_IFLNK:
                os.symlink(target, os.fsencode(made), dir_fd=folder)
            else:
                os.mkdir(made, mode, dir_fd=folder)
            try:
                with journal.place_of(made, folder) as place:
                    self.written.add(place, path, kind == "denied")
                    if made != last:
                        os.link(made, last, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
                        os.unlink(made, dir_fd=folder)
            except OSError:
                (os.unlink if file_type == stat.S_IFLNK else os.rmdir)(made, dir_fd=folder)
                raise
        return DONE

    def remove(self, path: str) -> None:
        self._spare_worktree(path, removing=True)
        if self._is_read_only(path) and not self._type_of(path):
            raise _error(errno.ENOENT)
        self._require_removable(path)

    def link(self, source: str, path: str) -> None:
        """A second name would let a file change unseen. Programs answer EXDEV by copying."""
        self._require_writable(path)
        if self._kind(path, stat.S_IFLNK) or self._kind(source) == "config" or self._is_read_only(source):
            raise _error(errno.EXDEV)

    def rename(self, source: str, path: str, flags: int) -> int:
        if source == f"{path}.lock" and git_config.is_config(self._name(path)) and self._kind(path) == "config":
            return self._commit_git_config(path)
        self.remove(source)
        self._spare_worktree(path, removing=bool(flags & _EXCHANGE))
        self._require_removable(path)
        if flags & _EXCHANGE:
            if self._arriving_kind(source, path) or self._arriving_kind(path, source):
                raise _error(errno.EXDEV)
            return GO_AHEAD
        if not (kind := self._arriving_kind(source, path)):
            return GO_AHEAD
        # The keeper is not confined, so it takes files only from the workspace.
        if not self._name(source):
            raise _error(errno.EXDEV)
        with self._parent(source) as (old_folder, old), self._parent(path) as (folder, last):
            with journal.place_of(old, old_folder) as place:
                found = os.fstat(place)
                if self._kind(source) == "denied" and not self.written.is_theirs(journal.version_of(place)):
                    if kind == "denied":
                        return GO_AHEAD
                    raise _error(errno.EBUSY)
                if stat.S_IFMT(found.st_mode) not in (stat.S_IFDIR, stat.S_IFLNK, stat.S_IFREG) or (
                    found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode)
                ):
                    raise _error(errno.EXDEV)
                self.written.add(place, path, kind == "denied")
            kernel.call("renameat2", old_folder, old, folder, last, flags)
        return DONE

    def _arriving_kind(self, source: str, path: str) -> str:
        """What the moved file would become. A folder must not bring files that the journal has not followed."""
        if not (name := self._name(path)):
            return ""
        was = self._name(source)
        comes_unwatched = (not was or self._is_in_package(f"{was}/")) and not self._is_in_package(f"{name}/")
        comes_unwatched = comes_unwatched or within_any(source, self._lifted)
        is_denied = self._is_denied_file(name) or self._is_denied_folder(name)
        if not (comes_unwatched or is_denied or self._is_in_config_folder(name)):
            return ""
        if not (file_type := self._type_of(source)):
            raise _error(errno.ENOENT)
        kind = self._kind(path, file_type)
        if file_type == stat.S_IFDIR:
            if kind == "denied":
                raise self._refusal("denied name", path, errno.EACCES)
            # `mv` then copies it, file by file.
            if any(self._gains_protection(source, path, *move) for move in self._files_below(source, path)):
                raise _error(errno.EXDEV)
        return kind

    def _files_below(self, source: str, path: str) -> Iterator[tuple[str, int]]:
        folders = [""]
        try:
            for folder in folders:
                with os.scandir(self.stage + source + folder) as entries:
                    for entry in entries:
                        below = f"{folder}/{entry.name}"
                        if not entry.is_dir(follow_symlinks=False):
                            yield below, stat.S_IFLNK if entry.is_symlink() else stat.S_IFREG
                        elif not self._is_in_package(f"{self._name(path + below)}/"):
                            folders.append(below)
                            yield below, stat.S_IFDIR
        except OSError:
            raise _error(errno.EXDEV) from None

    def _gains_protection(self, folder: str, to: str, below: str, file_type: int) -> bool:
        source, path = folder + below, to + below
        kind, name = self._kind(path, file_type), self._name(path)
        # Moved into a config folder, a file may get another role. Git moves submodules' repositories whole.
        was = f"/{self._name(folder)}"
        is_repository = "/.git/modules/" in f"/{name}" and (was.endswith("/.git") or "/.git/modules/" in was)
        changes_role = kind == "config" and self._is_in_config_folder(self._name(to)) and not is_repository
        return bool(kind) and bool(changes_role or self._kind(source, file_type) != kind)

    def _commit_git_config(self, path: str) -> int:
        """Git writes a whole new config to a lock file, and renames that. We check it, and write what we checked."""
        with parent_of(path) as (folder, last):
            version = _version_at(path)
            try:
                with self._parent(path) as (inside, _):
                    text = read_small(f"{last}.lock", inside)
                new, old = git_config.parse(text), git_config.parse(read_small(last, folder) if version else "")
            except (OSError, ValueError):
                raise self._refusal("write", path) from None
            if needed := git_config.needing_grants(old, new, self._name(path), self._git_settings):
                refusals = [self._refusal("git", str(setting), errno.EPERM) for setting in needed[:5]]
                raise refusals[0]
            self._replace(folder, last, os.fsencode(text))
            with journal.place_of(last, folder) as place:
                if version is None or self.written.is_theirs(version):
                    self.written.add(place, path, is_denied=False)
                else:
                    self.written.note("checked", *journal.version_of(place))
            os.unlink(f"{last}.lock", dir_fd=folder)
        return DONE

    @staticmethod
    def _replace(folder: int, last: str, data: bytes) -> None:
        mode = os.stat(f"{last}.lock", dir_fd=folder, follow_symlinks=False).st_mode & 0o666
        fresh = f"{last}.{os.urandom(4).hex()}.tmp"
        try:
            with open(os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                os.fchmod(file.fileno(), mode)
                file.write(data)
            os.rename(fresh, last, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(fresh, dir_fd=folder)
            if error.errno != errno.EBUSY:
                raise
            # It is under our own mount, which has to stay. With the padding it is a whole config after each step.
            with open(os.open(last, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=folder), "wb") as file:
                file.write(data.ljust(os.fstat(file.fileno()).st_size, b"\n"))
                file.truncate(len(data))

    def hold_unreviewed(self) -> None:
        """Set aside what commands planted where a client or git would obey it first: at the top of the workspace."""

        def is_urgent(path: str) -> bool:
            name = self._name(path)
            if name.startswith(".git/") or name == ".git":
                return name.startswith(".git/hooks/")
            return bool(self._is_in_config_folder(name.partition("/")[0])) and self._kind(path, stat.S_IFLNK) != ""

        self.written.hold_unreviewed(is_urgent)
