"""One running sandbox: its runner, its rights, and the watch over its workspace."""

import asyncio
import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

from tools.base.safety import Safety
from tools.shell.access import caches, seeds
from tools.shell.access.places import interpreter, named_paths
from tools.shell.access.scratch import Scratch
from tools.shell.backend import ProcessListener
from tools.shell.guard.guard import Findings
from tools.shell.guard.index import Index, Tree
from tools.shell.guard.secret_values import SecretValues
from tools.shell.guard.writers import Writers
from tools.shell.modes.mode import Mode
from tools.shell.network.hosts import local_ports
from tools.shell.network.links.link import Link
from tools.shell.network.network import Network
from tools.shell.policy import Access, Policy
from tools.shell.posix import selfcheck
from tools.shell.posix.connection import Connection, RunnerProcess, StartError
from tools.shell.posix.plan import build_plan, summarise
from tools.shell.posix.watch import Watch
from tools.shell.runner import wire
from tools.shell.runner.paths import within_any
from tools.shell.survey import Survey
from tools.workspace.paths.disks import Disks
from tools.workspace.tree.scan import stamp_of

if sys.platform == "win32":
    raise ImportError("not for Windows")

# `is_ready` is asked both before and after a command's hooks, which mostly take no time.
_FIT_SECONDS = 0.02
# Caches are seeded again after each failed command, but a large one only after this many times as long as it took.
_SLOW_SEED_SECONDS, _SLOW_SEED_REST = 0.5, 100


