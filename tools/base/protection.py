"""Which names inside a workspace are off limits. Both the file tools and the sandboxes ask here."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import bracex

from tools.base.globs import any_of, name_regex, path_regex, split_glob

# "Executable config" is a file that makes a program outside the sandbox run something, so agents may not change it.
# Each of these is protected at any depth, with everything below it.
CLIENT_CONFIGS = (
    ".mcp.json",
    ".vscode/mcp.json",
    ".vscode/tasks.json",
    ".cursor/mcp.json",
    ".claude/settings*.json",
    ".gemini/settings.json",
    ".codex/config.toml",
)
# Many repositories and scaffolds ship some of these, so a new project in a subfolder may come with them.
PROJECT_CONFIGS = (
    *(".cursor/hooks.json", ".github/hooks", ".gemini/hooks", ".codex/hooks.json"),
    *(".claude/hooks", ".claude/agents", ".claude/commands", ".claude/skills"),
    *(".vscode/settings.json", ".devcontainer", ".devcontainer.json", ".idea"),
)
# A repository, and those of its submodules and linked worktrees.
_GIT_FOLDERS = (".git", ".git/modules/**", ".git/worktrees/*")
_GIT_CONTROLS = ("hooks", "config", "config.worktree", "commondir")
GIT_CONFIGS = tuple(f"{folder}/{name}" for folder in _GIT_FOLDERS for name in _GIT_CONTROLS)
EXECUTABLE_CONFIGS = (*CLIENT_CONFIGS, *PROJECT_CONFIGS, *GIT_CONFIGS)

# Renaming one of these folders, or putting a link in its place, would swap the config inside it.
CLIENT_FOLDERS = frozenset(name.partition("/")[0] for name in (*CLIENT_CONFIGS, *PROJECT_CONFIGS) if "/" in name)
CONFIG_FOLDERS = CLIENT_FOLDERS | {".git"}
# Those of agents' clients. Unlike `.vscode` and `.github`, ordinary work seldom adds to them.
AGENT_FOLDERS = CLIENT_FOLDERS - {".vscode", ".github"}
_CONFIG_PARENTS = (*CONFIG_FOLDERS, ".git/modules", ".git/modules/**", ".git/worktrees", ".git/worktrees/**")

# Packages ship editor settings and env files by accident. Nothing reads them there, so commands may change them.
# Only package managers need that, so the file tools make no such exception.
PACKAGE_FOLDERS = ("node_modules", "site-packages")
_TEMPLATES = ("example", "sample", "template", "dist")
DEFAULT_DENY_PATHS = (".env", ".env.*", *(f"!.env{part}.{end}" for part in ("", ".*") for end in _TEMPLATES), "!.env/")
# The guard sets a planted file aside under its own name with this ending.
HELD = ".held"
# Nothing obeys a file with such a name, wherever it lies.
_INERT_ENDINGS = (HELD, ".sample")


class Rule(NamedTuple):
    """One line of `deny_paths`."""

    text: str
    # A glob for each name on the way from the workspace's root.
    steps: tuple[str, ...]
    allows: bool
    folders_only: bool
    regex: re.Pattern[str]


def _parse_rule(text: str) -> Rule:
    body = fold(text.strip().removeprefix("!").removeprefix("./"))
    steps = split_glob(body.rstrip("/"))
    return Rule(text, steps, text.strip().startswith("!"), body.endswith("/"), any_of([path_regex(steps)], True))


def _with_held_versions(rule: Rule) -> list[Rule]:
    """Setting a denied file aside must not uncover it."""
    if rule.allows or rule.folders_only or rule.text in DEFAULT_DENY_PATHS or rule.steps[-1].endswith("*"):
        return [rule]
    return [rule, _parse_rule(f"{rule.text.strip()}.*{HELD[1:]}")._replace(text=rule.text)]


def fold(path: str) -> str:
    """Normalise case and Unicode form, since a disk may treat names that differ only in those as one."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFKC", path).casefold()


