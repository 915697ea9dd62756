"""How other parts of the server follow the life of each command."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from tools.shell.backend import Status


class Remark(NamedTuple):
    notice: str = ""
    # For the audit log.
    undo_id: str = ""


class Command(Protocol):
    """What a hook may know of one command. The same object is passed to each of its hooks, and can be a dict key."""

    # Unique across servers.
    key: str
    # The agent's name for it once it has become a job, and "" until then.
    id: str
    command: str
    cwd: str
    interactive: bool
    # Otherwise it is in PowerShell.
    is_bash: bool
    # Seconds since the epoch.
    started_at: float
    # The TCP ports that its processes listen on. Only Linux tells.
    ports: frozenset[int]
    # The ports of this machine that lead to those. None outside a sandbox, where they are the same.
    forwarded_ports: frozenset[int] | None
    is_gone: bool

    @property
    def status(self) -> Status: ...

    def recent_output(self) -> str:
        """The last few KB, with secrets blanked. It does not count as read by the agent."""

    def stop(self) -> None: ...

    def hold_deadline(self) -> AbstractContextManager[None]:
        """Keep its timeout from running, as while it waits for the user's answer."""


class Hook:
    """Override what you need, and append an instance to `Shell.hooks`. Every method runs on the event loop."""

    # Whether it is left out for a command that runs outside the sandbox.
    is_part_of_sandbox = False

    async def before_start(self, command: Command) -> None:
        """Raise ToolError to refuse the command. `after_end` follows even if it never starts."""

    async def before_input(self, command: Command) -> None:
        """Text is about to be typed into a job."""

    def on_ports(self, command: Command) -> None:
        """`command.ports` has changed."""

    async def after_end(self, command: Command) -> None:
        """Its last process has gone. Runs once, whether or not a call waits, and before the last `remark`."""

    async def remark(self, command: Command, failed: bool) -> Remark:
        """What to add to a result of run_command or manage_job."""
        return Remark()

    def secrets(self) -> Collection[str]:
        """Values to blank in output, the stored file included. Called for each batch of output, so keep it cheap."""
        return ()
