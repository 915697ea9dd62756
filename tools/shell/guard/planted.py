"""Which executable config that a command wrote can do no harm, and setting the rest aside."""

import os
import re
from collections.abc import Collection

from tools.base import git_config
from tools.base.protection import PACKAGE_PATTERN
from tools.shell.guard.index import Item
from tools.shell.runner.paths import parent_of, read_small, within_any

# What git-lfs installs in each clone.
_LFS_HOOK = re.compile(
    r"""#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (echo|printf) >&2( "([^"$`\\]|\\n)*")+; exit 2; \}\n"""
    r"""git lfs [a-z-]+ "\$@"\n?"""
)


def _read(path: str) -> str:
    with parent_of(path) as (folder, last):
        return read_small(last, folder)


def is_harmless(path: str, item: Item, roots: list[str], git_settings: Collection[str]) -> bool:
    """Whether its content makes no program run anything."""
    try:
        text, last = _read(path), os.path.basename(path)
        if git_config.is_config(item.name):
            return not git_config.needing_grants([], git_config.parse(text), item.name, git_settings)
    except (OSError, ValueError):
        return False
    if last == "commondir" and item.name.split("/")[-3:-2] == ["worktrees"]:
        return text.strip() in ("", "../..")
    if last == ".git" and text and "\0" not in text:
        # A pointer to a folder whose own hooks and config are watched.
        target = os.path.realpath(os.path.join(os.path.dirname(path), text.removeprefix("gitdir: ").rstrip("\r\n")))
        is_watched = re.search(r"/\.git/(modules/.+|worktrees/[^/]+)\Z", target)
        return bool(is_watched and within_any(target, roots) and not PACKAGE_PATTERN.fullmatch(f"{target}/"))
    return "/hooks/" in item.name and _LFS_HOOK.fullmatch(text) is not None


def keep_plain_settings(path: str, name: str, held: str) -> bool:
    """Give a repository whose config was set aside its remotes and branches back. True if a file was written."""
    try:
        with parent_of(path) as (folder, last):
            settings = git_config.parse(read_small(held, folder))
            text = git_config.render(setting for setting in settings if git_config.is_plain(setting, name))
            with open(os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder), "wb") as file:
                file.write(os.fsencode(text))
    except (OSError, ValueError):
        return False
    return True


def restore(path: str, held: str) -> None:
    """Give a file that was set aside its name back, unless another has taken it."""
    with parent_of(path) as (folder, last):
        os.link(held, last, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        os.unlink(held, dir_fd=folder)
