"""One running sandbox: its runner and the guard over its workspace."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace

from tools.shell.access.places import interpreter
from tools.shell.access.scratch import Scratch
from tools.shell.backend import ProcessListener
from tools.shell.guard.guard import Guard, own_file_changed
from tools.shell.guard.index import Index, Tree
from tools.shell.modes.mode import Mode
from tools.shell.network.hosts import local_ports
from tools.shell.network.links.link import Link
from tools.shell.network.network import Network
from tools.shell.policy import Access, Policy
from tools.shell.posix import selfcheck
from tools.shell.posix.connection import Connection, RunnerProcess, StartError
from tools.shell.posix.plan import build_plan, summarise
from tools.shell.runner import wire
from tools.shell.runner.paths import within_any
from tools.workspace.paths.disks import Disks

assert sys.platform != "win32"

_GATHER_SECONDS = 0.05

# Takes sentences on the protected files that commands have touched.
Report = Callable[[list[str]], None]


class Sandbox:
    def __init__(self, policy: Policy, mode: Mode, code: bytes, scratch: Scratch, report: Report, link: Link) -> None:
        """Blocks. Use `open`."""
        granted_ports = tuple(local_ports(policy.safety.allow_hosts))
        self._link, policy = link, replace(policy, proxy_port=link.proxy_port, local_ports=granted_ports)
        # A network folder can stall, so it is never touched on the event loop.
        with contextlib.closing(Disks(map(str, policy.roots))) as disks:
            self._is_local = disks.are_local()
        self.plan, self.access = build_plan(policy, mode, scratch)
        self.plan["network_fd"] = link.keeper_fd
        if obstacle := mode.obstacle(self.plan["landlock_abi"]):
            raise StartError(obstacle)
        # A grant is to the folder, not to its name, so one that is deleted or replaced needs a new sandbox.
        folders = map(str, (*policy.roots, scratch.temp, scratch.cache, policy.output_folder))
        self._inodes = {folder: os.stat(folder).st_ino for folder in folders}
        self.summary = summarise(policy, mode)
        own = [*map(str, policy.protection.own_files), interpreter(), os.path.dirname(os.path.realpath(os.__file__))]
        self._connection = Connection(code, self.plan, mode.wrapper(policy, self.access, own))
        self._guard = _guard_for(policy, self.access, own, self._is_local) if mode.uses_landlock else None
        self.mode = mode
        self._report = report
        self._commands_ran = False
        self._settling: asyncio.Task[None] | None = None
        self._timers: dict[bool, asyncio.TimerHandle] = {}
        # Why this sandbox could not keep up its protection, if so. It is closed by then.
        self.failure = ""

    @classmethod
    async def open(
        cls, policy: Policy, mode: Mode, code: bytes, scratch: Scratch, report: Report, network: Network
    ) -> "Sandbox":
        link = network.new_link(mode, is_open=policy.safety.allow_network)
        try:
            sandbox = await asyncio.to_thread(cls, policy, mode, code, scratch, report, link)
        except BaseException:
            await link.aclose()
            raise
        try:
            sandbox._connection.listen()
            await network.attach(link, sandbox._connection.commands)
            await selfcheck.check(sandbox._connection, mode, sandbox.plan, scratch.folder)
        except BaseException:
            await sandbox.aclose()
            raise
        if sandbox._guard and (descriptor := sandbox._guard.index.watcher.descriptor) is not None:
            asyncio.get_running_loop().add_reader(descriptor, sandbox._on_change)
        sandbox._connection.on_finish = sandbox._on_finish
        return sandbox

    @property
    def is_open(self) -> bool:
        return self._connection.is_open

    def is_ready(self) -> bool:
        """Whether a command can start at once, because nothing has changed since the last one."""
        if not (self._is_local and self.is_open and self._has_its_folders()):
            return False
        if not self._settling:
            self._begin_settling()
        return not self._settling

    async def is_valid(self) -> bool:
        """False once the runner has died, or one of its folders has been replaced under it."""
        return await asyncio.to_thread(self._has_its_folders) and self.is_open

    def _has_its_folders(self) -> bool:
        try:
            return all(os.stat(folder).st_ino == inode for folder, inode in self._inodes.items())
        except OSError:
            return False

    def denied(self) -> dict[str, str]:
        return self._guard.denied() if self._guard else {}

    def start(self, command: str, listener: ProcessListener, interactive: bool) -> RunnerProcess:
        self._commands_ran = True
        return self._connection.start(command, listener, interactive=interactive)

    def _on_change(self) -> None:
        assert self._guard is not None
        is_urgent = self._guard.index.notice()
        # New files are left alone until the command that may be making them has ended. A job is not waited for.
        shell_runs = any(command.is_foreground for command in self._connection.commands.values())
        if self._commands_ran and (is_urgent or not shell_runs):
            self._settle_later(0 if is_urgent else _GATHER_SECONDS)

    def _on_finish(self) -> None:
        """No call waits for a job or a cancelled command, and what the user saves after its end is the user's."""
        if self._guard:
            self._settle_later(_GATHER_SECONDS, only_if_idle=True)

    def _settle_later(self, seconds: float, *, only_if_idle: bool = False) -> None:
        def settle() -> None:
            del self._timers[only_if_idle]
            if self._settling:
                self._settle_later(_GATHER_SECONDS, only_if_idle=only_if_idle)
            elif not only_if_idle or (self._commands_ran and not self._connection.commands):
                self._begin_settling()

        if only_if_idle not in self._timers:
            self._timers[only_if_idle] = asyncio.get_running_loop().call_later(seconds, settle)

    async def settle(self) -> None:
        """Catch up with every change made to the workspace before this call."""
        if self._settling:
            await asyncio.shield(self._settling)
        if not self._settling:
            self._begin_settling()
        # Repeat until nothing is new, or a command's change during a scan could be taken for the user's.
        while self._settling:
            await asyncio.shield(self._settling)

    def _begin_settling(self) -> None:
        if guard := self._guard:
            guard.index.notice()
            commands_ran, self._commands_ran = self._commands_ran, bool(self._connection.commands)
            if guard.index.is_stale() or (not self._commands_ran and guard.has_new_repository()):
                changes = guard.index.take_changes()
                self._settling = asyncio.create_task(self._settle(guard, changes, commands_ran))

    async def _settle(self, guard: Guard, changes: set[str], commands_ran: bool) -> None:
        touched, guard.index.touched_own = guard.index.touched_own, set()
        if touched and commands_ran and not self.mode.has_namespaces:
            self._report([own_file_changed(min(touched))])
        try:
            self._report(await asyncio.to_thread(self._update, guard, changes, commands_ran))
        except Exception as error:  # Whatever it was, no command may run on protection that is out of date.
            self.failure = f"a file in the workspace could not be protected ({error}). Move it, or change deny_paths."
            self._connection.hang_up(f"The command was ended: {self.failure}")
        finally:
            self._settling = None

    def _update(self, guard: Guard, changes: set[str], commands_ran: bool) -> list[str]:
        reports = guard.update(changes, commands_ran=commands_ran, mounted=self.mode.has_namespaces)
        adopted = not self._commands_ran and guard.adopt_repository()
        if self.mode.has_namespaces and self.is_open and (reports is not None or adopted):
            self._connection.ask_keeper(wire.pack(guard.mounts()))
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
        await self._link.aclose()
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
