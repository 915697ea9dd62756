"""Where there is no overlay: fills the agent's caches with links to the user's, which commands can only read."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tools.shell.access.caches import CARGO, GO, MAVEN, NPM, PNPM, SHARED, Home
from tools.shell.runner.paths import parent_of

if sys.platform == "win32":
    raise ImportError("not for Windows")

_FILES = 99
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Seed(NamedTuple):
    home: Home
    folder: str
    # A large cache is seeded only for a command with one of these words, or a project with one of these files.
    signs: tuple[str, ...]
    # How far down the links are made.
    depth: int
    # The files that the toolchain rewrites in place, which are copied.
    mutable: str = "(?!)"
    # The names at its top that are taken.
    only: str = ".*"


_RUST, _JAVA, _NODE = ("cargo", "Cargo.toml"), ("mvn", "mvnw", "pom.xml"), ("package.json",)
SEEDS = (
    Seed(CARGO, "registry/cache", _RUST, _FILES),
    Seed(CARGO, "registry/index", _RUST, _FILES, r"config\.json"),
    Seed(CARGO, "git/db", _RUST, _FILES, r"config|\w*HEAD|packed-refs"),
    Seed(MAVEN, "repository", _JAVA, _FILES, r".*(\.repositories|\.lastUpdated|\.properties|metadata.*|SNAPSHOT.*)"),
    Seed(MAVEN, "wrapper/dists", _JAVA, 2),
    Seed(GO, "pkg/mod/cache/download", ("go", "go.mod"), _FILES, r"list|.*\.lock"),
    Seed(SHARED, "go-build", ("go", "go.mod"), 2, r".*(-a|\.txt)"),
    Seed(SHARED, "pre-commit", ("pre-commit", ".pre-commit-config.yaml"), 1, r"db\.db|\.lock|.*\.log"),
    Seed(SHARED, "ms-playwright", ("playwright", "pytest", *_NODE), 1),
    Seed(SHARED, "Cypress", ("cypress", *_NODE), 1),
    Seed(SHARED, "node/corepack", ("corepack", "pnpm", "yarn", *_NODE), 3, r".*\.json"),
    Seed(NPM, "_cacache/content-v2", ("npm", "npx"), _FILES),
    Seed(NPM, "_cacache/index-v5", ("npm", "npx"), _FILES, ".*"),
    Seed(PNPM, "store", ("pnpm",), 4, r".*\.db(-wal)?"),
    Seed(SHARED, "pnpm", ("pnpm",), _FILES),
    Seed(SHARED, "pip", ("pip", "pip3"), _FILES, r".*\.lock|selfcheck.*"),
    # Not its checkouts and source trees, in which it builds.
    Seed(SHARED, "uv", ("uv", "uvx"), _FILES, r".*\.lock", only=r"(archive|wheels|simple)-v\d+"),
)


def wanted(seeds: Iterable[Seed], command: str, root: Path) -> list[Seed]:
    words = set(re.findall(r"[\w.-]+", command))
    return [
        seed for seed in seeds if any(sign in words or ("." in sign and (root / sign).exists()) for sign in seed.signs)
    ]


def available() -> list[Seed]:
    return [seed for seed in SEEDS if os.path.isdir(f"{seed.home.path}/{seed.folder}")]


def plant(seed: Seed, cache: Path) -> None:
    """Commands can write in `cache`, so no link there is followed. What they have put there stays."""
    target = os.path.normpath(cache / seed.home.own / seed.folder)
    with contextlib.suppress(OSError), parent_of(target, create=True) as (parent, name):
        _fill(os.path.realpath(f"{seed.home.path}/{seed.folder}"), parent, name, seed.depth, seed)


def _fill(source: str, parent: int, name: str, depth: int, seed: Seed) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)
    folder = os.open(name, _FOLDER, dir_fd=parent)
    try:
        present = set(os.listdir(folder))
        with os.scandir(source) as entries:
            for entry in entries:
                if depth == seed.depth and not re.fullmatch(seed.only, entry.name):
                    continue
                with contextlib.suppress(OSError):
                    if depth > 1 and entry.is_dir(follow_symlinks=False):
                        _fill(entry.path, folder, entry.name, depth - 1, seed)
                    elif re.fullmatch(seed.mutable, entry.name) and entry.is_file(follow_symlinks=False):
                        _copy_if_newer(entry, folder, is_present=entry.name in present)
                    # Playwright keeps notes in `.links`, and must be able to make its own.
                    elif entry.name not in present and not (depth == 1 and entry.name.startswith(".")):
                        os.symlink(entry.path, entry.name, dir_fd=folder)
    finally:
        os.close(folder)


def _copy_if_newer(entry: os.DirEntry[str], folder: int, *, is_present: bool) -> None:
    if is_present:
        if os.lstat(entry.name, dir_fd=folder).st_mtime >= entry.stat().st_mtime:
            return
        os.unlink(entry.name, dir_fd=folder)
    new = os.open(entry.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
    with open(new, "wb") as copy, open(entry.path, "rb") as original:
        shutil.copyfileobj(original, copy)
