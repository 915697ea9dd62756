"""What a way of running commands must offer. There is one backend for POSIX and one for Windows."""

import enum
import os
import shlex
from abc import abstractmethod
from typing import NamedTuple, Protocol

from tools.base.errors import RefusedError, ToolError
from tools.base.limits import MIB
from tools.shell.modes.mode import Mode
from tools.shell.runner.terminal.relay_wire import Activity
from tools.workspace.granted import TempFolder

_UNREAD_INPUT_BYTES = MIB


class NoSandboxError(RefusedError):
    """This machine offers no sandbox, and the settings ask for none in particular."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause


class State(enum.Enum):
    RUNNING = enum.auto()
    EXITED = enum.auto()
    # Ended at the agent's request, or because its call was cancelled.
    STOPPED = enum.auto()
    TIMED_OUT = enum.auto()
    OUT_OF_MEMORY = enum.auto()
    # The sandbox failed under it.
    LOST = enum.auto()


class Status(NamedTuple):
    """Whether and how a command has ended. Its text is the heading of a result."""

    state: State
    # The shell's exit status. A running command has one when only its background processes are left.
    code: int | None = None
    timeout: float = 0

    @property
    def failed(self) -> bool:
        return self.code != 0 if self.state is State.EXITED else self.state not in (State.RUNNING, State.STOPPED)

    def __str__(self) -> str:
        if self.state is State.EXITED:
            return f"exit {self.code}"
        if self.state is State.TIMED_OUT:
            return f"timed out after {self.timeout:g} s"
        return self.state.name.lower().replace("_", " ")


class CommandReport(NamedTuple):
    """What one result is about to say of a command."""

    command: str
    # Only what this result shows.
    output: str
    failed: bool
    status: Status
    has_printed: bool
    # As the call gave it.
    cwd: str = ""


class ProcessListener(Protocol):
    """Receives one command's events, on the event loop."""

    def on_output(self, data: bytes) -> None: ...

    def on_exit(self, code: int) -> None:
        """The shell has ended. What it started may live on."""

    def on_ports(self, ports: frozenset[int]) -> None:
        """The TCP ports that its processes listen on have changed."""

    def on_activity(self, activity: Activity) -> None:
        """What a job with a terminal is doing, now that it has been given all input so far."""

    def on_out_of_memory(self, limit_mb: int) -> None:
        """It is being killed for its use of memory."""

    def on_gone(self, failure: str) -> None:
        """No process is left, and all output is delivered. `failure` is a sentence if the sandbox gave way."""


class Process(Protocol):
    @property
    def has_terminal(self) -> bool: ...

    def write(self, data: bytes) -> None:
        """Add to the input of an interactive command, or raise ToolError."""

    def close_input(self) -> None:
        """As Ctrl-D does. A terminal can be typed into again afterwards."""

    def interrupt(self) -> None:
        """As Ctrl-C does, or raise ToolError."""

    def stop(self) -> None:
        """End every process of the command. `on_gone` follows."""


class Launcher(Protocol):
    def start(self, command: str, listener: ProcessListener, *, interactive: bool) -> Process:
        """Run `bash -c command`. If it is interactive it gets a terminal where there is one; if not, no input."""


class Backend(Launcher):
    # None until a sandbox has started.
    mode: Mode | None = None
    # One line on what is enforced.
    summary = ""
    # Otherwise commands are in PowerShell.
    is_bash = True
    # None until a sandbox has started, and where commands use the user's own temp folder.
    temp: TempFolder | None = None

    @abstractmethod
    async def prepare(self) -> None:
        """Call it straight before `start`: get ready, with every protection up to date, or raise RefusedError."""

    def in_folder(self, cwd: str, command: str) -> str:
        # On the same line, so that the line numbers in bash's errors are still the command's own.
        return f"cd -- {shlex.quote(os.path.join('.', os.path.expanduser(cwd)))} || exit; {command}"

    async def review(self) -> list[str]:
        """Sentences on the protected files that commands have touched since it was last called."""
        return []

    async def advise(self, report: CommandReport) -> str:
        """A sentence if the sandbox is the likely cause of an error or a surprise."""
        return ""

    async def rest(self) -> None:
        """Give up idle processes. `prepare` brings them back."""

    @abstractmethod
    async def aclose(self) -> None: ...


def check_input(is_open: bool, waiting_bytes: int) -> None:
    """Refuse input that a job cannot take. `waiting_bytes` includes the new input."""
    if not is_open:
        raise ToolError("The job's input is closed. Only a command started with background=true takes input.")
    if waiting_bytes > _UNREAD_INPUT_BYTES:
        raise ToolError("The job is not reading its input: 1 MiB is waiting. Stop it, or try again later.")
