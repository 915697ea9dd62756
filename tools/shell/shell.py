"""One agent's commands and jobs."""

import asyncio
import re
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import anyio
import anyio.from_thread

from tools.base import limits
from tools.base.blocking import leave_event_loop
from tools.base.errors import ToolError
from tools.base.grants import Grants
from tools.base.protection import Protection
from tools.base.result import Progress, Result
from tools.base.safety import Safety
from tools.shell.backend import Backend, NoSandboxError, State
from tools.shell.backends import Backends
from tools.shell.hooks import Command, Hook
from tools.shell.idle import IdleTimer
from tools.shell.jobs.job import STOP_SECONDS, Job
from tools.shell.jobs.keys import END_OF_INPUT, parse_input
from tools.shell.jobs.result import join_reports, result_of
from tools.shell.jobs.table import MAX_JOBS, JobTable
from tools.shell.jobs.waiting import Wait, compile_until
from tools.shell.modes.mode import Mode
from tools.shell.output import blanking
from tools.shell.policy import Policy
from tools.shell.screening import Screening, check_cwd
from tools.workspace.granted import TempFolder

# A command with no timeout becomes a job after the first of these, and is ended after the second.
DEFAULT_TIMEOUT, SLOW_COMMAND_SECONDS = 30.0, 600.0

# Longer than the runner lets a command clean up. A process that waits on a stalled disk cannot be killed at all.
_LAST_STOP_SECONDS = 8.0
# The continuation prompt of Python and Node.
_OPEN_BLOCK = re.compile(r"(?:^|\n|>>> )(?:\.\.\. *)+\Z")


