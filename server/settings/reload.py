"""Following the settings file while a server runs."""

import logging
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import anyio
import anyio.to_thread

from server.settings.configuration import Configuration
from tools.base.errors import SetupError
from tools.base.wording import plain

logger = logging.getLogger(__name__)

_POLL_SECONDS, _SETTLE_SECONDS = 1.0, 0.2

Stamp = tuple[int, int, int] | None


def stamp_of(path: Path) -> Stamp:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ino, info.st_mtime_ns, info.st_size


class SettingsWatch:
    """Make it before the settings are first read, so that a save in between is not missed."""

    def __init__(self, path: Path | None, load: Callable[[Sequence[Path]], Configuration]) -> None:
        self._path, self._load = path.expanduser().absolute() if path else None, load
        self._real = os.path.realpath(self._path) if self._path else ""
        self._applied = stamp_of(self._path) if self._path else None
        self._is_reload_due = False

    def reload_soon(self) -> None:
        """Even if the file is as it was: a workspace that it names may have been missing the last time."""
        self._is_reload_due = True

    async def follow(self, first: Configuration, apply: Callable[[Configuration], Awaitable[None]]) -> None:
        """Pass each saved version to `apply`, until cancelled. A version that cannot be used changes nothing."""
        seen, current = self._applied, first
        while self._path:
            await anyio.sleep(_POLL_SECONDS if seen == self._applied else _SETTLE_SECONDS)
            before, seen = seen, await anyio.to_thread.run_sync(stamp_of, self._path, abandon_on_cancel=True)
            # An editor may still be writing, and the first half of a file can be valid and allow more than the whole.
            if seen != before or (seen == self._applied and not self._is_reload_due):
                continue
            if not await anyio.to_thread.run_sync(self._is_the_users, current, abandon_on_cancel=True):
                continue
            self._applied, self._is_reload_due = seen, False
            try:
                configuration = await anyio.to_thread.run_sync(self._checked, first, current, abandon_on_cancel=True)
                if stamp_of(self._path) == seen:
                    await apply(current := configuration)
                    logger.warning("The settings were reloaded.")
            except (SetupError, OSError) as error:
                logger.warning("%s", plain(f"The settings stay as they were: {error}"))

    def _is_the_users(self, current: Configuration) -> bool:
        """A running command may have changed a file in the workspace, so that one waits for the guard's verdict."""
        if sys.platform == "win32":
            return True
        from tools.shell.guard.store import Store

        agents = (current.default, *(current.named or {}).values())
        roots = [root for agent in agents for root in agent.roots if Path(self._real).is_relative_to(root)]
        names = [Path(self._real).relative_to(root).as_posix() for root in roots]
        return not names or Store(current.state).vouches_for(self._real, names)

    def _checked(self, first: Configuration, current: Configuration) -> Configuration:
        assert self._path
        if current.lets_commands_write(Path(self._real)):
            raise SetupError(f"write_paths lets commands change {self._path}. Check it, and restart the server.")
        if not self._path.stat().st_size:
            raise SetupError(f"{self._path} is empty. To return to the defaults, write {{}} in it.")
        # Only the file itself is protected. A link or folder on the way to it may lie where an agent can change it.
        if os.path.realpath(self._path) != self._real:
            raise SetupError(f"{self._path} now leads to another file. Restart the server to use that one.")
        configuration = self._load(first.roots)
        if configuration.roots[0] != first.roots[0] or not set(configuration.roots) <= set(first.roots):
            raise SetupError("a served folder now leads somewhere else. Restart the server.")
        return configuration
