"""Inside WSL: where a Windows client keeps its config, and the entry with which it starts the server here."""

import getpass
import os
import platform
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from server.installer.config_text import ServerEntry
from token_budget.client_configs import Machine
from tools.base.errors import SetupError
from tools.base.wording import readable

# The variables by which clients find their configs.
_FOLDERS = ("USERPROFILE", "APPDATA", "LOCALAPPDATA", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME")
_SECONDS = 30
_HOW_TO_ENABLE = "In /etc/wsl.conf, leave `enabled` and `appendWindowsPath` on under [interop]."


@dataclass(frozen=True)
class Wsl:
    distribution: str
    # Windows, with its folders as Linux paths.
    machine: Machine
    # The Windows path of wsl.exe.
    launcher: str

    @classmethod
    def find(cls) -> Self:
        if not (distribution := os.environ.get("WSL_DISTRO_NAME")):
            raise SetupError("--wsl works only inside WSL. Install this program there, and run it from WSL's terminal.")
        # With /u the output is UTF-16, in which no letter of a user's name is lost.
        lines = _output("cmd.exe", "/d", "/u", "/c", "set").decode("utf-16-le", "replace").split("\r\n")
        variables = {name.upper(): value for name, _, value in (line.partition("=") for line in lines)}
        if not (variables.get("USERPROFILE") and variables.get("SYSTEMROOT")):
            raise SetupError("cmd.exe did not give USERPROFILE and SystemRoot, so the client's config cannot be found.")
        folders = {name: _translated("-u", variables[name]) for name in _FOLDERS if variables.get(name)}
        machine = Machine("win32", Path(folders["USERPROFILE"]), folders)
        return cls(distribution, machine, rf"{variables['SYSTEMROOT']}\System32\wsl.exe")

    def wrap(self, entry: ServerEntry) -> ServerEntry:
        """`--exec` runs no shell, so every argument stays as it is, and no profile prints into the protocol."""
        options = ["-d", self.distribution, "-u", getpass.getuser(), "--cd", "~", "--exec"]
        return sharing_variables(
            entry | {"command": self.launcher, "args": [*options, entry["command"], *entry["args"]]}
        )

    def from_inside(self, entry: ServerEntry) -> ServerEntry:
        """The same entry as Linux can start it, which proves the way through Windows and back."""
        socket = {name: value for name, value in os.environ.items() if name == "WSL_INTEROP"}
        return entry | {"command": _translated("-u", entry["command"]), "env": entry.get("env", {}) | socket}

    def cautions(self, roots: Sequence[Path]) -> list[str]:
        said = [
            f"{readable(str(root))} is on a Windows drive, where work is slow and a denied file, such as .env, stops "
            "commands. Keep the project in your Linux home folder."
            for root in roots
            # Windows reaches Linux's own files as a share.
            if not _translated("-w", str(root)).startswith("\\\\")
        ]
        if platform.release().endswith("-Microsoft"):
            said.append(f"This is WSL 1, which has no sandbox. Run: wsl.exe --set-version {self.distribution} 2")
        return said


def sharing_variables(entry: ServerEntry) -> ServerEntry:
    """Only the variables that WSLENV names get from Windows to Linux. The user's own names and flags there stay."""
    variables = entry.get("env", {})
    listed = [item for item in str(variables.get("WSLENV", "")).split(":") if item]
    known = {"WSLENV", *(item.partition("/")[0] for item in listed)}
    shared = ":".join([*listed, *(name for name in variables if name not in known)])
    return entry | {"env": variables | {"WSLENV": shared}} if shared else entry


def _translated(direction: str, path: str) -> str:
    return os.fsdecode(_output("wslpath", direction, path)).removesuffix("\n")


def _output(*command: str) -> bytes:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=True
        ).stdout
    except OSError as error:
        raise SetupError(f"--wsl needs {command[0]}, which did not start: {error.strerror}. {_HOW_TO_ENABLE}") from None
    except subprocess.SubprocessError as error:
        said = os.fsdecode(getattr(error, "stderr", None) or b"").strip() or "it gave no answer"
        raise SetupError(f"--wsl needs {command[0]}, which failed: {readable(said[:300])}") from None
