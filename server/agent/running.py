"""The commands that run now, in any server of a workspace, and how the user stops one.

Each server keeps a small file in the state folder for each of its commands, and looks for a stop file beside it. That
needs no socket, which a command might reach, and works the same on every system.
"""

import asyncio
import contextlib
import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from server.agent.audit import for_log, log_user_action
from server.agent.journal import Journal
from tools.base.errors import ToolError, state_errors
from tools.base.storage import write_private
from tools.shell.hooks import Command, Hook, Remark

FORMAT = 1
# A command that ends sooner never touches the disk.
_POLL_SECONDS = 0.25
_RENEW_SECONDS = 2.0
# A file that has not been renewed for this long was left by a server that was killed.
_STALE_SECONDS = 10.0
_STOP_SECONDS = 15.0


class Running(NamedTuple):
    # Unique across servers. `job` is the agent's own name for it, or "" while its call still waits.
    id: str
    job: str
    agent: str
    command: str
    started_at: float
    ports: list[int]
    output: str


class RunningCommands(Hook):
    """The server's side."""

    def __init__(self, state: Path, agent: str, journal: Journal) -> None:
        self._folder, self._agent, self._journal = state / "running", agent, journal
        # What was last written of each command, and when.
        self._published: dict[Command, tuple[Running | None, float]] = {}
        self._stopped_by_user: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        for command in list(self._published):
            self._withdraw(command)

    async def before_start(self, command: Command) -> None:
        self._published[command] = None, 0
        self._keep_polling()

    async def after_end(self, command: Command) -> None:
        if command.id:
            self._journal.job_ended(command)
        self._withdraw(command)

    async def remark(self, command: Command, failed: bool) -> Remark:
        if command.key in self._stopped_by_user:
            return Remark("The user stopped this command. Ask before you start it again.")
        return Remark()

    def _keep_polling(self) -> None:
        if self._published and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._timer = None
        self._keep_polling()
        for command in list(self._published):
            # With a full disk the list falls behind, and the commands go on.
            with contextlib.suppress(OSError):
                self._publish(command)
            if command.key not in self._stopped_by_user and os.path.exists(self._folder / f"{command.key}.stop"):
                self._stopped_by_user.add(command.key)
                command.stop()

    def _publish(self, command: Command) -> None:
        now = Running(
            command.key,
            command.id,
            self._agent,
            for_log(command.command),
            command.started_at,
            sorted(command.ports),
            command.recent_output(),
        )
        before, written_at = self._published[command]
        if now != before or time.monotonic() - written_at > _RENEW_SECONDS:
            self._published[command] = now, time.monotonic()
            text = json.dumps({"format": FORMAT, "running": now._asdict()})
            write_private(self._folder / f"{command.key}.json", text, flush=False)

    def _withdraw(self, command: Command) -> None:
        published, _ = self._published.pop(command, (None, 0))
        for suffix in ("json", "stop") if published else ():
            with contextlib.suppress(OSError):
                (self._folder / f"{command.key}.{suffix}").unlink()


def running_commands(state: Path) -> list[Running]:
    """Oldest first."""
    found = []
    for path in (state / "running").glob("*"):
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            if time.time() - path.stat().st_mtime > _STALE_SECONDS:
                if path.suffix != ".stop" or not path.with_suffix(".json").exists():
                    path.unlink()
            elif path.suffix == ".json" and (stored := json.loads(path.read_bytes()))["format"] == FORMAT:
                found.append(Running(**stored["running"]))
    return sorted(found, key=lambda running: running.started_at)


def stop_command(state: Path, name: str) -> Running:
    """Stop the command with this id, or the only job that an agent calls so, and wait until it has ended."""
    everything = running_commands(state)
    named = [one for one in everything if one.id == name] or [one for one in everything if name and one.job == name]
    if not named:
        raise ToolError(f"No command {name[:80]!r} is running. It may have ended.")
    if len(named) > 1:
        raise ToolError(f"Several jobs are called {name}. Name one of {', '.join(one.id for one in named)}.")
    running = named[0]
    with state_errors(state):
        (state / "running" / f"{running.id}.stop").touch()
    log_user_action(state, "stop", of=running.agent, command=running.command)
    deadline = time.monotonic() + _STOP_SECONDS
    while any(one.id == running.id for one in running_commands(state)):
        if time.monotonic() > deadline:
            raise ToolError(f"Its server was told to stop it, but it is still there after {_STOP_SECONDS:g} s.")
        time.sleep(0.05)
    return running
