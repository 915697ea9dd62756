"""New files that a program outside the sandbox would obey. No mount can cover a name before it exists."""

import hashlib
import itertools
import os
import re

from tools.base.protection import fold
from tools.shell.access.git import read_small
from tools.shell.guard.index import Item, is_in_package
from tools.shell.runner.paths import parent_of, within_any

HELD = ".held"

# What `git init`, `clone`, `remote add` and the like write. None of these settings names a program.
_PLAIN_SETTINGS = {
    "core": "repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode|worktree"
    "|autocrlf|eol|quotepath|sparsecheckout|sparsecheckoutcone",
    "extensions": "objectformat|refstorage|worktreeconfig|relativeworktrees|partialclone",
    "remote": "url|pushurl|fetch|push|tagopt|mirror|promisor|partialclonefilter",
    "branch": "remote|pushremote|merge|rebase|description|vscode-merge-base",
    "submodule": "url|active|branch",
    "user": "name|email",
    "init": "defaultbranch",
    "pull": "rebase|ff",
    "push": "default|autosetupremote",
    "commit": "gpgsign",
    "gc": "auto",
    "index": "sparse",
    "lfs": "repositoryformatversion",
}
_SECTION = re.compile(r'\[(\w+)(?: "[^"\\]*")?\]', re.ASCII)
# No continued line, and no `helper::address`.
_SETTING = re.compile(r"([\w-]+)[ \t]*=(?!.*::)[^\\\r]*", re.ASCII)


def plain_lines(config: str) -> tuple[list[str], bool]:
    """The lines of a git config that are known to run nothing, and whether those are all of them."""
    kept, is_whole, keys = [], True, ""
    for line in config.split("\n"):
        text = line.strip(" \t")
        if text.lstrip().startswith("["):
            section = _SECTION.fullmatch(text)
            keys = _PLAIN_SETTINGS.get(section[1].lower(), "") if section else ""
            is_plain = bool(keys)
        else:
            setting = _SETTING.fullmatch(text)
            is_plain = text[:1] in "#;" or bool(setting and setting[1].lower() in keys.split("|"))
        if is_plain:
            kept.append(line)
        is_whole &= is_plain
    return kept, is_whole


def _is_git_config(item: Item) -> bool:
    return fold(item.name).endswith(("/config", "/config.worktree")) and "/hooks/" not in item.name


def is_inert(item: Item) -> bool:
    return item.is_folder or item.name.endswith(HELD) or ("/hooks/" in item.name and item.name.endswith(".sample"))


def fingerprint(path: str, item: Item) -> bytes | None:
    """Of a hook or a client's config. Git's pointers and settings mean something else in another place."""
    if is_inert(item) or _is_git_config(item) or fold(os.path.basename(path)) in (".git", "commondir"):
        return None
    try:
        return hashlib.sha256(os.fsencode(_read(path))).digest()
    except OSError:
        return None


def _read(path: str) -> str:
    with parent_of(path) as (folder, last):
        return read_small(last, folder)


def is_harmless(path: str, item: Item, roots: list[str]) -> bool:
    if is_inert(item):
        return True
    try:
        text, last = _read(path), os.path.basename(path)
    except FileNotFoundError:
        return True
    except OSError:
        return False
    if _is_git_config(item):
        return plain_lines(text)[1]
    if last == "commondir":
        return text.strip() in ("", "../..") and item.name.split("/")[-3:-2] == ["worktrees"]
    if last == ".git" and "\0" not in text:
        # A pointer to a folder whose own hooks and config are watched.
        target = os.path.realpath(os.path.join(os.path.dirname(path), text.removeprefix("gitdir: ").rstrip("\r\n")))
        is_watched = re.search(r"/\.git/(modules/.+|worktrees/[^/]+)\Z", target) and not is_in_package(f"{target}/")
        return not text or bool(is_watched and within_any(target, roots))
    return False


def hold(path: str, item: Item) -> str:
    """Rename it to something that nothing obeys, and return that name. A git config keeps its plain settings."""
    with parent_of(path) as (folder, last):
        names = (f"{last}{f'.{count}' if count > 1 else ''}{HELD}" for count in itertools.count(1))
        held = next(name for name in names if not os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False))
        # A folder made read-only must not shield what was put in it.
        place = f"/proc/self/fd/{folder}"
        if not os.access(place, os.W_OK):
            os.chmod(place, os.stat(place).st_mode | 0o700)
        os.rename(last, held, src_dir_fd=folder, dst_dir_fd=folder)
        if _is_git_config(item) and not item.target:
            kept = os.fsencode("\n".join(plain_lines(read_small(held, folder))[0]))
            with open(os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder), "wb") as file:
                file.write(kept)
    return held
