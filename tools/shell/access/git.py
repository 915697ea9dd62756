"""The places outside a workspace that git needs."""

import contextlib
import os
import re
import sys
from pathlib import Path

from tools.base.git_config import pointer_target
from tools.shell.runner.paths import read_small

if sys.platform == "win32":
    raise ImportError("not for Windows")


def _values(config: str, keys: str) -> list[str]:
    return [value.strip('"') for value in re.findall(rf"(?im)^[ \t]*(?:{keys})[ \t]*=[ \t]*(.*?)\s*$", config)]


def outside_folder(root: Path) -> Path | None:
    """The repository of a linked worktree or a submodule.

    Anything in the workspace can write a `.git` file, so the repository must point back before it is believed.
    """
    try:
        own = own_folder(root)
        if own.parent.name == "worktrees" and (own / "gitdir").exists():
            repository = own.parent.parent
            back = [(own / read_small(own / "gitdir").strip()).parent]
        else:
            repository = own
            back = [own / value for value in _values(read_small(own / "config"), "worktree")]
        is_valid = (repository / "objects").is_dir() and any(path.resolve() == root for path in back)
    except (OSError, ValueError, RuntimeError):
        return None
    return repository if is_valid and not own.is_relative_to(root) and not root.is_relative_to(repository) else None


def own_folder(root: Path) -> Path:
    """Where the `.git` file of `root` says that its HEAD and index are. Raises OSError."""
    return Path(pointer_target(str(root / ".git"), read_small(root / ".git")) or root)


def enclosing_repository(root: Path) -> Path | None:
    if os.path.lexists(root / ".git"):
        return None
    return next((folder for folder in root.parents if os.path.lexists(folder / ".git")), None)


def user_files(home: Path, config_home: Path) -> list[Path]:
    """The user's git settings, and the files that they name. Stored credentials are not among them."""
    files = [home / ".gitconfig", *(config_home / "git" / name for name in ("config", "ignore", "attributes"))]
    for file in files:
        try:
            config = read_small(os.path.realpath(file))
        except OSError:
            continue
        for value in _values(config, "path|excludesfile|attributesfile|template"):
            named = Path(os.path.normpath(file.parent / os.path.expanduser(value)))
            if named not in files and os.path.isfile(named) and len(files) < 50:
                files.append(named)
    return files


def hook_folders(files: list[Path]) -> list[str]:
    """Where the user's own settings keep hooks for all repositories. Git silently skips one that it cannot see."""
    folders: list[str] = []
    for file in files:
        with contextlib.suppress(OSError):
            folders += map(os.path.expanduser, _values(read_small(os.path.realpath(file)), "hookspath"))
    return folders
