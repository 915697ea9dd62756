"""Commands on Linux and macOS: chooses the sandbox, keeps it alive, and replaces it when it dies."""

import asyncio
import os
import sys
from collections.abc import Collection
from dataclasses import replace

from tools.base.errors import RefusedError, ToolError, cause_of
from tools.base.grant_store import own_program
from tools.base.switches import option, with_flags_only
from tools.shell.access.scratch import Scratch
from tools.shell.advice import failures, git, outside, paths, protected
from tools.shell.advice.advice import Advice
from tools.shell.backend import Backend, CommandReport, NoSandboxError, Process, ProcessListener
from tools.shell.guard.guard import Findings
from tools.shell.guard.watch import Watch
from tools.shell.hooks import Command, Hook
from tools.shell.modes.landlock import Landlock
from tools.shell.modes.namespaces import HOW_TO_ENABLE, Namespaces
from tools.shell.modes.none import Unconfined
from tools.shell.modes.seatbelt import Seatbelt
from tools.shell.network.network import Network
from tools.shell.output.blanking import BLANK
from tools.shell.policy import Policy
from tools.shell.posix.connection import StartError, runner_code
from tools.shell.posix.sandbox import Sandbox, Shared
from tools.shell.posix.selfcheck import LeakError
from tools.shell.posix.spellings import require_one_spelling
from tools.shell.runner.paths import within
from tools.workspace.granted import TempFolder

if sys.platform == "win32":
    raise ImportError("not for Windows")

# Strongest first.
_MODES = (Namespaces(), Landlock(), Seatbelt(), Unconfined())
_PREPARE_SECONDS = 40.0
_TRIES = 4
_REFUSALS_SHOWN = 2


