"""One running sandbox: its runner, its rights, and how it enforces the guard's rules."""

import asyncio
import contextlib
import functools
import os
import sys
import time
from dataclasses import replace
from typing import NamedTuple, cast

from tools.base.safety import Safety
from tools.shell.access import caches, seeds, wanted
from tools.shell.access.places import named_paths, own_files
from tools.shell.access.scratch import Scratch
from tools.shell.backend import Launcher, Process, ProcessListener
from tools.shell.guard import profile
from tools.shell.guard.mounts import Mounts
from tools.shell.guard.rules import Enforcer
from tools.shell.guard.watch import Watch
from tools.shell.modes.mode import Mode
from tools.shell.network.hosts import local_ports
from tools.shell.network.links.link import Link
from tools.shell.network.network import Network
from tools.shell.policy import Access, Existing, Policy
from tools.shell.posix import selfcheck
from tools.shell.posix.connection import Connection, StartError
from tools.shell.posix.plan import build_plan, summarise
from tools.shell.runner import wire
from tools.shell.runner.paths import within_any
from tools.workspace.paths.disks import Disks

if sys.platform == "win32":
    raise ImportError("not for Windows")

# `is_ready` is asked both before and after a command's hooks, which mostly take no time.
_RIGHTS_CHECK_SECONDS = 0.02
# Caches are seeded again after each failed command, but a large one only after this many times as long as it took.
_SLOW_SEED_SECONDS, _SLOW_SEED_REST = 0.5, 100
_READ_BY_WRITE = ("read", "write")


class Shared(NamedTuple):
    """What outlives one sandbox."""

    code: bytes
    scratch: Scratch
    watch: Watch


class _Rights(NamedTuple):
    plan: wire.Plan
    access: Access
    wrapper: list[str]

    def differ_from(self, other: "_Rights") -> bool:
        mine, theirs = ((side.access, side.wrapper, side.plan["overlays"]) for side in (self, other))
        return mine != theirs


