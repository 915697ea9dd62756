"""What a version of a protected file would make a program outside the sandbox run, with no further click."""

import json
import re
import stat
import tomllib
from collections.abc import Collection, Iterator

from tools.base import git_config
from tools.base.protection import CLIENT_CONFIGS, GIT_CONFIGS, PACKAGE_PATTERN, at_any_depth, fold
from tools.base.wording import is_temporary
from tools.shell.guard.versions import Version
from tools.shell.runner.paths import within_any
from tools.workspace.protection.listing import Entry

# Clients' settings. Any key but those below may name a program or a server, or set its variables.
_SETTINGS = at_any_depth(CLIENT_CONFIGS)
_INERT_KEYS = frozenset(
    (
        "$schema",
        "version",
        "permissions",
        "model",
        "model_reasoning_effort",
        "outputstyle",
        "language",
        "theme",
        "ui",
        "includecoauthoredby",
        "attribution",
        "alwaysthinkingenabled",
        "cleanupperioddays",
        "disabledmcpjsonservers",
    )
)
# Files that are a program, or a list of programs, as a whole.
_HOOKS = at_any_depth(
    (
        *GIT_CONFIGS,
        ".cursor/hooks.json",
        ".codex/hooks.json",
        ".github/hooks",
        ".gemini/hooks",
        ".claude/hooks",
        ".idea/startup.xml",
        ".idea/watchertasks.xml",
    )
)
# What git-lfs installs in each clone.
_LFS_HOOK = re.compile(
    r"""#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (echo|printf) >&2( "([^"$`\\]|\\n)*")+; exit 2; \}\n"""
    r"""git lfs [a-z-]+ "\$@"\n?"""
)


def can_run(entry: Entry) -> bool:
    """False for editor settings and the like, whatever they hold."""
    name = fold(entry.name)
    is_named = _SETTINGS.fullmatch(name) or _HOOKS.fullmatch(name) or f"/{name}".endswith("/.git")
    return not entry.is_folder and bool(entry.kind == "own" or entry.target or is_named)


def is_gits(entry: Entry) -> bool:
    """Git rewrites these in ordinary work, so a change that runs nothing is not worth a word."""
    return "/.git/" in f"/{fold(entry.name)}/"


def is_config_copy(entry: Entry, version: Version) -> bool:
    """A command that copies a repository copies the link that `git_copies` has mounted on its config."""
    return version.is_link and git_config.is_config(entry.name) and is_temporary(version.text)


def programs_in(path: str, entry: Entry, version: Version, roots: Collection[str]) -> frozenset[str]:
    """Each server, task, hook or setting as text that is the same wherever the same one appears."""
    if not can_run(entry) or is_config_copy(entry, version):
        return frozenset()
    whole, name = frozenset([version.digest]), fold(entry.name)
    if version.data is None or not stat.S_ISREG(version.mode) or entry.kind == "own":
        return whole
    # An empty file is most likely one that is being written.
    if not version.data.strip():
        return frozenset()
    try:
        if git_config.is_config(name):
            return frozenset(map(str, git_config.needing_grants([], git_config.parse(version.text), entry.name, ())))
        if _SETTINGS.fullmatch(name) and not _HOOKS.fullmatch(name):
            return frozenset(_programs_in_settings(name, version.data))
    except (ValueError, RecursionError):
        return whole
    return frozenset() if _is_gits_own_work(path, name, version.text, roots) else whole


def _programs_in_settings(name: str, data: bytes) -> Iterator[str]:
    """Raises ValueError for what is not strict JSON or TOML, since we cannot tell how a client would read that."""
    settings = tomllib.loads(data.decode()) if name.endswith(".toml") else json.loads(data, object_pairs_hook=_unique)
    if not isinstance(settings, dict):
        raise ValueError("not a table of settings")
    for key, value in settings.items():
        if key.lower() not in _INERT_KEYS:
            # One by one, so that taking a server or a task away adds nothing.
            parts = value.items() if isinstance(value, dict) else value if isinstance(value, list) else [value]
            yield from (json.dumps([key, part], sort_keys=True, default=str) for part in parts)


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError("clients differ on which of two equal keys counts")
    return table


def _is_gits_own_work(path: str, name: str, text: str, roots: Collection[str]) -> bool:
    *above, last = name.split("/")
    if last == "commondir" and above[-2:-1] == ["worktrees"]:
        return text.strip() == "../.."
    if last == ".git":
        # A pointer to a folder whose own hooks and config are protected.
        target = git_config.pointer_target(path, text)
        is_protected = re.search(r"/\.git/(modules/.+|worktrees/[^/]+)\Z", target)
        return bool(is_protected and within_any(target, roots) and not PACKAGE_PATTERN.fullmatch(f"{target}/"))
    return "hooks" in above and _LFS_HOOK.fullmatch(text) is not None
