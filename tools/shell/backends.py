"""Where a command runs: in the sandbox, or with the user's approval outside it."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path

from tools.base.errors import RefusedError
from tools.shell.backend import Backend, NoSandboxError
from tools.shell.hooks import Hook
from tools.shell.policy import Policy


def shell_name(roots: tuple[Path, ...]) -> str:
    if sys.platform == "win32":
        from tools.shell.windows.shells import find_shell

        if shell := find_shell(roots):
            return shell.name
    return "bash"


class Backends:
    """Cheap to make: nothing starts before a backend's `prepare`."""

    def __init__(self, policy: Policy, hooks: list[Hook]) -> None:
        self._policy = policy
        self._has_sandbox = True
        self.usual: Backend
        self.outside: Backend
        unconfined = replace(policy, safety=policy.safety.model_copy(update={"sandbox": "none"}))
        if sys.platform == "win32":
            from tools.shell.windows.backend import WindowsBackend

            self.usual, self.outside = WindowsBackend(policy), WindowsBackend(unconfined, is_approved=True)
        else:
            from tools.shell.posix.backend import PosixBackend
            from tools.shell.posix.outside import OutsideBackend

            self.usual, self.outside = PosixBackend(policy, hooks), OutsideBackend(unconfined)
        if isinstance(self.usual, Hook):
            hooks.insert(0, self.usual)

    async def choose(self, command: str, cwd: str, text: str, unsandboxed: bool) -> Backend:
        """The backend for this command, prepared. Raises RefusedError with a request if it needs an approval."""
        try:
            # Even for a command that is to run outside: the guard must first have judged what earlier ones planted.
            await self.usual.prepare()
            self._has_sandbox = True
            if not unsandboxed or self._policy.safety.sandbox == "none":
                return self.usual
        except NoSandboxError:
            if not self._policy.grants.may_ask_for_unsandboxed:
                raise
            self._has_sandbox = False
        except RefusedError:
            if not unsandboxed:
                raise
        if self._policy.grants.may_ask_for_unsandboxed:
            # The user is not asked about a command that could not start.
            await self.outside.prepare()
        self.require_approval(command, cwd, text or None)
        return self.outside

    def require_approval(self, command: str, cwd: str, text: str | None) -> None:
        """The user approves all that decides what runs: the command, its folder, and what is typed into it."""
        whole = f"cd {shlex.quote(cwd)} && {command}" if cwd else command
        if text is not None:
            whole += f"\n# and type into it:\n{text}"
        self._policy.grants.require_unsandboxed(whole, self._has_sandbox)

    async def rest(self) -> None:
        await self.usual.rest()
        await self.outside.rest()

    async def aclose(self) -> None:
        await self.outside.aclose()
        await self.usual.aclose()