class Shell:
    def __init__(
        self,
        roots: tuple[Path, ...],
        safety: Safety,
        protection: Protection,
        folder: Path,
        *,
        jobs: bool,
        hidden: tuple[Path, ...] = (),
        log_alert: Callable[[str], None] = lambda _: None,
        grants: Grants | None = None,
    ) -> None:
        self._policy = Policy(
            roots,
            safety,
            protection,
            folder,
            hidden,
            grants or Grants(safety, roots, hidden=hidden),
            on_reports=lambda reports: log_alert(join_reports(reports)),
        )
        self._has_jobs = jobs
        self._backends: Backends | None = None
        self._backend_of: weakref.WeakKeyDictionary[Job, Backend] = weakref.WeakKeyDictionary()
        self._jobs = JobTable()
        # Every command from before its start until the hooks for its end have run.
        self._unfinished: dict[str, Job] = {}
        # The backend joins them, as the first, if it is a `Hook`.
        self.hooks: list[Hook] = []
        self._screening = Screening(self._policy)
        self._has_shown_blanks = False
        self._interruption = ""
        self._idle = IdleTimer(lambda: bool(self._jobs.running()), self._rest)
        self.output_folder = self._policy.output_folder

    @property
    def mode(self) -> Mode | None:
        """The sandbox in use, or None before one has started."""
        return self._backends.usual.mode if self._backends else None

    def find_temp(self, start: bool) -> TempFolder | None:
        """For the file tools. Only a sandbox knows its temp folder's name, so `start` starts one if none has run."""
        if start and not self.mode and sys.platform != "win32":
            leave_event_loop()
            anyio.from_thread.run(self.enforcement)
        return self._backends.usual.temp if self._backends else None

    def running(self) -> list[Command]:
        """The commands and jobs that have not ended, oldest first."""
        return [job for job in self._unfinished.values() if not job.is_gone]

    def interrupt(self, reason: str) -> None:
        """End every command and start no more. `reason` begins the sentence that tells their calls so."""
        self._interruption = reason
        for job in list(self._unfinished.values()):
            job.stop()

    async def enforcement(self) -> str:
        """One line on what is enforced, or on why commands are refused."""
        try:
            with self._idle.in_use():
                await (backend := self._get_backends().usual).prepare()
                return backend.summary
        except NoSandboxError as error:
            if self._policy.grants.may_ask_for_unsandboxed:
                return f"NOT confined, so each needs your approval: {error.cause}"
            return str(error)
        except ToolError as error:
            return str(error)

    async def check(self, command: str, background: bool, text: str = "") -> None:
        """Raises if the command would be refused."""
        if background and not self._has_jobs:
            raise ToolError("There are no background jobs here. Run the command without background.")
        if text and not self._has_jobs:
            raise ToolError("There are no jobs here, so nothing can be typed. Pipe the input into the command.")
        await self._screening.check_command(command)
        if text:
            await self._screening.check_input(parse_input(text).line)

    async def run(
        self,
        command: str,
        timeout: float | None = None,
        background: bool = False,
        progress: Progress | None = None,
        cwd: str = "",
        text: str = "",
        unsandboxed: bool = False,
        called_at: float | None = None,
    ) -> Result:
        """`text` is typed at the command's prompts, which makes it a job."""
        # The time that questions took shortens the wait, unless that would end the command.
        called_at = called_at if called_at and self._can_add_job() else time.monotonic()
        await self.check(command, background, text)
        check_cwd(cwd)
        with self._idle.in_use():
            backend = await self._get_backends().choose(command, cwd, text, unsandboxed)
            hooks = self._hooks_for(backend)
            job = Job(command, self.output_folder, cwd=cwd, interactive=background or bool(text), hooks=hooks)
            job.is_bash, self._backend_of[job] = backend.is_bash, backend
            self._unfinished[job.key] = job
            job.on_finished = lambda: self._forget(job)
            try:
                for hook in hooks:
                    await hook.before_start(job)
                # A hook may have taken long enough for the sandbox to fall out of date.
                await backend.prepare()
                if job.interactive and not self._jobs.has_room():
                    raise ToolError(f"{MAX_JOBS} jobs are running, which is the limit. Stop one with manage_job.")
                if self._interruption:
                    raise ToolError(f"{self._interruption}, so the command was not run.")
                if job.is_gone:
                    raise ToolError("The user stopped the command before it started.")
                job.start(backend, backend.in_folder(cwd, command) if cwd else command)
                if not job.interactive and not timeout and self._can_add_job():
                    wait = Wait(job, DEFAULT_TIMEOUT, progress, called_at)
                    return await self._run_foreground(job, SLOW_COMMAND_SECONDS, wait)
                wait = Wait(job, None, progress, called_at)
                if not job.interactive:
                    return await self._run_foreground(job, timeout or DEFAULT_TIMEOUT, wait)
                if timeout:
                    job.limit_to(timeout)
                self._jobs.add(job)
                await (self._converse(job, text, wait, may_end_input=not background) if text else wait.for_start())
                return await self._report_job(job, heading="" if job.is_gone or job.ending else "started")
            except BaseException:
                job.stop()
                self._jobs.discard(job)
                with anyio.CancelScope(shield=True):
                    await self._await_end(job)
                raise

    def _forget(self, job: Job) -> None:
        del self._unfinished[job.key]

    async def _converse(self, job: Job, text: str, wait: Wait, *, may_end_input: bool) -> None:
        async with job.typing:
            # Typed ahead, the text could go to a build that comes before the program that it is meant for.
            await wait.for_prompt()
            try:
                if not job.is_gone:
                    await self._type(job, text, is_approved=True)
            except ToolError:
                # If it ended at that very moment, its output says why.
                await job.wait_until_gone(STOP_SECONDS)
                if not job.is_gone:
                    raise
        await wait.for_reply(is_last=False, while_busy=True)
        if may_end_input and job.is_idle_without_prompt:
            # A filter such as `sort` shows no prompt, and answers only at the end of its input.
            job.type(END_OF_INPUT)
            await wait.for_reply(is_last=False, while_busy=True)

    async def _run_foreground(self, job: Job, timeout: float, wait: Wait) -> Result:
        job.limit_to(timeout)
        await wait.for_exit()
        if job.is_gone or job.ending:
            await self._await_end(job)
            return await self._report(job, str(job.status), self._about_ending(job), job.status.failed)
        heading, failed = f"exit {job.code}", job.code != 0
        if self._can_add_job():
            self._jobs.add(job)
            if job.code is None:
                note = f"It goes on for up to {timeout:g} s in all. Follow it with manage_job."
                return await self._report(job, f"job {job.id} running", note)
            await wait.for_leftovers()
            note = f"What it left running is now job {job.id}. Follow or stop it with manage_job."
            return await self._report(job, heading, note, failed)
        reason = f"{MAX_JOBS} jobs are running already" if self._has_jobs else "there are no jobs here"
        if job.code is not None:
            job.stop()
            note = f"What it left running was ended: {reason}."
        else:
            job.time_out(limits.CALL_SECONDS)
            heading, failed = str(job.status), True
            note = f"One call can wait {limits.CALL_SECONDS:g} s, and {reason}. Split the work into shorter commands."
        await self._await_end(job)
        return await self._report(job, heading, note, failed)

    def _about_ending(self, job: Job) -> str:
        if job.status.state is State.STOPPED:
            return "The user stopped it."
        if job.status.state is State.TIMED_OUT:
            return f"It was ended. Give it a longer timeout{', or use background' if self._has_jobs else ''}."
        return ""

    async def _await_end(self, job: Job) -> None:
        """Where there are no jobs, nothing may outlive its call."""
        await job.wait_until_gone(STOP_SECONDS if self._has_jobs else _LAST_STOP_SECONDS)

    async def manage(
        self,
        job_id: str,
        text: str | None = None,
        stop: bool = False,
        until: str | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> Result:
        job = self._jobs.find(job_id)
        pattern = compile_until(until) if until else None
        wait, note = Wait(job, timeout, progress), ""
        # Models fill in every argument. An empty line is meant only for a question that the agent has seen.
        if text == "" and (stop or job.ports or not job.wants_input or job.output.has_news()):
            text = None
        with self._idle.in_use():
            if text and job.is_gone:
                ended = await self._report(
                    job, f"job {job.id} {job.status}", "It has ended, so it took no input.", True
                )
                return ended._replace(is_exit_status=False)
            if text is not None:
                # Inputs that were sent together must arrive in order, however long each takes to check.
                async with job.typing:
                    await self._type(job, text, is_approved=False)
            if pattern:
                note = await wait.for_match(pattern)
            elif text is not None:
                await wait.for_reply(is_last=stop)
            elif not stop:
                await wait.for_news()
            job.start_output = ""
            if stop:
                job.stop()
            return await self._report_job(job, note)

    async def _type(self, job: Job, text: str, *, is_approved: bool) -> None:
        keys, backend = parse_input(text), self._backend_of[job]
        if keys.text:
            await self._screening.check_input(keys.line)
            if not is_approved and backend is self._get_backends().outside:
                self._get_backends().require_approval(job.command, job.cwd, text)
            for hook in self._hooks_for(backend):
                await hook.before_input(job)
            await backend.prepare()
            await self._screening.check_continuation(job.recent_input, keys.line)
        job.type(keys)

    async def _report_job(self, job: Job, note: str = "", heading: str = "") -> Result:
        if job.ending:
            await self._await_end(job)
        elif job.is_prompting and _OPEN_BLOCK.search(job.recent_output()):
            note = (
                f'{note} The statement is still open, and has not run. Finish it; in Python, with input="\\n".'.strip()
            )
        elif job.wants_input and not job.ports and not (job.is_prompting and job.output.has_news()):
            note = f"{note} It is waiting for input.".strip()
        result = await self._report(job, f"job {job.id} {heading or job.status}", note, job.status.failed)
        if heading:
            job.start_output = result.text.partition("\n")[2]
        return result

    async def _report(self, job: Job, heading: str, note: str = "", failed: bool = False) -> Result:
        backend = self._backend_of[job]
        if self._interruption and job.status.state is State.STOPPED:
            note = f"{self._interruption}, and ended this command. It ran only in part, so look before you repeat it."
            result = await result_of(job, backend, self._hooks_for(backend), heading, note, True)
            undo = f"To take back what it changed: undo id={result.undo_id}." if result.undo_id else ""
            return result._replace(is_cut_short=True).with_notice("" if result.undo_id in result.notice else undo)
        result = await result_of(job, backend, self._hooks_for(backend), heading, note, failed)
        self._has_shown_blanks |= job.output.has_blanks
        return result

    def refuse_new_blanks(self, old: str | bytes, new: str) -> None:
        if self._has_shown_blanks:
            blanking.refuse_new_blanks(old, new)

    def _get_backends(self) -> Backends:
        if not self._backends:
            banned = self._screening.blocklist.whole_programs
            self._backends = Backends(replace(self._policy, banned_programs=banned), self.hooks)
        return self._backends

    def _hooks_for(self, backend: Backend) -> list[Hook]:
        is_outside = backend is self._get_backends().outside
        return [hook for hook in self.hooks if not hook.is_part_of_sandbox] if is_outside else self.hooks

    def _can_add_job(self) -> bool:
        return self._has_jobs and self._jobs.has_room()

    async def _rest(self) -> None:
        if self._backends:
            await self._backends.rest()

    async def aclose(self) -> None:
        """End every command, and remove the temporary files."""
        self._idle.cancel()
        if self._backends:
            with anyio.CancelScope(shield=True):
                running = list(self._unfinished.values())
                for job in running:
                    job.stop()
                await asyncio.gather(*(job.wait_until_gone(STOP_SECONDS) for job in running))
                await self._backends.aclose()
                await asyncio.gather(*(job.finishing for job in self._unfinished.values() if job.finishing))
