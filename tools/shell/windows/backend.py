"""Commands on Windows, which has no sandbox for them: each needs an approval, or `--sandbox none`."""

import asyncio
import os
import re

from tools.base.errors import RefusedError, ToolError, cause_of
from tools.base.private_folders import make_private
from tools.base.switches import option
from tools.shell.access import environment
from tools.shell.backend import Backend, NoSandboxError, Process, ProcessListener
from tools.shell.modes import none
from tools.shell.policy import Policy
from tools.shell.windows.process import WindowsProcess
from tools.shell.windows.shells import WindowsShell, find_shell, search_path

# Programs need these to find Windows itself and the user's folders. None holds a secret.
_SYSTEM_VARIABLES = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "TEMP", "TMP", "PSMODULEPATH"),
    *("USERNAME", "USERDOMAIN", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "COMPUTERNAME"),
    *("PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "COMMONPROGRAMFILES", "ALLUSERSPROFILE"),
    *("NUMBER_OF_PROCESSORS", "PROCESSOR_ARCHITECTURE"),
)
_CLOSING_SECONDS = 4.0


class WindowsBackend(Backend):
    def __init__(self, policy: Policy, *, is_approved: bool = False) -> None:
        """With `is_approved`, the user approves each command, and it gets their whole environment."""
        self._policy, self._is_approved = policy, is_approved
        self._shell: WindowsShell | None = None
        self._environment: dict[str, str] = {}
        self._commands: set[WindowsProcess] = set()

    async def prepare(self) -> None:
        if (wanted := self._policy.safety.sandbox) != "none":
            refusal = (
                "Commands are refused: Windows has no sandbox for them. The user can run the server in WSL, "
                f"or accept unconfined commands with {option('--sandbox none')}. The file tools still work."
            )
            raise NoSandboxError(refusal, "Windows has no sandbox") if wanted == "auto" else RefusedError(refusal)
        if not self.mode:
            await asyncio.to_thread(self._set_up)

    def _set_up(self) -> None:
        if not (shell := find_shell(self._policy.roots)):
            raise RefusedError(
                "Commands are refused: neither PowerShell nor the bash of Git for Windows was found. "
                "The user can install one, or put its folder on the server's PATH."
            )
        make_private(self._policy.output_folder)
        safety = self._policy.safety
        self._shell, self.is_bash = shell, shell.is_bash
        self._environment = {
            **(environment.of_the_user() if self._is_approved else {}),
            **{name: os.environ[name] for name in _SYSTEM_VARIABLES if name in os.environ},
            **environment.inherited(safety),
            "PATH": os.pathsep.join(map(str, [*shell.programs, *search_path()])),
            # Python would write to a pipe in the local code page.
            "PYTHONIOENCODING": "utf-8",
            **environment.passed(safety),
        }
        self.mode, self.summary = none.Unconfined(), none.SUMMARY

    def in_folder(self, cwd: str, command: str) -> str:
        if self.is_bash:
            return super().in_folder(cwd, command)
        # PowerShell also ends a string at a typographic quote.
        quoted = re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", os.path.expanduser(cwd))
        return f"Set-Location -LiteralPath '{quoted}' -ErrorAction Stop; {command}"

    def start(self, command: str, listener: ProcessListener, *, interactive: bool) -> Process:
        assert self._shell is not None
        folder = self._policy.roots[0]
        try:
            started = WindowsProcess(*self._shell.launch(command, interactive), folder, self._environment, listener)
        except NotADirectoryError:
            raise ToolError(f"The working folder {folder} no longer exists. Ask the user to restore it.") from None
        except OSError as error:
            raise ToolError(f"Cannot start {self._shell.program}: {cause_of(error)}.") from None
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
