"""Commands on Linux and macOS: chooses the sandbox, keeps it alive, and replaces it when it dies."""

import asyncio
import os
import sys
from collections.abc import Collection
from dataclasses import replace

from tools.base.errors import RefusedError, ToolError, cause_of
from tools.shell.access.scratch import Scratch
from tools.shell.advice import denied, git, paths
from tools.shell.advice.advice import Advice
from tools.shell.backend import Backend, CommandReport, Process, ProcessListener
from tools.shell.guard.guard import Findings
from tools.shell.guard.secret_values import SecretValues
from tools.shell.hooks import Command, Hook
from tools.shell.modes.landlock import Landlock
from tools.shell.modes.namespaces import HOW_TO_ENABLE, Namespaces
from tools.shell.modes.none import Unconfined
from tools.shell.modes.seatbelt import Seatbelt
from tools.shell.network.network import Network
from tools.shell.policy import Policy
from tools.shell.posix.connection import StartError, runner_code
from tools.shell.posix.sandbox import Sandbox, Shared
from tools.shell.posix.selfcheck import LeakError
from tools.shell.posix.spellings import require_one_spelling
from tools.shell.survey import Survey

if sys.platform == "win32":
    raise ImportError("not for Windows")

# Strongest first.
_MODES = (Namespaces(), Landlock(), Seatbelt(), Unconfined())
_PREPARE_SECONDS = 40.0
# A command that meets many protected files must not bury the user in questions.
_REQUESTS_AT_ONCE = 3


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
        self._secrets = SecretValues()
        self._survey = Survey(policy, self._secrets)
        self._last_command = ""
        self._refusals: list[Advice] = []
        self._said: set[str] = set()
        # The paths that results have asked the user about.
        self._named: set[str] = set()

    async def prepare(self) -> None:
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
        for _ in range(3):
            await self._await_transition()
            seen = self._sandbox
            # Another call may have replaced it meanwhile.
            if not (seen and await seen.is_valid()):
                if self._sandbox is seen:
                    self._begin(restart=True)
                await self._await_transition()
            if (sandbox := self._sandbox) and not self._transition:
                await sandbox.settle()
                if sandbox.failure:
                    raise RefusedError(f"Commands are refused: {sandbox.failure}")
                if sandbox.mode.has_namespaces:
                    await asyncio.to_thread(require_one_spelling, sandbox.masked(), self._policy.grants)
                if sandbox.is_open and not sandbox.should_be_replaced():
                    return self._require_protection(sandbox)
        raise ToolError("The process that runs commands keeps dying. Run `workspace-tools doctor` to see why.")

    def _require_protection(self, sandbox: Sandbox) -> None:
        is_accepted = self._policy.safety.sandbox == sandbox.mode.name
        if not (sandbox.mode.protects_files or is_accepted) and (masked := sandbox.masked()):
            path = min(masked)
            advice = Advice(
                f"Commands are refused: {masked[path][0]!r} is in deny_paths, and Landlock, the only sandbox here, "
                f"cannot hide it from them ({self._why_not_stronger}). The user can {HOW_TO_ENABLE}, change "
                "deny_paths, or accept that commands can read all such files with --sandbox landlock.",
                ("use", path),
            )
            raise RefusedError(advice.worded(self._policy.grants, "Run commands under Landlock"))

    async def before_start(self, command: Command) -> None:
        if self._sandbox:
            await self._sandbox.seed_caches(command.command)

    def secrets(self) -> Collection[str]:
        if self._sandbox:
            self._sandbox.refresh_secrets()
        return self._secrets.values

    def start(self, command: str, listener: ProcessListener, *, interactive: bool) -> Process:
        assert self._sandbox is not None
        self._last_command = command
        return self._sandbox.start(command, listener, interactive)

    async def review(self) -> list[str]:
        if self._sandbox and not self._sandbox.is_open and not self._transition:
            self._begin(restart=False)
        self._reviewers += 1
        try:
            if self._transition:
                await asyncio.wait([self._transition])
            elif self._sandbox:
                await self._sandbox.settle(at_result=True)
        finally:
            self._reviewers -= 1
        reports, self._reports = self._reports, []
        return reports

    def _report(self, findings: Findings) -> None:
        alerts = self._worded(findings.alerts, self._last_command)
        self._reports += alerts
        self._refusals = list(dict.fromkeys([*self._refusals, *findings.refusals]))[:100]
        if logged := [*([] if self._reviewers else alerts), *findings.notes]:
            self._policy.on_reports(logged)

    def _worded(self, advice: list[Advice], tried: str) -> list[str]:
        asking = [one.worded(self._policy.grants, tried) for one in advice[:_REQUESTS_AT_ONCE]]
        return [*asking, *(one.sentence for one in advice[_REQUESTS_AT_ONCE:])]

    async def advise(self, report: CommandReport) -> str:
        if not (sandbox := self._sandbox) or not sandbox.mode.confines:
            return ""
        if report.failed:
            sandbox.note_failure()
        refusals, self._refusals = self._refusals, []
        # git-lfs tries to install its hooks at each run, and does well without them.
        advice = [one for one in refusals if report.failed or one.sentence not in self._said][:2]
        self._said.update(one.sentence for one in refusals if ".git/hooks/" in one.sentence)
        if not advice and report.failed:
            advice = paths.about_closed_disks(report, sandbox.closed_disks())
        if not advice and sandbox.mode.has_namespaces:
            advice = denied.explain(report, sandbox.masked())
        if not advice and paths.may_explain(report):
            policy, rights = (
                replace(self._policy, safety=self._policy.grants.effective()),
                (sandbox.plan, sandbox.access),
            )
            if explained := await asyncio.to_thread(paths.explain, report, policy, sandbox.mode, *rights):
                advice = [explained]
        self._named.update(one.request[1] for one in advice if one.request)
        if refusals and "unable to unlink" in report.output:
            advice.insert(0, Advice(git.LEFT_BEHIND))
        may_commit = not report.failed and bool(git.MAY_COMMIT.search(report.command))
        is_first_commit = may_commit and git.UNSIGNED not in self._said
        if is_first_commit and await asyncio.to_thread(git.wants_signing, self._policy.roots[0]):
            self._said.add(git.UNSIGNED)
            advice.insert(0, Advice(git.UNSIGNED))
        return " ".join(self._worded(advice, report.command))

    def _begin(self, *, restart: bool) -> None:
        if not self._transition:
            self._transition = asyncio.create_task(self._replace(restart))
            self._transition.add_done_callback(self._forget_transition)

    def _forget_transition(self, change: asyncio.Task[None]) -> None:
        self._transition = None
        if not change.cancelled():
            change.exception()

    async def _await_transition(self) -> None:
        if self._transition:
            await asyncio.shield(self._transition)

    async def _replace(self, restart: bool) -> None:
        if (sandbox := self._sandbox) and sandbox.mode.uses_survey and sandbox.is_busy:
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
                shared = Shared(self._code, scratch, self._secrets, self._survey, self._report)
                return await Sandbox.open(self._policy, mode, shared, self._network)
            except StartError as error:
                failures.append(f"{mode.name}: {error}")
                self._why_not_stronger = failures[0]
            except LeakError as error:
                raise RefusedError(
                    f"Commands are refused: the {mode.name} sandbox failed its own check, as a command could {error}. "
                    "Run `workspace-tools doctor` for more."
                ) from None
        ways = f"{HOW_TO_ENABLE}, use Linux 6.2 or newer with Landlock on, or " if sys.platform == "linux" else ""
        raise RefusedError(
            f"Commands are refused: no sandbox could be set up ({'; '.join(failures) or 'this system has none'}). "
            f"The user can {ways}accept unconfined commands with --sandbox none. The file tools still work."
        )

    async def rest(self) -> None:
        self._begin(restart=False)
        assert self._transition is not None
        await asyncio.wait([self._transition])

    async def aclose(self) -> None:
        while self._transition or self._sandbox:
            await self.rest()
        while self._retired:
            await self._retired.pop().aclose()
        self._survey.close()
        await self._drop_scratch()

    async def _drop_scratch(self) -> None:
        if scratch := self._scratch:
            self._scratch = None
            await asyncio.to_thread(scratch.close)
