"""Lets git inside the sandbox change its plain settings, although the real config is out of its reach.

Git writes a config through a lock file beside whatever the name links to. So commands find a link, mounted on the
config, that leads to a copy. What they change there is carried over to the real file, unless it names a program.
"""

import contextlib
import os
import stat
import sys
from collections.abc import Collection, Iterator

from tools.base import git_config
from tools.base.grants import Grants
from tools.base.wording import temporary_name
from tools.shell.advice.advice import Advice
from tools.shell.guard.versions import Version, read_version, write_version
from tools.shell.runner.paths import parent_of, within_any

if sys.platform == "win32":
    raise ImportError("not for Windows")

_REQUESTS_AT_ONCE = 3


class GitCopies:
    def __init__(self, grants: Grants) -> None:
        self._grants = grants
        # Listings and snapshots pass over such a name. A repository's two configs each need a copy.
        self._prefix = os.urandom(6).hex()
        # For each config, the text that its copy had when the two last agreed.
        self._agreed: dict[str, str] = {}
        self._blocked: set[str] = set()
        self._has_outdated_copies = False
        self.refusals: list[Advice] = []

    @property
    def links(self) -> dict[str, bytes | None]:
        """Each config that has a copy, with the text of the link to that."""
        return {path: os.fsencode(self._name(path)) for path in self._agreed}

    @property
    def is_behind(self) -> bool:
        return bool(self._blocked) or self._has_outdated_copies

    def is_copy(self, name: str) -> bool:
        return self._prefix in name and name.endswith(".tmp")

    def _name(self, config: str) -> str:
        return temporary_name(self._prefix + ("worktree" if config.endswith(".worktree") else ""))

    def _copy_of(self, config: str) -> str:
        return os.path.join(os.path.dirname(config), self._name(config))

    def forget_below(self, folders: Collection[str]) -> None:
        """For disks that have stalled, where removing a copy would hang."""
        self._agreed = {path: text for path, text in self._agreed.items() if not within_any(path, folders)}

    def sync(self, configs: dict[str, str], *, in_foreground: bool = False) -> bool:
        """`configs` has the name of each by its path. Any other loses its copy. True if a real one was written."""
        self._has_outdated_copies = False
        for path in self._agreed.keys() - configs.keys():
            del self._agreed[path]
            with contextlib.suppress(OSError), parent_of(self._copy_of(path)) as (folder, name):
                os.unlink(name, dir_fd=folder)
        was_blocked, self._blocked, has_written = self._blocked, set(), False
        for path, name in configs.items():
            try:
                has_written |= self._sync(path, name, in_foreground)
            except FileExistsError:
                self._blocked.add(path)
                if path in was_blocked:
                    self._refuse(Advice(f"A change to {name} is not saved yet, since git's lock file is there."))
            except OSError:
                # With no copy, as on a full disk, the config is simply read-only.
                self._agreed.pop(path, None)
        return has_written

    def _sync(self, path: str, name: str, in_foreground: bool) -> bool:
        real, copy = read_version(path), read_version(self._copy_of(path))
        if real is None or real.data is None or real.is_link:
            raise OSError("not a config that can be copied")
        is_sound = copy is not None and copy.data is not None and not copy.is_link
        has_written = False
        if copy and is_sound and self._agreed.get(path, copy.text) != copy.text:
            with _git_lock(path):
                real = read_version(path) or real
                text = self._carried_over(name, real.text, self._agreed[path], copy)
                if has_written := text != real.text:
                    _write_in_place(path, os.fsencode(text))
                    real = real.with_text(text)
            self._agreed[path] = copy.text
        if not copy or copy.digest != real.digest:
            # Git does not wait for a lock, so taking the copy's now could make the running command fail.
            if in_foreground and is_sound and path in self._agreed:
                self._has_outdated_copies = True
                return has_written
            with _git_lock(self._copy_of(path)):
                # If git has written it again meanwhile, that change is carried over first.
                if read_version(self._copy_of(path)) != copy:
                    raise FileExistsError
                write_version(self._copy_of(path), real)
        self._agreed[path] = real.text
        return has_written

    def _carried_over(self, name: str, real: str, agreed: str, copy: Version) -> str:
        try:
            old, new = git_config.parse(agreed), git_config.parse(copy.text)
            refused = git_config.needing_grants(old, new, name, self._grants.effective().git_settings)
            left_out = {setting.key for setting in refused}
            # A second `git init` tests the disk by changing the config's mode, which does not show on a link.
            if copy.mode & stat.S_IXOTH:
                left_out.add("core.filemode")
            if not left_out and real == agreed:
                return copy.text
            merged = git_config.merge(real, *([one for one in side if one.key not in left_out] for side in (old, new)))
        except ValueError:
            self._refuse(Advice(f"{name} was left as it was, since git could not have read the new text."))
            return real
        for setting in refused[:_REQUESTS_AT_ONCE]:
            sentence = f"The git setting {setting.key} was NOT saved, since it might name a program."
            self._refuse(Advice(f"{sentence} For one command, `git -c` works.", ("git", str(setting))))
        return merged

    def _refuse(self, advice: Advice) -> None:
        if advice not in self.refusals:
            self.refusals.append(advice)


@contextlib.contextmanager
def _git_lock(path: str) -> Iterator[None]:
    """Raises FileExistsError while git holds it."""
    with parent_of(f"{path}.lock") as (folder, name):
        os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
        try:
            yield
        finally:
            os.unlink(name, dir_fd=folder)


def _write_in_place(path: str, data: bytes) -> None:
    """A rename would take the mount away. With the padding, the file is a whole config after each step."""
    with parent_of(path) as (folder, name):
        descriptor = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    with open(descriptor, "wb") as file:
        file.write(data.ljust(os.fstat(descriptor).st_size, b"\n"))
        file.truncate(len(data))
