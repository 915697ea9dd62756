"""One running sandbox: its runner, its spare shell, and the guard over its workspace."""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import Callable

from tools.errors import ToolError
from tools.shell import plan as planning
from tools.shell import seatbelt, selfcheck, spare
from tools.shell.access import Access, interpreter
from tools.shell.backend import Listener, Policy
from tools.shell.connection import Command, Connection, StartError
from tools.shell.guard import Guard, own_file_changed
from tools.shell.index import Index, Tree
from tools.shell.runner import wire
from tools.shell.runner.landlock import TRUNCATE_ABI
from tools.shell.runner.paths import within_any
from tools.shell.scratch import Scratch
from tools.workspace.threads import Threads

if sys.platform == "win32":
    raise ImportError("not for Windows")

# The answer to a call leaves before the next spare shell competes with it for a core, unless calls come
# so fast that the shell would then be late.
_SPARE_DELAY_SECONDS = 0.002
_GATHER_SECONDS = 0.05

# Takes sentences on the protected files that commands have touched.
Report = Callable[[list[str]], None]


class Sandbox:
    def __init__(self, policy: Policy, mode: str, code: bytes, scratch: Scratch, report: Report) -> None:
        """Blocks. Use `open`."""
        # A network folder can stall, so it is never touched on the event loop.
        with contextlib.closing(Threads(map(str, policy.roots))) as disks:
            self._is_local = disks.disks_are_local()
        self.plan, self.access = planning.draw_up(policy, mode, scratch)
        if mode == "landlock" and self.plan["landlock_abi"] < TRUNCATE_ABI:
            raise StartError(
                f"it needs ABI {TRUNCATE_ABI}, and this kernel offers {self.plan['landlock_abi'] or 'none'}"
            )
        # A grant is to the folder, not to its name, so one that is deleted or replaced needs a new sandbox.
        folders = map(str, (*policy.roots, scratch.temp, scratch.cache, policy.output_folder))
        self._inodes = {folder: os.stat(folder).st_ino for folder in folders}
        self.summary = planning.summarise(policy, self.plan)
        own = [*map(str, policy.protection.own_files), interpreter(), os.path.dirname(os.path.realpath(os.__file__))]
        wrapper = seatbelt.wrapper(policy, self.access, own) if mode == "seatbelt" else ()
        self._connection = Connection(code, self.plan, wrapper)
        self._guard = (
            _guard_for(policy, self.access, own, self._is_local) if mode in ("namespaces", "landlock") else None
        )
        self._mounts = mode == "namespaces"
        self._report = report
        self._spare: Command | None = None
        self._foreground: set[int] = set()
        self._commands_ran = False
        self._last_start = 0.0
        self._settling: asyncio.Task[None] | None = None
        self._timers: dict[str, asyncio.TimerHandle] = {}
        # Why this sandbox could not keep up its protection, if so. It is closed by then.
        self.failure = ""

    @classmethod
    async def open(cls, policy: Policy, mode: str, code: bytes, scratch: Scratch, report: Report) -> "Sandbox":
        sandbox = await asyncio.to_thread(cls, policy, mode, code, scratch, report)
        try:
            sandbox._connection.listen()
            await selfcheck.check(sandbox._connection, sandbox.plan, scratch.folder)
        except BaseException:
            await sandbox.aclose()
            raise
        if sandbox._guard and (descriptor := sandbox._guard.index.watcher.descriptor) is not None:
            asyncio.get_running_loop().add_reader(descriptor, sandbox._on_change)
        sandbox._connection.on_finish = sandbox._on_finish
        sandbox._start_spare()
        return sandbox

    @property
    def is_open(self) -> bool:
        return self._connection.is_open

    def is_ready(self) -> bool:
        """The usual case, told without waiting: nothing has changed since the last command."""
        if not (self._is_local and self.is_open and self._has_its_folders()):
            return False
        if not self._settling:
            self._begin_settling()
        return not self._settling

    async def is_sound(self) -> bool:
        """False once the runner has died, or one of its folders has been replaced under it."""
        return await asyncio.to_thread(self._has_its_folders) and self.is_open

    def _has_its_folders(self) -> bool:
        try:
            return all(os.stat(folder).st_ino == inode for folder, inode in self._inodes.items())
        except OSError:
            return False

    def denied(self) -> dict[str, str]:
        return self._guard.denied() if self._guard else {}

    def start(self, command: str, listener: Listener, interactive: bool) -> Command:
        self._commands_ran = True
        started = None if interactive else self._hand_to_spare(command)
        started = started or self._connection.start(command, "interactive" if interactive else "plain")
        started.attach(listener)
        if not interactive:
            self._foreground = {started.number, *(self._foreground & self._connection.commands.keys())}
        loop = asyncio.get_running_loop()
        previous, self._last_start = self._last_start, time.monotonic()
        if self._last_start - previous < 2 * _SPARE_DELAY_SECONDS:
            self._start_spare()
        elif not self._spare and "spare" not in self._timers:
            self._timers["spare"] = loop.call_later(_SPARE_DELAY_SECONDS, self._start_spare)
        return started

    def _hand_to_spare(self, command: str) -> Command | None:
        if not self._spare or not (order := spare.order_for(command)):
            return None
        waiting, self._spare = self._spare, None
        try:
            waiting.write(order.text)
        except ToolError:  # Another command has killed it.
            return None
        if order.is_builtin:
            waiting.pipes.report_status_to(waiting.finish_early)
        return waiting

    def _start_spare(self) -> None:
        if timer := self._timers.pop("spare", None):
            timer.cancel()
        # A start-up file must be read anew for each command.
        if self.is_open and not self._spare and "BASH_ENV" not in self.plan["environment"]:
            with contextlib.suppress(OSError):
                self._spare = self._connection.start(spare.SCRIPT, "spare")

    def _is_busy(self) -> bool:
        return any(command.listener for command in self._connection.commands.values())

    def _on_change(self) -> None:
        assert self._guard is not None
        is_urgent = self._guard.index.notice()
        # New files are left alone until the command that may be making them has ended. A job is not waited for.
        shell_runs = any(
            command.number in self._foreground and not command.has_exited
            for command in self._connection.commands.values()
        )
        if self._commands_ran and (is_urgent or not shell_runs) and "settle" not in self._timers:
            delay = 0 if is_urgent else _GATHER_SECONDS
            self._timers["settle"] = asyncio.get_running_loop().call_later(delay, self._settle_unasked)

    def _on_finish(self) -> None:
        """No call waits for a job or a cancelled command, and what the user saves after its end is the user's."""
        if self._guard and "finish" not in self._timers:
            self._timers["finish"] = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._settle_if_idle)

    def _settle_if_idle(self) -> None:
        del self._timers["finish"]
        if self._settling:
            self._on_finish()
        elif self._commands_ran and not self._is_busy():
            self._begin_settling()

    def _settle_unasked(self) -> None:
        del self._timers["settle"]
        if self._settling:
            self._timers["settle"] = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._settle_unasked)
        else:
            self._begin_settling()

    async def settle(self) -> None:
        """Catch up with every change made to the workspace before this call."""
        if self._settling:
            await asyncio.shield(self._settling)
        if not self._settling:
            self._begin_settling()
        # What a command did in the middle of a look could be taken for the user's doing.
        while self._settling:
            await asyncio.shield(self._settling)

    def _begin_settling(self) -> None:
        if guard := self._guard:
            guard.index.notice()
            commands_ran, self._commands_ran = self._commands_ran, self._is_busy()
            if guard.index.is_stale() or (not self._commands_ran and guard.has_new_repository()):
                changes = guard.index.take_changes()
                self._settling = asyncio.create_task(self._settle(guard, changes, commands_ran))

    async def _settle(self, guard: Guard, changes: set[str], commands_ran: bool) -> None:
        touched, guard.index.touched_own = guard.index.touched_own, set()
        if touched and commands_ran and not self._mounts:
            self._report([own_file_changed(min(touched))])
        try:
            self._report(await asyncio.to_thread(self._update, guard, changes, commands_ran))
        except Exception as error:  # Whatever it was, no command may run on protection that is out of date.
            self.failure = f"a file in the workspace could not be protected ({error}). Move it, or change deny_paths."
            self._connection.hang_up(f"The command was ended: {self.failure}")
        finally:
            self._settling = None

    def _update(self, guard: Guard, changes: set[str], commands_ran: bool) -> list[str]:
        reports = guard.update(changes, commands_ran=commands_ran, mounted=self._mounts)
        adopted = not self._commands_ran and guard.adopt_repository()
        if self._mounts and self.is_open and (reports is not None or adopted):
            self._connection.ask_keeper(wire.pack(guard.covers()))
        return reports or []

    async def aclose(self) -> None:
        loop = asyncio.get_running_loop()
        watcher = self._guard.index.watcher if self._guard else None
        if watcher and watcher.descriptor is not None:
            loop.remove_reader(watcher.descriptor)
        self._connection.on_finish = lambda: None
        for timer in self._timers.values():
            timer.cancel()
        if self._settling:
            await self._settling
        self._connection.hang_up()
        await asyncio.to_thread(self._connection.wait)
        # The next sandbox will take what it finds for the user's.
        if self._commands_ran:
            await self.settle()
        if watcher:
            await asyncio.to_thread(watcher.close)


def _guard_for(policy: Policy, access: Access, own: list[str], is_local: bool) -> Guard:
    trees = [*(Tree(str(root), "") for root in policy.roots), *(Tree(path, ".git/") for path in access.git_folders)]
    inside = [path for path in own if within_any(path, (tree.root for tree in trees))]
    index = Index(trees, policy.protection, inside, is_local=is_local)
    return Guard(index, policy.protection, writable=not policy.safety.read_only)