class PosixBackend(Backend, Hook):
    def __init__(self, policy: Policy, hooks: list[Hook]) -> None:
        self._policy = policy
        self._network = Network(policy.grants)
        hooks.append(self._network)
        self._code = b""
        self._scratch: Scratch | None = None
        self._sandbox: Sandbox | None = None
        # Outdated sandboxes that take no new command, and are kept for those that still run in them.
        self._retired: list[Sandbox] = []
        # Starting and ending run in a task of their own, so that a cancelled call leaves neither half done.
        self._transition: asyncio.Task[None] | None = None
        self._reports: list[str] = []
        self._reviewers = 0
        self._why_not_stronger = ""
        self._watch = Watch(policy, self._report)
        self._unsubscribe = policy.grants.on_change(self._follow_grants)
        self._last_command = ""
        self._refusals: list[Advice] = []
        self._said: set[str] = set()

    async def prepare(self) -> None:
        # Each sandbox must know of a grant before a command can use it, or it would miss that it was taken back.
        self._policy.grants.announce()
        if self._sandbox and not self._transition and self._sandbox.is_ready():
            return self._require_protection(self._sandbox)
        try:
            async with asyncio.timeout(_PREPARE_SECONDS):
                return await self._catch_up()
        except TimeoutError:
            raise ToolError(
                "The workspace is still being searched for protected files, or its disk has stalled. "
                "Nothing was run. Try again."
            ) from None

    async def _catch_up(self) -> None:
        for tries_left in reversed(range(_TRIES)):
            await self._await_transition()
            await self._settle()
            seen = self._sandbox
            # Another call may have replaced it meanwhile.
            if not (seen and await seen.is_valid()):
                if self._sandbox is seen:
                    self._begin(restart=True)
                await self._await_transition()
            if (sandbox := self._sandbox) and sandbox.mode.has_namespaces:
                await asyncio.to_thread(require_one_spelling, self._masked(), self._policy.grants)
            # Last, since no command may start while a review runs that does not know of it.
            if sandbox is not seen or not self._watch.is_idle:
                await self._settle()
            if not sandbox or sandbox is not self._sandbox or self._transition or sandbox.should_be_replaced():
                continue
            # Beside a job that keeps making protected files, the rules may never stand still.
            if sandbox.is_open and (sandbox.has_the_guards_rules or not tries_left):
                return self._require_protection(sandbox)
        raise ToolError(f"The process that runs commands keeps dying. Run `{own_program()} doctor DIR` to see why.")

    async def _settle(self) -> None:
        await self._watch.settle()
        if self._watch.failure:
            raise RefusedError(f"Commands are refused: {self._watch.failure}")

    def _follow_grants(self) -> None:
        for sandbox in filter(None, (self._sandbox, *self._retired)):
            sandbox.follow_grants()
        self._watch.wake()

    def _masked(self) -> dict[str, tuple[str, bool]]:
        """Each path that commands may not read as it is: its denied name, and whether they find other content."""
        denied = self._watch.guard.denied
        return {path: (denied.name_of(path), content is not None) for path, content in denied.masked.items()}

    def _require_protection(self, sandbox: Sandbox) -> None:
        if sandbox.mode.protects_files or self._policy.safety.sandbox == sandbox.mode.name:
            return
        for path, entry in self._watch.guard.rules.config.items():
            if entry.kind == "own" and entry.is_folder:
                raise RefusedError(
                    f"Commands are refused: this server's own program is in the workspace, at {path}, and Landlock, "
                    f"the only sandbox here, cannot keep them from changing it ({self._why_not_stronger}). The user "
                    f"can install the server elsewhere, or {HOW_TO_ENABLE}."
                    + with_flags_only(" With --sandbox landlock they accept the risk instead.")
                )
        if masked := self._masked():
            path = min(masked)
            root = next((str(root) for root in self._policy.roots if within(path, str(root))), path)
            advice = Advice(
                f"Commands wait for one answer: {masked[path][0]!r} is in deny_paths, and Landlock, the only sandbox "
                "here, cannot hide it from them. The answer holds for the whole project. "
                f"`{own_program()} doctor DIR` says how to get a sandbox that hides such files.",
                ("use", root),
            )
            raise RefusedError(
                advice.worded(self._policy.grants, f"Run commands under Landlock, which cannot hide {masked[path][0]}")
            )

    async def before_start(self, command: Command) -> None:
        if self._sandbox:
            await self._sandbox.seed_caches(command.command)

    async def after_end(self, command: Command) -> None:
        """It comes before the other hooks, so that the undo history sees what the guard has made of the changes."""
        await self._finish_reviews()

    def secrets(self) -> Collection[str]:
        return self._watch.secrets()

    def start(self, command: str, listener: ProcessListener, *, interactive: bool) -> Process:
        assert self._sandbox is not None
        self._last_command = command
        return self._sandbox.start(command, listener, interactive)

    async def review(self) -> list[str]:
        self._reviewers += 1
        try:
            await self._finish_reviews()
        finally:
            self._reviewers -= 1
        reports, self._reports = self._reports, []
        return reports

    async def _finish_reviews(self) -> None:
        if self._sandbox and not self._sandbox.is_open and not self._transition:
            self._begin(restart=False)
        if self._transition:
            await asyncio.wait([self._transition])
        await self._watch.settle(only_for_commands=True)

    def _report(self, findings: Findings) -> None:
        alerts = [one.worded(self._policy.grants, self._last_command) for one in findings.alerts]
        self._reports += alerts
        self._refusals = list(dict.fromkeys([*self._refusals, *findings.refusals]))[:100]
        if alerts and not self._reviewers:
            self._policy.on_reports(alerts)

    async def advise(self, report: CommandReport) -> str:
        if not (sandbox := self._sandbox) or not sandbox.mode.confines:
            return ""
        if report.failed:
            sandbox.note_failure()
        if BLANK.decode() in report.output:
            # The value may have come into the project since it was last looked for.
            await asyncio.to_thread(self._watch.guard.drop_public_values, again=True)
        advice, self._refusals = self._refusals[:_REFUSALS_SHOWN], []
        if not advice and (way_on := outside.explain(report, self._policy.grants)):
            advice = [Advice(way_on)]
        if not advice and report.failed:
            advice = paths.about_closed_disks(report, sandbox.closed_disks())
        if not advice and sandbox.mode.protects_files:
            rules = self._watch.guard.rules
            advice = protected.explain(report, self._policy, self._masked(), rules.config, rules.worktree_records)
        if not advice and paths.may_have_failed(report):
            policy, rights = (
                replace(self._policy, safety=self._policy.grants.effective()),
                (sandbox.plan, sandbox.access),
            )
            if explained := await asyncio.to_thread(failures.explain, report, policy, sandbox.mode, *rights):
                advice = [explained]
        if not advice and sandbox.mode.protects_files:
            content_of = self._watch.guard.denied.content_of
            advice = protected.about_missing_variable(report, self._policy, self._masked(), content_of)
        may_commit = not report.failed and bool(git.MAY_COMMIT.search(report.command))
        is_first_commit = may_commit and git.UNSIGNED not in self._said
        if is_first_commit and await asyncio.to_thread(git.wants_signing, self._policy.roots[0]):
            self._said.add(git.UNSIGNED)
            advice.insert(0, Advice(git.UNSIGNED))
        return " ".join(one.worded(self._policy.grants, report.command) for one in advice)

    def _begin(self, *, restart: bool) -> None:
        if not self._transition:
            self._transition = asyncio.create_task(self._run_transition(restart))
            # Nobody may be waiting for it, and asyncio logs an error that was never retrieved.
            self._transition.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _run_transition(self, restart: bool) -> None:
        try:
            await self._replace(restart)
        finally:
            # A callback would run later, and meanwhile a call could spend all its tries on a task that has ended.
            self._transition = None

    async def _await_transition(self) -> None:
        if self._transition:
            await asyncio.shield(self._transition)

    async def _replace(self, restart: bool) -> None:
        if (sandbox := self._sandbox) and sandbox.mode.has_fixed_rules and sandbox.is_busy:
            self._retired.append(sandbox)
        elif sandbox:
            await sandbox.aclose()
        self._sandbox = None
        for idle in [retired for retired in self._retired if not retired.is_busy]:
            self._retired.remove(idle)
            await idle.aclose()
        if not restart:
            return
        for root in self._policy.roots:
            if not await asyncio.to_thread(os.path.isdir, root):
                raise ToolError(f"The workspace's folder {root} no longer exists. Ask the user to restore it.")
        try:
            self._code = self._code or await asyncio.to_thread(runner_code)
            if self._scratch and not self._scratch.is_usable():
                await self._drop_scratch()
            if not self._scratch:
                self._scratch = await asyncio.to_thread(Scratch, self._policy.folder)
            self._sandbox = await self._open_first_that_works(self._scratch)
        except OSError as error:
            raise ToolError(f"Cannot use {error.filename or 'a sandbox'} for commands: {cause_of(error)}.") from None
        self.mode, self.summary = self._sandbox.mode, self._sandbox.summary
        self.temp = TempFolder(self._sandbox.plan["temp"], self._sandbox.plan["environment"]["TMPDIR"])

    async def _open_first_that_works(self, scratch: Scratch) -> Sandbox:
        wanted = self._policy.safety.sandbox
        if self.mode:
            # A sandbox that has worked once is never traded for a weaker one.
            candidates = [self.mode]
        elif wanted == "auto":
            candidates = [mode for mode in _MODES if mode.confines and sys.platform in mode.platforms]
        else:
            candidates = [mode for mode in _MODES if mode.name == wanted]
        failures = []
        for mode in candidates:
            try:
                if mode.confines and sys.platform not in mode.platforms:
                    raise StartError("this system does not have it")
                shared = Shared(self._code, scratch, self._watch)
                return await Sandbox.open(self._policy, mode, shared, self._network)
            except StartError as error:
                failures.append(f"{mode.name}: {error}")
                self._why_not_stronger = failures[0]
            except LeakError as error:
                raise RefusedError(
                    f"Commands are refused: the {mode.name} sandbox failed its own check, as a command could {error}. "
                    f"Run `{own_program()} doctor DIR` for more."
                ) from None
        ways = f"{HOW_TO_ENABLE}, use Linux 6.2 or newer with Landlock on, or " if sys.platform == "linux" else ""
        cause = f"no sandbox could be set up ({'; '.join(failures) or 'this system has none'})"
        refusal = (
            f"Commands are refused: {cause}. "
            f"The user can {ways}accept unconfined commands with {option('--sandbox none')}. "
            "The file tools still work."
        )
        raise NoSandboxError(refusal, cause) if wanted == "auto" and not self.mode else RefusedError(refusal)

    async def rest(self) -> None:
        self._begin(restart=False)
        assert self._transition is not None
        await asyncio.wait([self._transition])

    async def aclose(self) -> None:
        while self._transition or self._sandbox:
            await self.rest()
        while self._retired:
            await self._retired.pop().aclose()
        self._unsubscribe()
        await self._watch.aclose()
        await self._drop_scratch()

    async def _drop_scratch(self) -> None:
        if scratch := self._scratch:
            self._scratch = None
            await asyncio.to_thread(scratch.close)
