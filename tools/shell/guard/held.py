"""Setting a version of a protected file aside, and putting it back when the user says that it was theirs."""

import contextlib
import itertools
import os
from collections.abc import Collection
from pathlib import Path

from tools.base import git_config
from tools.base.errors import ToolError, cause_of
from tools.base.protection import HELD
from tools.base.storage import digest
from tools.base.wording import readable
from tools.shell.guard.store import Store
from tools.shell.guard.versions import Version, read_version, write_version
from tools.shell.runner.paths import parent_of


def rename_aside(path: str) -> str:
    """Give the file a name that nothing obeys, and return that name."""
    with parent_of(path) as (folder, last):
        names = (f"{last}{f'.{count}' if count > 1 else ''}{HELD}" for count in itertools.count(1))
        held = next(name for name in names if not os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False))
        # A folder made read-only must not shield what was put in it.
        if not os.access(".", os.W_OK, dir_fd=folder):
            os.chmod(".", os.stat(folder).st_mode | 0o700, dir_fd=folder)
        os.rename(last, held, src_dir_fd=folder, dst_dir_fd=folder)
    return held


def keep(
    store: Store, path: str, name: str, version: Version, programs: Collection[str], held: str, left: Version | None
) -> str:
    """Save a version where no command can change or delete it. Returns the value of a request to put it back.

    `held` is the name of its copy in the workspace, and `left` is what now stands at `path`. Raises OSError.
    """
    value = f"{name} {digest(path, version.digest)[:16]}"
    store.save(value, version, path=path, name=name, programs=[*programs], held=held, left=left and left.digest)
    return value


def put_back(state: Path, value: str) -> None:
    """Answer a request with yes. It works with no server running."""
    store = Store(state)
    if not (found := store.load(value)):
        raise ToolError(f"The version that was set aside is no longer kept. Its copy ends in {HELD}: rename that.")
    version, record = found
    path = record["path"]
    # First, or a guard would set it aside again.
    store.trust(record["name"], [version.digest, *record["programs"]])
    try:
        wanted, now = version, read_version(path)
        if now and now.digest not in (record["left"], version.digest):
            wanted = _keeping_later_work(path, record, version, now)
        write_version(path, wanted)
        held = os.path.join(os.path.dirname(path), record["held"])
        if record["held"] and (copy := read_version(held)) and copy.digest == version.digest:
            with parent_of(held) as (folder, last):
                os.unlink(last, dir_fd=folder)
    except OSError as error:
        raise ToolError(f"{readable(path)} could not be put back: {cause_of(error)}.") from None


def _keeping_later_work(path: str, record: dict[str, object], version: Version, now: Version) -> Version:
    """What to write in place of a file that has changed again since. Git's config takes both changes."""
    if git_config.is_config(str(record["name"])) and now.data is not None and not now.is_link:
        with contextlib.suppress(ValueError):
            settings = git_config.parse(version.text)
            return now.with_text(git_config.merge(now.text, [], git_config.needing_grants([], settings, path, ())))
    rename_aside(path)
    return version


def rename_back(state: Path, path: str) -> None:
    """For a file that an earlier release set aside. It kept no copy, and its request was for `write`."""
    if Store(state).has("set aside", path):
        return
    with contextlib.suppress(OSError), parent_of(path) as (folder, last):
        os.link(last + HELD, last, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        os.unlink(last + HELD, dir_fd=folder)
