"""The shell that runs commands on Windows: the bash of Git for Windows, or else PowerShell."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

_GIT_HOMES = {"PROGRAMFILES": "Git", "LOCALAPPDATA": "Programs/Git", "USERPROFILE": "scoop/apps/git/current"}
_GIT_PROGRAMS = ("ucrt64/bin", "mingw64/bin", "clangarm64/bin", "usr/bin")
# Not bin/bash.exe, a launcher whose child could start before it is in the job object.
_BASH = "usr/bin/bash.exe"

# The text comes first on standard input: a command line holds only 32 K characters, and a shell would expand some.
# Until it has come, the shell starts nothing, so nothing starts outside the job object.
_BASH_LOADER = 'LC_ALL=C read -r -N {size} BASH_EXECUTION_STRING && eval -- "$BASH_EXECUTION_STRING"'
_POWERSHELL_LOADER = "; ".join(
    (
        "$OutputEncoding = [Console]::OutputEncoding = [Text.UTF8Encoding]::new($false)",
        "$ProgressPreference = 'SilentlyContinue'",
        # Otherwise `>` writes UTF-16 in version 5.1.
        "$PSDefaultParameterValues['Out-File:Encoding'] = 'utf8'",
        ". ([scriptblock]::Create([uri]::UnescapeDataString([Console]::In.ReadLine())))",
    )
)
# As in bash, the status is the last statement's. `exit` here would drop a table that is still being laid out.
_POWERSHELL_STATUS = "\n\n$host.SetShouldExit($(if ($?) { 0 } elseif ($LASTEXITCODE) { $LASTEXITCODE } else { 1 }))"


class WindowsShell(NamedTuple):
    # As the model is told.
    name: str
    program: Path
    # Folders that go first on its PATH.
    programs: Sequence[Path] = ()

    @property
    def is_bash(self) -> bool:
        return self.name == "bash"

    def launch(self, command: str, interactive: bool) -> tuple[list[str], bytes]:
        """Its arguments, and what it must be sent first."""
        if self.is_bash:
            return [str(self.program), "-c", _BASH_LOADER.format(size=len(command.encode())), "bash"], command.encode()
        # Windows' default policy would refuse npm.ps1 and a virtual environment's Activate.ps1.
        options = ["-NoLogo", "-NoProfile", "-ExecutionPolicy", "RemoteSigned", "-InputFormat", "None"]
        options += [] if interactive else ["-NonInteractive"]
        line = f"{quote(command + _POWERSHELL_STATUS)}\n"
        return [str(self.program), *options, "-Command", _POWERSHELL_LOADER], line.encode()


@functools.cache
def find_shell(roots: tuple[Path, ...]) -> WindowsShell | None:
    """Never one in the workspace. The choice is kept, so that the model and the blocklist are told the true one."""
    for shell in _candidates():
        if os.path.isfile(shell.program) and not any(shell.program.resolve().is_relative_to(root) for root in roots):
            return shell
    return None


def search_path() -> list[Path]:
    return [folder for folder in map(Path, os.environ.get("PATH", "").split(os.pathsep)) if folder.is_absolute()]


def _candidates() -> Iterator[WindowsShell]:
    # Clients that pass on only a few variables leave out PROGRAMFILES.
    drive = Path(os.environ.get("SYSTEMDRIVE", "C:") + os.sep)
    for git in (*_git_folders(), drive / "Program Files/Git"):
        # The library tells it from System32's bash.exe, which would run the command in WSL.
        if os.path.isfile((git / _BASH).with_name("msys-2.0.dll")):
            yield WindowsShell("bash", git / _BASH, [git / name for name in _GIT_PROGRAMS if (git / name).is_dir()])
    for folder in (*search_path(), drive / "Program Files/PowerShell/7"):
        yield WindowsShell("PowerShell 7", folder / "pwsh.exe")
    windows = Path(os.environ.get("SYSTEMROOT") or drive / "Windows")
    yield WindowsShell("PowerShell 5.1", windows / "System32/WindowsPowerShell/v1.0/powershell.exe")


def _git_folders() -> Iterator[Path]:
    for folder in search_path():
        if os.path.isfile(folder / "git.exe"):
            yield from folder.parents[:2]
    for variable, below in _GIT_HOMES.items():
        if os.path.isabs(base := os.environ.get(variable, "")):
            yield Path(base, below)
