"""One shell's temporary files, which last until it closes, and its agent's caches, which stay."""

import contextlib
import itertools
import json
import math
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from tools.base.locks import BusyError, lock_descriptor
from tools.base.private_folders import make_private
from tools.shell.runner.paths import parent_of, within, within_any

if sys.platform == "win32":
    raise ImportError("not for Windows")

# A socket's path may have about 104 bytes, and programs put theirs well below TMPDIR.
_LONGEST_TEMP = 60


class Scratch:
    def __init__(self, agent_folder: Path) -> None:
        self.cache = make_private(agent_folder / "cache").resolve()
        shells = make_private(agent_folder / "shells").resolve()
        # The outer lock keeps a folder from being swept between its creation and its own lock.
        everyone = _lock_folder(shells, math.inf)
        try:
            for other in shells.iterdir():
                with contextlib.suppress(OSError, BusyError):
                    os.close(_lock_folder(other))
                    _remove(other)
            self.folder = make_private(shells / secrets.token_hex(5))
            self._held = _lock_folder(self.folder)
        finally:
            os.close(everyone)
        self.temp, self.config = make_private(self.folder / "tmp"), make_private(self.folder / "config")
        self.new_root = make_private(self.folder / "root")
        # Under namespaces: the folders that stand in for toolchains' homes. Commands reach them only there.
        self.homes = make_private(agent_folder / "homes").resolve()
        self.layers, self._layers_held = _claim_layers(agent_folder)
        self._is_untouched = True

    def is_usable(self) -> bool:
        """A cleaner may have removed a folder, or a command closed it."""
        return all(os.access(path, os.W_OK | os.X_OK) for path in (self.temp, self.config, self.new_root))

    def short_temp(self) -> str:
        """A name for the temp folder that leaves room for sockets and needs no quotes."""
        if len(os.fsencode(self.temp)) > _LONGEST_TEMP or " " in str(self.temp):
            alias = _alias(self.folder)
            with contextlib.suppress(OSError):
                alias.symlink_to(self.temp)
            if os.path.islink(alias) and alias.lstat().st_uid == os.geteuid():
                return str(alias)
        return str(self.temp)

    def link_settings(self, config_home: Path, readable: Iterable[str], pnpm_store: str) -> None:
        """Show the parts of ~/.config that commands may read in the folder that stands in for it."""
        # Once a command has run, anything in there may be a link of its making.
        if self._is_untouched:
            self._is_untouched = False
            places = list(readable)
            for path in (*config_home.glob("git/*"), *config_home.glob("*"), *map(Path, places)):
                if within(str(path.parent), str(config_home)) and within_any(real := os.path.realpath(path), places):
                    link = self.config / path.relative_to(config_home)
                    if not any(parent.is_symlink() for parent in link.parents):
                        with contextlib.suppress(FileExistsError):
                            link.parent.mkdir(parents=True, exist_ok=True)
                            link.symlink_to(real)
            # Unless told, pnpm leaves a store that it cannot make hard links from. Newer versions read the YAML.
            with contextlib.suppress(OSError):
                (self.config / "pnpm").mkdir()
                (self.config / "pnpm/rc").write_text(f"store-dir={json.dumps(pnpm_store)}\n")
                (self.config / "pnpm/config.yaml").write_text(f"storeDir: {json.dumps(pnpm_store)}\n")

    def add_program(self, name: str, text: str) -> str:
        """Returns its folder. Commands can write there, so no link is followed."""
        with (
            contextlib.suppress(OSError),
            parent_of(f"{self.config}/bin/{name}", create=True) as (folder, last),
            open(os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700, dir_fd=folder), "wb") as file,
        ):
            file.write(os.fsencode(text))
        return f"{self.config}/bin"

    def close(self) -> None:
        _remove(self.folder)
        os.close(self._held)
        os.close(self._layers_held)


def _claim_layers(agent_folder: Path) -> tuple[Path, int]:
    """Two overlays cannot share an upper layer, so each shell that runs at the same time has a set of its own."""
    for number in itertools.count(1):
        folder = make_private(agent_folder / "layers" / str(number)).resolve()
        with contextlib.suppress(BusyError):
            return folder, _lock_folder(folder)
    raise AssertionError


def _lock_folder(folder: Path, seconds: float = 0) -> int:
    """The descriptor that holds the lock. It is on the folder itself, where servers of every release look for it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        lock_descriptor(descriptor, seconds)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _alias(folder: Path) -> Path:
    return Path("/tmp", f"wt-{folder.name}")


def _remove(folder: Path) -> None:
    with contextlib.suppress(OSError):
        _alias(folder).unlink()
    with contextlib.suppress(OSError, RecursionError):
        # Go, for one, leaves folders that cannot be emptied as they are.
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                if not child.is_symlink():
                    child.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)