class Shared(NamedTuple):
    """What outlives one sandbox."""

    code: bytes
    scratch: Scratch
    secrets: SecretValues
    survey: Survey
    report: Callable[[Findings], None]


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
        self._own = [
            *map(str, policy.protection.own_files),
            interpreter(),
            os.path.dirname(os.path.realpath(os.__file__)),
        ]
        self._watch: Watch | None = None
        self._survey = shared.survey if mode.uses_survey else None
        if self._survey:
            self._survey.refresh()
        self._cache_homes = [home.path for home in caches.HOMES]
        self._sources = self._sources_of_rights()
        # Until then, or until a command starts, the disk need not be asked again whether the rights still fit.
        self._fits_until = 0.0
        self._rights, self._enforced = self._build_rights(), shared.survey.existing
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
        if mode.uses_landlock:
            self._connect_with_watch()
        else:
            if not self._survey:
                shared.secrets.follow(_denied_at_top(policy))
            self._connection = Connection(shared.code, self.plan, self._rights.wrapper)

    def _connect_with_watch(self) -> None:
        policy, shared = self._policy, self._shared
        trees = [Tree(str(root), "") for root in policy.roots]
        trees += (Tree(path, ".git/") for path in self.access.git_folders)
        writers = Writers(policy.folder)
        try:
            self._connection = Connection(shared.code, self.plan, self._rights.wrapper)
        except BaseException:
            writers.close(list(writers.entries))
            raise
        inside = [path for path in self._own if within_any(path, (tree.root for tree in trees))]
        index = Index(trees, policy.protection, inside, is_local=self._is_local)
        self._watch = Watch(
            policy,
            index,
            writers,
            self._connection,
            shared.secrets,
            shared.report,
            sees_new_disks=not self.mode.has_namespaces,
        )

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
        if sandbox._watch:
            sandbox._watch.start()
            sandbox._connection.on_finish = sandbox._watch.on_finish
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

    @property
    def failure(self) -> str:
        """Why this sandbox could not keep up its protection, if so. It is closed by then."""
        return self._watch.failure if self._watch else ""

    def is_ready(self) -> bool:
        """Whether a command can start at once, because nothing has changed since the last one."""
        if not (self._is_local and self.is_open) or self.should_be_replaced() or self._has_failed or self._survey:
            return False
        if time.monotonic() > self._fits_until or self._sources[0] is not self._policy.grants.effective():
            if not self._has_its_folders() or self._sources != self._sources_of_rights():
                return False
            self._fits_until = time.monotonic() + _FIT_SECONDS
        return not self._watch or self._watch.is_settled()

    async def is_valid(self) -> bool:
        """False once the runner has died, or a new sandbox is needed and would end no job."""
        if not (await asyncio.to_thread(self._has_its_folders) and self.is_open):
            return False
        async with self._watch.turn if self._watch else contextlib.nullcontext():
            try:
                await asyncio.to_thread(self._renew_rights)
            except StartError as error:
                self._is_outdated = True
                self._shared.report(Findings([], [], [f"A grant takes effect only when no job runs: {error}."]))
        return self.is_open and not self.should_be_replaced()

    def should_be_replaced(self) -> bool:
        misses_a_disk = self.mode.has_namespaces and self._watch and self._watch.guard.index.submounts.moved
        # A profile is fixed when its sandbox starts, so there new commands cannot wait for the jobs to end.
        return bool(self._is_outdated or misses_a_disk) and (self.mode.uses_survey or not self.is_busy)

    @property
    def is_busy(self) -> bool:
        return bool(self._connection.commands)

    def closed_disks(self) -> dict[str, bool]:
        """The mount points that commands are kept from, by name, each with whether its disk has stalled."""
        if not self._watch:
            return {}
        index = self._watch.guard.index
        return {index.name_of(point): point in index.submounts.stalled for point in self._watch.closed}

    def _has_its_folders(self) -> bool:
        try:
            return all(os.stat(folder).st_ino == inode for folder, inode in self._inodes.items())
        except OSError:
            return False

    def _sources_of_rights(self) -> tuple[Safety, list[object]]:
        """What the plan is made from, and cheap enough to compare before each command."""
        safety, roots = self._policy.grants.effective(), self._policy.roots
        named = [os.path.exists(path) for path in named_paths((*safety.read_paths, *safety.write_paths), roots[0])]
        worktrees = [_worktree_stamps(f"{root}/.git/worktrees") for root in roots]
        return safety, [named, worktrees, caches.signature(self._cache_homes), self._shared.survey.existing]

    def _build_rights(self) -> _Rights:
        safety = self._policy.grants.effective()
        self._policy = policy = replace(self._policy, safety=safety, local_ports=tuple(local_ports(safety.allow_hosts)))
        policy = replace(policy, existing=self._shared.survey.existing)
        plan, access = build_plan(policy, self.mode, self._shared.scratch)
        return _Rights(plan, access, self.mode.wrapper(policy, access, self._own))

    def _renew_rights(self) -> None:
        if self._survey:
            self._survey.refresh()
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

    def masked(self) -> dict[str, tuple[str, bool]]:
        """Each path that commands may not read as it is: its denied name, and whether they find other content."""
        if not self._watch:
            return {}
        denied = self._watch.guard.denied
        return {path: (denied.names.get(path, path), content is not None) for path, content in denied.masked.items()}

    def refresh_secrets(self) -> None:
        if self._is_local and self._watch and (index := self._watch.guard.index).submounts.are_local():
            index.drain()
            self._shared.secrets.refresh(self._watch.guard.just_saved())

    def start(self, command: str, listener: ProcessListener, interactive: bool) -> RunnerProcess:
        self._fits_until = 0.0
        if self._watch:
            self._watch.note_command()
        start = functools.partial(self._connection.start, command, listener, interactive=interactive)
        return self._survey.track(start, self._enforced) if self._survey else start()

    async def settle(self, *, at_result: bool = False) -> None:
        if self._watch:
            await self._watch.settle(at_result=at_result)
        if self._survey:
            await self._hear_survey(self._survey, refresh=at_result)

    async def _hear_survey(self, survey: Survey, *, refresh: bool) -> None:
        if refresh:
            await asyncio.to_thread(survey.refresh)
        if alerts := survey.take_alerts():
            self._shared.report(Findings(alerts, [], []))

    async def aclose(self) -> None:
        self._connection.on_finish = lambda: None
        if self._watch:
            await self._watch.stop()
        self._connection.hang_up()
        await self._link.aclose()
        await asyncio.to_thread(self._connection.wait)
        if self._watch:
            await self._watch.aclose()
        if self._survey:
            await self._hear_survey(self._survey, refresh=True)


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _worktree_stamps(folder: str) -> list[object]:
    """Git rewrites `gitdir` when a worktree moves, and writes `commondir` once a new one's `.git` file is there."""
    return [stamp_of(f"{folder}/{name}/{record}") for name in _listing(folder) for record in ("gitdir", "commondir")]


def _denied_at_top(policy: Policy) -> dict[str, bytes]:
    """With no guard to find them all: the files granted with `use`, and those beside the roots."""
    paths = list(named_paths(policy.grants.effective().use_paths, policy.roots[0]))
    for root in policy.roots:
        paths += (f"{root}/{name}" for name in _listing(str(root)) if policy.protection.denying_rule(name))
    return dict.fromkeys(paths, b"")
