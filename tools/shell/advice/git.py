"""Advice on git."""

import contextlib
import os
import re
from pathlib import Path

from tools.base import git_config
from tools.shell.access import git
from tools.shell.access.places import config_home
from tools.shell.runner.paths import read_small

UNSIGNED = "Commits and tags made here are not signed, although git's settings ask for it: the key is the user's alone."
LEFT_BEHIND = "Git left a protected file as it was. Do not commit it: the user must bring it into line."
MAY_COMMIT = re.compile(r"\bgit\b.*\b(commit|tag|merge|rebase|pull|cherry-pick|revert|am)\b|\b(npm|yarn|pnpm) version")


def wants_signing(root: Path) -> bool:
    repository = git.outside_folder(root) or root / ".git"
    values: dict[str, str] = {}
    for file in (*git.user_files(Path.home(), config_home()), repository / "config"):
        with contextlib.suppress(OSError, ValueError):
            values |= dict(git_config.parse(read_small(os.path.realpath(file))))
    return any(values.get(key, "").lower() in ("true", "yes", "on", "1") for key in ("commit.gpgsign", "tag.gpgsign"))
