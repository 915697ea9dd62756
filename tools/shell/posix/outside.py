"""Commands that the user has approved to run outside the sandbox. A keeper still ends them with the server."""

import asyncio
import sys

from tools.base.errors import ToolError, cause_of
from tools.shell.access import environment
from tools.shell.access.scratch import Scratch
from tools.shell.backend import Backend, Process, ProcessListener
from tools.shell.modes.none import Unconfined
from tools.shell.policy import Policy
from tools.shell.posix.connection import Connection, StartError, runner_code
from tools.shell.posix.plan import build_plan

if sys.platform == "win32":
    raise ImportError("not for Windows")


class OutsideBackend(Backend):
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._scratch: Scratch | None = None
        self._connection: Connection | None = None
        # A task of its own, so that a cancelled call leaves no keeper half started.
        self._starting: asyncio.Task[None] | None = None

    async def prepare(self) -> None:
        if not self._starting and not (self._connection and self._connection.is_open):
            self._starting = asyncio.create_task(self._start())
        if self._starting:
            await asyncio.shield(self._starting)

    async def _start(self) -> None:
        try:
            await self._hang_up()
            self._connection = await asyncio.to_thread(self._connect)
            self._connection.listen()
        except (OSError, StartError) as error:
            cause = cause_of(error) if isinstance(error, OSError) else error
            raise ToolError(f"Cannot start a shell outside the sandbox: {cause}.") from None
        finally:
            self._starting = None

    def _connect(self) -> Connection:
        self._scratch = self._scratch or Scratch(self._policy.folder / "unsandboxed")
        plan, _ = build_plan(self._policy, Unconfined(), self._scratch)
        plan["environment"] = environment.of_the_user() | environment.inherited(self._policy.safety)
        return Connection(runner_code(), plan, ())

    def start(self, command: str, listener: ProcessListener, *, interactive: bool) -> Process:
        assert self._connection is not None
        return self._connection.start(command, listener, interactive=interactive)

    async def _hang_up(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.hang_up()
            await asyncio.to_thread(connection.wait)

    async def rest(self) -> None:
        if self._connection and not self._connection.commands and not self._starting:
            await self._hang_up()

    async def aclose(self) -> None:
        if self._starting:
            await asyncio.wait([self._starting])
        await self._hang_up()
        if scratch := self._scratch:
            self._scratch = None
            await asyncio.to_thread(scratch.close)
