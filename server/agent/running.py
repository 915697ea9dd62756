"""The commands that run now, in any server of a workspace, and how the user stops one.

Each server keeps a small file in the state folder for each of its commands, and looks for a stop file beside it. That
needs no socket, which a command might reach, and works the same on every system. It also holds a lock for each, which
tells a server that was killed from one that is only suspended.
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
from tools.base.locks import is_locked, locked
from tools.base.storage import write_private
from tools.shell.hooks import Command, Hook, Remark

FORMAT = 1
# A command that ends sooner never touches the disk.
_POLL_SECONDS = 0.25
_RENEW_SECONDS = 1.0
# A server that has not renewed a file for this long is suspended, or stuck.
_STALLED_SECONDS = 6.0
# A file with no lock beside it, as earlier releases wrote, counts as left over after this long.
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
    # The ports of this machine that lead to it.
    open_ports: list[int] = []  # noqa: RUF012
    # Its server does not answer, so the other fields may be out of date.
    is_stalled: bool = False


class RunningCommands(Hook):
    """The server's side."""

    def __init__(self, state: Path, agent: str, journal: Journal) -> None:
        self._folder, self._agent, self._journal = state / "running", agent, journal
        # What was last written of each command, and when.
        self._published: dict[Command, tuple[Running | None, float]] = {}
        self._locks: dict[Command, contextlib.ExitStack] = {}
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
            with contextlib.suppress(OSError, ToolError):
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
            sorted(command.ports if command.forwarded_ports is None else command.forwarded_ports),
        )
        before, written_at = self._published[command]
        if now != before or time.monotonic() - written_at > _RENEW_SECONDS:
            self._published[command] = now, time.monotonic()
            if command not in self._locks:
                held = contextlib.ExitStack()
                held.enter_context(locked(self._folder, f"{command.key}.lock", 0))
                self._locks[command] = held
            text = json.dumps({"format": FORMAT, "running": now._asdict()})
            write_private(self._folder / f"{command.key}.json", text, flush=False)

    def _withdraw(self, command: Command) -> None:
        published, _ = self._published.pop(command, (None, 0))
        # The stop file goes first: `stop_command` takes that as our word that the command has ended.
        for suffix in ("stop", "json") if published else ():
            with contextlib.suppress(OSError):
                (self._folder / f"{command.key}.{suffix}").unlink()
        if held := self._locks.pop(command, None):
            with contextlib.suppress(OSError):
                held.close()
                (self._folder / f"{command.key}.lock").unlink()


def running_commands(state: Path) -> list[Running]:
    """Oldest first. A command whose server was killed moves from this list to the audit log."""
    found = []
    for path in (state / "running").glob("*"):
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            age, lock = time.time() - path.stat().st_mtime, path.with_suffix(".lock")
            if path.suffix != ".json":
                if age > _STOP_SECONDS and not path.with_suffix(".json").exists():
                    path.unlink()
            elif (stored := json.loads(path.read_bytes()))["format"] == FORMAT:
                running = Running(**stored["running"])
                if is_locked(lock.parent, lock.name) if lock.exists() else age <= _STALE_SECONDS:
                    found.append(running._replace(is_stalled=age > _STALLED_SECONDS))
                    continue
                # This raises if the server has just withdrawn the file, or if another reader was first.
                path.unlink()
                with contextlib.closing(Journal(state, running.agent)) as journal:
                    journal.command_lost(running.job, running.command, running.output)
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
    order = state / "running" / f"{running.id}.stop"
    with state_errors(state):
        order.touch()
    failure = _wait_for_end(state, running, order)
    log_user_action(state, "stop", of=running.agent, command=running.command, status="not stopped" if failure else "")
    if failure:
        raise ToolError(failure)
    return running


def _wait_for_end(state: Path, running: Running, order: Path) -> str:
    """Returns "" once its server has ended it, or else what happened instead."""
    deadline = time.monotonic() + _STOP_SECONDS
    while now := next((one for one in running_commands(state) if one.id == running.id), None):
        if now.is_stalled:
            return (
                f"Could not stop it: agent {running.agent}'s server does not answer. If you suspended its client with "
                "Ctrl-Z, resume that with `fg`, and the command stops then."
            )
        if time.monotonic() > deadline:
            return f"Its server was told to stop it, but it is still there after {_STOP_SECONDS:g} s."
        time.sleep(0.05)
    return "The command or its server ended before the order to stop it arrived." if order.exists() else ""
