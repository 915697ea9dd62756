"""Which names inside a workspace are off limits. Both the file tools and the sandboxes ask here."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import bracex
from wcmatch import glob

# Programs outside the sandbox run what these say. Each is protected at any depth, with all below it.
CLIENT_CONFIGS = (
    ".mcp.json",
    ".vscode/mcp.json",
    ".vscode/tasks.json",
    ".cursor/mcp.json",
    ".claude/settings*.json",
    ".gemini/settings.json",
    ".codex/config.toml",
)
# These stand in a `.git` folder, and in those of its submodules and linked worktrees.
GIT_CONTROLS = ("hooks", "config", "config.worktree", "commondir")

_GLOB_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.IGNORECASE | glob.FORCEUNIX


class Rule(NamedTuple):
    """One line of `deny_paths`."""

    text: str
    # A glob for the whole path from the workspace's root.
    glob: str
    allows: bool
    folders_only: bool
    regex: re.Pattern[str]


def _compile(globs: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(glob.translate(list(globs), flags=_GLOB_FLAGS)[0]))


def _parse_rule(text: str) -> Rule:
    body = fold(text.strip().removeprefix("!").removeprefix("./"))
    folders_only = body.endswith("/")
    body = body.rstrip("/")
    whole_path = body.lstrip("/") if "/" in body else f"**/{body}"
    return Rule(text, whole_path, text.strip().startswith("!"), folders_only, _compile([whole_path]))


def fold(path: str) -> str:
    """One spelling for the names that a disk may take to be the same."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFKC", path).casefold()


@functools.cache
def _run_later_regex() -> re.Pattern[str]:
    git_folders = (".git", ".git/modules/**", ".git/worktrees/*")
    names = [*CLIENT_CONFIGS, *(f"{folder}/{name}" for folder in git_folders for name in GIT_CONTROLS)]
    return _compile(f"**/{name}{below}" for name in names for below in ("", "/**"))


class Protection:
    """Judges paths that are relative to a root, use `/` and hold no `.` or `..` step."""

    def __init__(self, deny_paths: Iterable[str], own_files: Iterable[Path] = ()) -> None:
        lines = (line for rule in deny_paths for line in bracex.expand(rule, keep_escapes=True))
        self.rules = tuple(_parse_rule(line) for line in lines if line.strip(" \t!/") and line[0] != "#")
        # Real paths of the server's own settings and program, which must stay as they are.
        self.own_files = tuple(own_files)
        self._denying_folder = functools.lru_cache(maxsize=4096)(self._first_denied_folder)

    def denying_rule(self, path: str, is_folder: bool = False) -> str | None:
        """The `deny_paths` line that covers `path`, if any. As in git, nothing below a denied folder is allowed."""
        parent = path.rpartition("/")[0]
        if parent and (inherited := self._denying_folder(parent)):
            return inherited
        return self._own_rule(path, is_folder)

    def _first_denied_folder(self, path: str) -> str | None:
        folders = itertools.accumulate(path.split("/"), lambda above, step: f"{above}/{step}")
        return next(filter(None, (self._own_rule(folder, True) for folder in folders)), None)

    def _own_rule(self, path: str, is_folder: bool) -> str | None:
        folded = fold(path)
        for rule in reversed(self.rules):
            if (is_folder or not rule.folders_only) and rule.regex.match(folded):
                return None if rule.allows else rule.text
        return None

    def runs_later(self, path: str, is_folder: bool = False) -> bool:
        """Whether a program outside the sandbox takes orders from `path`."""
        folded = fold(path)
        if not folded.startswith(".") and "/." not in folded:
            return False
        if not is_folder and folded.rpartition("/")[2] == ".git":
            return True
        return _run_later_regex().match(folded) is not None