class Sandbox:
    def __init__(self, policy: Policy, mode: Mode, shared: Shared, link: Link) -> None:
        """Blocks. Use `open`."""
        self._link, self._policy = link, replace(policy, proxy_port=link.proxy_port)
        self.mode, self._shared = mode, shared
        scratch = shared.scratch
        # A network folder can stall, so it is never touched on the event loop.
        with contextlib.closing(Disks(map(str, policy.roots))) as disks:
            self._is_local = disks.are_local()
        self._own, self._watch = own_files(policy), shared.watch
        self._granted = _path_grants(policy.grants.effective())
        self.has_ended = False
        self._cache_homes = [home.path for home in caches.HOMES]
        self._sources = self._sources_of_rights()
        # Until then, or until a command starts, the disk need not be asked again whether the rights still fit.
        self._skip_rights_check_until = 0.0
        self._rights = self._build_rights()
        # True once a right has changed in a way that only a new sandbox can have in full.
        self._is_outdated = False
        self._seeds = seeds.available() if mode.confines else []
        self._seed_again_at: dict[seeds.Seed, float] = {}
        self._has_failed = False
        self.plan["network_fd"] = link.keeper_fd
        if obstacle := mode.obstacle(self.plan["landlock_abi"]):
            raise StartError(obstacle)
        # A grant is to the folder, not to its name, so one that is deleted or replaced needs a new sandbox.
        folders = map(str, (*policy.roots, scratch.temp, scratch.cache, scratch.homes, policy.output_folder))
        self._inodes = {folder: os.stat(folder).st_ino for folder in folders}
        self._connection = Connection(shared.code, self.plan, self._rights.wrapper)
        self.launcher: Launcher = self._connection
        self.enforcer = self._new_enforcer()

    def _new_enforcer(self) -> Enforcer:
        roots, watch = [str(root) for root in self._policy.roots], self._watch
        if self.mode.has_namespaces:
            roots += self.access.git_folders
            return Mounts(roots, self._policy.grants, watch.guard.workspace.submounts, self._protect, watch.wake)
        return profile.Profile(self._policy.existing, roots, self._own) if self.mode.has_fixed_rules else Enforcer()

    def _protect(self, protected: wire.Protected) -> None:
        try:
            if self.is_open:
                self._connection.ask_keeper(wire.pack(("protect", protected)))
        except StartError:
            # A keeper that has ended took every command with it.
            if self.is_open:
                raise

    @classmethod
    async def open(cls, policy: Policy, mode: Mode, shared: Shared, network: Network) -> "Sandbox":
        link = network.new_link(mode, is_open=policy.safety.allow_network)
        try:
            sandbox = await asyncio.to_thread(cls, policy, mode, shared, link)
        except BaseException:
            await link.aclose()
            raise
        try:
            sandbox._connection.listen()
            await network.attach(link, sandbox._connection.commands)
            await selfcheck.check(sandbox._connection, mode, sandbox.plan, shared.scratch.folder)
        except BaseException:
            await sandbox.aclose()
            raise
        shared.watch.sandboxes.append(sandbox)
        return sandbox

    @property
    def plan(self) -> wire.Plan:
        return self._rights.plan

    @property
    def access(self) -> Access:
        return self._rights.access

    @property
    def summary(self) -> str:
        return summarise(self._policy, self.mode)

    @property
    def is_open(self) -> bool:
        return self._connection.is_open

    def is_ready(self) -> bool:
        """Whether a command can start at once, because nothing has changed since the last one."""
        if not (self._is_local and self.is_open) or self.should_be_replaced() or self._has_failed:
            return False
        if not self._watch.is_settled():
            return False
        sources = self._sources
        is_same = sources[0] is self._policy.grants.effective() and self.has_the_guards_rules
        if time.monotonic() > self._skip_rights_check_until or not is_same:
            if not self._has_its_folders() or sources != self._sources_of_rights():
                return False
            self._skip_rights_check_until = time.monotonic() + _RIGHTS_CHECK_SECONDS
        return True

    @property
    def has_the_guards_rules(self) -> bool:
        return self._sources[1] == self._from_the_guard()

    async def is_valid(self) -> bool:
        """False once the runner has died, or a new sandbox is needed and would end no job."""
        if not (await asyncio.to_thread(self._has_its_folders) and self.is_open):
            return False
        async with self._watch.turn:
            try:
                await asyncio.to_thread(self._renew_rights)
            except StartError as error:
                self._is_outdated = True
                self._policy.on_reports([f"A grant takes effect only when no job runs: {error}."])
        return self.is_open and not self.should_be_replaced()

    def should_be_replaced(self) -> bool:
        misses_a_disk = isinstance(self.enforcer, Mounts) and self.enforcer.moved_disks
        # A profile is fixed when its sandbox starts, so there new commands cannot wait for the jobs to end.
        return bool(self._is_outdated or misses_a_disk) and (self.mode.has_fixed_rules or not self.is_busy)

    @property
    def is_busy(self) -> bool:
        return bool(self._connection.commands)

    def closed_disks(self) -> dict[str, bool]:
        """The mount points that commands are kept from, by name, each with whether its disk has stalled."""
        files = self._watch.guard.workspace
        moved = self.enforcer.moved_disks if isinstance(self.enforcer, Mounts) else set()
        return {files.name_of(point): point not in moved for point in files.submounts.stalled | moved}

    def follow_grants(self) -> None:
        """A process keeps the files that it has open, and its Landlock rules. Only its end takes an access away."""
        now = _path_grants(self._policy.grants.effective())
        for kind, path in sorted(self._granted - now):
            if not within_any(
                path, (other for wider, other in now if wider == kind or (kind, wider) == _READ_BY_WRITE)
            ):
                self.end_commands(f"the user took back the grant `{kind} {path}`, which it could still have used.")
        self._granted = now

    def end_commands(self, reason: str) -> None:
        self._connection.hang_up(f"The command was ended: {reason}")

    def _has_its_folders(self) -> bool:
        try:
            return all(os.stat(folder).st_ino == inode for folder, inode in self._inodes.items())
        except OSError:
            return False

    def _from_the_guard(self) -> tuple[Existing, tuple[str, ...]]:
        rules = self._watch.guard.rules
        return profile.listed(rules) if self.mode.has_fixed_rules else Existing(), rules.worktree_markers

    def _sources_of_rights(self) -> tuple[Safety, tuple[Existing, tuple[str, ...]], list[object]]:
        """What the plan is made from, and cheap enough to compare before each command."""
        safety, roots = self._policy.grants.effective(), self._policy.roots
        wanted.make(self._policy.folder, named_paths(safety.write_paths, roots[0]))
        named = [os.path.exists(path) for path in named_paths((*safety.read_paths, *safety.write_paths), roots[0])]
        return safety, self._from_the_guard(), [named, caches.signature(self._cache_homes)]

    def _build_rights(self) -> _Rights:
        safety, (existing, markers), _ = self._sources
        ports = tuple(local_ports(safety.allow_hosts))
        policy = replace(self._policy, safety=safety, local_ports=ports, existing=existing, worktree_markers=markers)
        plan, access = build_plan(policy, self.mode, self._shared.scratch)
        self._policy = policy
        return _Rights(plan, access, self.mode.wrapper(policy, access, self._own))

    def _renew_rights(self) -> None:
        if self._has_failed:
            # The user may since have put what was missing in a cache of theirs.
            self._has_failed, self._seeds = False, seeds.available()
        if self._sources == (sources := self._sources_of_rights()):
            return
        self._sources, self._seeds = sources, seeds.available() if self.mode.confines else []
        if not (rights := self._build_rights()).differ_from(self._rights):
            return
        self._is_outdated = True
        if self.mode.uses_landlock and self._connection.commands:
            places = {key: rights.plan[key] for key in ("readable", "writable", "links", "secrets")}
            plan = cast(wire.Plan, {**self.plan, **places})
            self._connection.ask_keeper(wire.pack(("grant", plan)))
            self._rights = rights._replace(plan=plan)

    def note_failure(self) -> None:
        self._has_failed = self.mode.confines and not self.mode.has_namespaces

    async def seed_caches(self, command: str) -> None:
        self._seeds = [seed for seed in self._seeds if seed.home.path not in self.access.stand_ins.values()]
        if self._seeds:
            await asyncio.to_thread(self._seed_caches, command)

    def _seed_caches(self, command: str) -> None:
        for seed in seeds.wanted(self._seeds, command, self._policy.roots[0]):
            if (began := time.monotonic()) >= self._seed_again_at.get(seed, 0):
                seeds.plant(seed, self._shared.scratch.cache)
                self._seeds = [other for other in self._seeds if other != seed]
                if (seconds := time.monotonic() - began) > _SLOW_SEED_SECONDS:
                    self._seed_again_at[seed] = began + seconds * _SLOW_SEED_REST

    def start(self, command: str, listener: ProcessListener, interactive: bool) -> Process:
        self._skip_rights_check_until = 0.0
        start = functools.partial(self._connection.start, command, listener, interactive=interactive)
        return self._watch.start(start, command, is_enforced=self.mode.protects_files)

    async def aclose(self) -> None:
        self._connection.hang_up()
        await self._link.aclose()
        async with self._watch.turn:
            await asyncio.to_thread(self._connection.wait)
        self.has_ended = True
        if self in self._watch.sandboxes:
            await self._watch.settle(only_for_commands=True)
            self._watch.sandboxes.remove(self)
        await asyncio.to_thread(self.enforcer.close)


def _path_grants(safety: Safety) -> set[tuple[str, str]]:
    kinds = {"read": safety.read_paths, "write": safety.write_paths, "use": safety.use_paths}
    return {(kind, path) for kind, paths in kinds.items() for path in paths}
