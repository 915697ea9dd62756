"""The user's package caches. Commands read them at their usual paths, never change them, and see nothing beside them.

Under namespaces a folder of the agent's stands in for each toolchain's home, and each cache in it is an overlay.
Elsewhere variables send the toolchain to the agent's folder, which `seeds` fills with links to the user's files.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools.base.private_folders import make_private
from tools.shell.runner.paths import parent_of, read_small
from tools.workspace.tree.scan import stamp_of

_IS_MAC = sys.platform == "darwin"


class Home(NamedTuple):
    """Where a toolchain keeps its caches, and often its tokens too."""

    # The variable that moves it, if there is one.
    variable: str
    # From the user's home.
    default: str
    # The agent's own, within its cache folder.
    own: str
    caches: tuple[str, ...]
    # Settings that commands get a copy of, without the credentials.
    settings: tuple[str, ...] = ()

    @property
    def path(self) -> str:
        chosen = os.environ.get(self.variable, "").split(os.pathsep)[0]
        return os.path.normpath(chosen if os.path.isabs(chosen) else os.path.expanduser(f"~/{self.default}"))


_SHARED = (
    *("pip", "uv", "pypoetry/cache", "pypoetry/artifacts", "pre-commit", "composer/files", "composer/repo"),
    *("pnpm", "yarn", "node/corepack", "node-gyp", "deno/npm", "ms-playwright", "Cypress", "puppeteer"),
    "go-build",
)
SHARED = Home("XDG_CACHE_HOME", "Library/Caches" if _IS_MAC else ".cache", "", _SHARED)
CARGO = Home("CARGO_HOME", ".cargo", "cargo", ("registry", "git"), ("config.toml", "config"))
MAVEN = Home("", ".m2", "maven/.m2", ("repository", "wrapper"), ("settings.xml", "toolchains.xml"))
GRADLE = Home("GRADLE_USER_HOME", ".gradle", "gradle", ("caches/modules-2", "wrapper", "jdks"))
GO = Home("GOPATH", "go", "go", ("pkg/mod",))
# pnpm keeps itself and its store here, and its tokens elsewhere.
PNPM = Home("PNPM_HOME", "Library/pnpm" if _IS_MAC else ".local/share/pnpm", "pnpm", ("",))
NPM = Home("npm_config_cache", ".npm", "npm", ("_cacache", "_npx"))
HOMES = (
    *(SHARED, CARGO, MAVEN, GRADLE, GO, PNPM, NPM),
    Home("YARN_GLOBAL_FOLDER", ".yarn/berry", "yarn-berry", ("cache", "metadata")),
    Home("BUN_INSTALL_CACHE_DIR", ".bun/install/cache", "bun", ("",)),
)

_CREDENTIALS = re.compile(r"(?s)<(servers|proxies)>.*?</\1>|(?m:^[ \t]*(token|secret-key)[ \t]*=[^\n]*)")
_COMMENTS = re.compile(r"(?s)<!--.*?-->|(?m:^[ \t]*#[^\n]*)")
_MAY_BE_SECRET = re.compile(r"(?i)(?<!cargo:)token|passw|passphrase|secret|[_.-]key|apikey|bearer|://[^/\s]*@")
# An index that the user's own runs keep changing. A copy in the upper layer would hide those changes for good.
_INDEXES = ("db.db",)


def existing(home: Home) -> Iterator[str]:
    return (path for name in home.caches if os.path.isdir(path := os.path.normpath(f"{home.path}/{name}")))


def signature(paths: list[str]) -> list[object]:
    """Changes when a cache appears, or a settings file is saved. `paths` holds the path of each of `HOMES`."""
    found: list[object] = []
    for home, path in zip(HOMES, paths, strict=True):
        if os.access(path, os.F_OK):
            found += [cache for name in home.caches if os.access(cache := f"{path}/{name}/", os.F_OK)]
            found += [stamp_of(f"{path}/{name}") for name in home.settings]
    return found


def open_settings(home: Home) -> Iterator[str]:
    """The settings files that hold no credentials. Cargo reads the user's own too, on its way up from a project."""
    for name in home.settings:
        with contextlib.suppress(OSError):
            if not _MAY_BE_SECRET.search(read_small(os.path.realpath(path := f"{home.path}/{name}"))):
                yield path


def copy_settings(home: Home, folder: Path) -> None:
    """Commands can write in `folder`, so no link there is followed."""
    for name in home.settings:
        text = None
        with contextlib.suppress(OSError):
            text = _COMMENTS.sub("", _CREDENTIALS.sub("", read_small(os.path.realpath(f"{home.path}/{name}"))))
        with contextlib.suppress(OSError), parent_of(f"{folder}/{name}", create=text is not None) as (parent, last):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(last, dir_fd=parent)
            if text is not None and not _MAY_BE_SECRET.search(text):
                with open(os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
                    file.write(os.fsencode(text))


def overlay(cache: str, layers: Path) -> str:
    """Make the folder that takes commands' changes to `cache`."""
    folder = layers / re.sub(r"\W", "-", cache)[-200:]
    upper = make_private(folder / "upper")
    make_private(folder / "work")
    for name in _INDEXES:
        with contextlib.suppress(OSError):
            if os.lstat(upper / name).st_mtime < os.stat(f"{cache}/{name}").st_mtime:
                (upper / name).unlink()
    return str(folder)
