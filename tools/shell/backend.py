"""What a way of running commands must offer. There is one module for each platform."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from tools.safety import Safety
from tools.workspace.protection import Protection

UNCONFINED = "none: commands are NOT confined; only the blocklist and a scrubbed environment apply"


@dataclass(frozen=True)
class Policy:
    roots: tuple[Path, ...]
    safety: Safety
    protection: Protection
    folder: Path
    hidden: tuple[Path, ...]
    banned_programs: tuple[str, ...] = ()
    # Told at once of reports that no call is waiting for.
    on_reports: Callable[[list[str]], None] = lambda _: None

    @property
    def output_folder(self) -> Path:
        return self.folder / "output"


class Outcome(NamedTuple):
    """What one result is about to say of a command."""

    command: str
    # Only what this result shows.
    output: str
    failed: bool
    code: int | None
    timed_out: bool
    has_printed: bool
    is_running: bool


class Listener(Protocol):
    """Hears of one command, on the event loop."""

    def on_output(self, data: bytes) -> None: ...

    def on_exit(self, code: int) -> None:
        """The shell has ended. What it started may live on."""

    def on_gone(self, failure: str) -> None:
        """No process is left, and all output is delivered. `failure` is a sentence if the sandbox gave way."""


class Process(Protocol):
    def write(self, data: bytes) -> None:
        """Add to the input of an interactive command, or raise ToolError."""

    def close_input(self) -> None: ...

    def stop(self) -> None:
        """End every process of the command. `on_gone` follows."""


class Backend(Protocol):
    @property
    def mode(self) -> str: ...

    @property
    def summary(self) -> str:
        """One line on what is enforced."""

    async def prepare(self) -> None:
        """Be ready for `start`, with every protection up to date, or raise RefusedError."""

    def start(self, command: str, listener: Listener, *, interactive: bool) -> Process:
        """Run `bash -c command`. Call it straight after `prepare`. Input is closed unless it is interactive."""

    async def review(self) -> list[str]:
        """Sentences on the protected files that commands have touched since it was last called."""

    async def advise(self, outcome: Outcome) -> str:
        """A sentence if the sandbox is the likely cause of an error or a surprise."""

    async def rest(self) -> None:
        """Give up idle processes. `prepare` brings them back."""

    async def aclose(self) -> None: ...


def create(policy: Policy) -> Backend:
    """Cheap: nothing starts before `prepare`."""
    if sys.platform == "win32":
        from tools.shell.windows import WindowsBackend

        return WindowsBackend(policy)
    from tools.shell.posix import PosixBackend

    return PosixBackend(policy)
