"""Commands on Windows, which has no sandbox for them: only with `--sandbox none`, and in Git's bash."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path

from tools.base.errors import RefusedError, ToolError, cause_of
from tools.base.state import make_private
from tools.shell.access import environment
from tools.shell.backend import Backend, Process, ProcessListener
from tools.shell.modes import none
from tools.shell.policy import Policy
from tools.shell.windows.process import WindowsProcess

# Programs need these to find Windows itself and the user's folders. None holds a secret.
_SYSTEM_VARIABLES = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "TEMP", "TMP", "PSMODULEPATH"),
    *("USERNAME", "USERDOMAIN", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "COMPUTERNAME"),
    *("PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "COMMONPROGRAMFILES", "ALLUSERSPROFILE"),
    *("NUMBER_OF_PROCESSORS", "PROCESSOR_ARCHITECTURE"),
)
_GIT_HOMES = {"PROGRAMFILES": "Git", "LOCALAPPDATA": "Programs/Git", "USERPROFILE": "scoop/apps/git/current"}
_GIT_PROGRAMS = ("mingw64/bin", "clangarm64/bin", "usr/bin")
# Not bin/bash.exe, a launcher whose child could start before it is in the job object.
_BASH = "usr/bin/bash.exe"
_CLOSING_SECONDS = 4.0


class WindowsBackend(Backend):
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._bash = ""
        self._environment: dict[str, str] = {}
        self._commands: set[WindowsProcess] = set()

    async def prepare(self) -> None:
        if self._policy.safety.sandbox != "none":
            raise RefusedError(
                "Commands are refused: Windows has no sandbox for them. The user can run the server in WSL, "
                "or accept unconfined commands with --sandbox none. The file tools still work."
            )
        if not self.mode:
            await asyncio.to_thread(self._set_up)

    def _set_up(self) -> None:
        if not (git := next(filter(self._has_bash, _git_folders()), None)):
            raise RefusedError(
                "Commands are refused: they run in the bash of Git for Windows, which was not found. "
                "The user can install it, or put its git.exe on the server's PATH."
            )
        make_private(self._policy.output_folder)
        safety = self._policy.safety
        programs = [git / folder for folder in _GIT_PROGRAMS if (git / folder).is_dir()]
        self._bash = str(git / _BASH)
        self._environment = {
            **{name: os.environ[name] for name in _SYSTEM_VARIABLES if name in os.environ},
            **environment.inherited(safety),
            "PATH": os.pathsep.join(map(str, [*programs, *_search_path()])),
            # Python would write to a pipe in the local code page.
            "PYTHONIOENCODING": "utf-8",
            **environment.passed(safety),
        }
        self.mode, self.summary = none.Unconfined(), none.SUMMARY

    def _has_bash(self, git: Path) -> bool:
        """The library tells it from System32's bash.exe, which would run the command in WSL."""
        if not ((git / _BASH).is_file() and (git / _BASH).with_name("msys-2.0.dll").is_file()):
            return False
        return not any(git.resolve().is_relative_to(root) for root in self._policy.roots)

    def start(self, command: str, listener: ProcessListener, *, interactive: bool) -> Process:
        folder = self._policy.roots[0]
        try:
            started = WindowsProcess(self._bash, command, folder, self._environment, listener)
        except NotADirectoryError:
            raise ToolError(f"The working folder {folder} no longer exists. Ask the user to restore it.") from None
        except OSError as error:
            raise ToolError(f"Cannot start {self._bash}: {cause_of(error)}.") from None
        if not interactive:
            started.close_input()
        self._commands.add(started)
        started.ended.add_done_callback(lambda _: self._commands.discard(started))
        return started

    async def aclose(self) -> None:
        for command in self._commands:
            command.stop()
        if self._commands:
            await asyncio.wait([command.ended for command in self._commands], timeout=_CLOSING_SECONDS)


def _search_path() -> list[Path]:
    return [folder for folder in map(Path, os.environ.get("PATH", "").split(os.pathsep)) if folder.is_absolute()]


def _git_folders() -> Iterator[Path]:
    for folder in _search_path():
        if os.path.isfile(folder / "git.exe"):
            yield from folder.parents[:2]
    for variable, below in _GIT_HOMES.items():
        if os.path.isabs(base := os.environ.get(variable, "")):
            yield Path(base, below)
    # Clients that pass on only a few variables leave out PROGRAMFILES.
    yield Path(os.environ.get("SYSTEMDRIVE", "C:") + os.sep, "Program Files", "Git")