def _any_of(globs: Iterable[str]) -> str:
    return "|".join(path_regex(split_glob(f"/{glob}")) for glob in globs)


def at_any_depth(globs: Iterable[str], suffix: str = "(/.+)?") -> re.Pattern[str]:
    """For `fullmatch` on a folded path. By default, what lies below a match matches too."""
    return re.compile(f"(?s:(.*/)?({_any_of(globs)}){suffix})")


CONFIG_PATTERN = at_any_depth(EXECUTABLE_CONFIGS)
CONFIG_FOLDER_PATTERN = at_any_depth(sorted({name.partition("/")[0] for name in EXECUTABLE_CONFIGS}))
PACKAGE_PATTERN = at_any_depth(PACKAGE_FOLDERS, "/.*")
_CONFIG_PARENT_PATTERN = at_any_depth(_CONFIG_PARENTS, "")
_PROJECT_PATTERN = at_any_depth(PROJECT_CONFIGS)
_STRICT_PATTERN = at_any_depth((*CLIENT_CONFIGS, *GIT_CONFIGS, ".git"))
_ROLE = f"(?s:(?:.*?/)??(?P<role>({_any_of(EXECUTABLE_CONFIGS)})(/.+)?|{_any_of(_CONFIG_PARENTS)}))"


def role_of(path: str) -> str:
    """The folded end of `path` that makes it protected, such as `.git/hooks/x`. The rest is its project's folder."""
    found = re.fullmatch(_ROLE, fold(path))
    return found["role"] if found else fold(path)


def may_hold_config(path: str) -> bool:
    """Whether a link at `path` would lead a program to executable config that is kept somewhere else."""
    return _CONFIG_PARENT_PATTERN.fullmatch(fold(path)) is not None


def is_project_config(path: str) -> bool:
    return _PROJECT_PATTERN.fullmatch(fold(path)) is not None and not _STRICT_PATTERN.fullmatch(fold(path))


def unprotected_places(write_paths: Iterable[str], roots: Sequence[Path]) -> list[str]:
    """The places whose protection `write_paths` lifts: those in the workspace. One that holds it lifts nothing."""
    paths = (Path(os.path.normpath(roots[0] / os.path.expanduser(path))) for path in write_paths)
    return [str(path) for path in paths if path not in roots and any(map(path.is_relative_to, roots))]


class Protection:
    """Judges paths that are relative to a root, use `/` and hold no `.` or `..` step."""

    def __init__(self, deny_paths: Iterable[str], own_files: Iterable[Path] = ()) -> None:
        lines = (line for rule in deny_paths for line in bracex.expand(rule, keep_escapes=True))
        rules = (_parse_rule(line) for line in lines if line.strip(" \t!/") and line[0] != "#")
        self.rules = tuple(itertools.chain.from_iterable(map(_with_held_versions, rules)))
        # Real paths of the server's own settings and program, which must stay as they are.
        self.own_files = tuple(own_files)
        self._denying_folder = functools.lru_cache(maxsize=4096)(self._first_denied_folder)
        last_names = (name_regex(rule.steps[-1]) for rule in self.rules if not rule.allows)
        # A quick filter on a file's own name: no rule denies one that fails it. Any name that is not ASCII passes,
        # since it might fold into a denied one.
        self.may_deny = any_of([*last_names, r"[\x00-\x7f]*+[^\x00-\x7f].*"], ignore_case=True).fullmatch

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
            if (is_folder or not rule.folders_only) and rule.regex.fullmatch(folded):
                return None if rule.allows else rule.text
        return None

    def is_executable_config(self, path: str, is_folder: bool = False) -> bool:
        """Whether `path` can make a program outside the sandbox run something."""
        folded = fold(path)
        if (not folded.startswith(".") and "/." not in folded) or (not is_folder and folded.endswith(_INERT_ENDINGS)):
            return False
        if not is_folder and folded.rpartition("/")[2] == ".git":
            return True
        return CONFIG_PATTERN.fullmatch(folded) is not None
