"""The one path that every call takes, however it came: validate, authorise, confirm, run, audit."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from server.agent.catalog import Published, known_tool, publish
from server.agent.instructions import instructions_for
from server.agent.journal import NO_ORIGIN, Journal
from server.agent.questions import Answer, Caller, Questions, Screen
from server.agent.runtime import Runtime, sandbox_settings
from server.agent.standing_rights import note_settings
from server.agent.validation import translate, validate
from server.settings.configuration import AgentSettings, Configuration
from tools.aliases import Converted
from tools.base.errors import RefusedError, ToolError, cause_of
from tools.base.grants import Grants
from tools.base.limits import CALLS_IN_FLIGHT, RESULT_BYTES
from tools.base.result import Result
from tools.base.wording import clipped, sendable
from tools.shell.shell import Shell
from tools.tool import AnyTool, Arguments
from tools.workspace.workspace import Workspace

__all__ = ["Agent", "Answer", "Caller"]

logger = logging.getLogger(__name__)

UNATTENDED = Caller()


class Agent:
    """One agent's tools, workspace and shell in this process."""

    def __init__(self, configuration: Configuration, settings: AgentSettings) -> None:
        self.settings = settings
        self.catalog = publish(settings)
        self._journal = Journal(configuration.state, settings.name)
        self._runtime = Runtime(configuration, settings, self.catalog.setup, self._journal)
        self._built_on = sandbox_settings(configuration, settings, self.catalog.setup)
        note_settings(configuration.state, settings.name, settings.safety)
        # Calls in flight, and those of them that wait for a confirmation.
        self._in_flight = self._waiting = 0
        # For the next result.
        self._news = ""
        self._closed = self._is_prepared = False
        # Set by a server that may use the user's desktop.
        self.screen: Screen | None = None
        # Called when new settings have changed the tools or the instructions.
        self.on_tools_changed: list[Callable[[], Awaitable[None]]] = []
        # Called with the tool's name, the outcome and the seconds that the call took.
        self.on_call_ended: list[Callable[[str, str, float], None]] = []

    @property
    def shell(self) -> Shell:
        return self._runtime.shell

    @property
    def workspace(self) -> Workspace:
        return self._runtime.workspace

    @property
    def grants(self) -> Grants:
        return self._runtime.grants

    @property
    def is_working(self) -> bool:
        """Whether a call is in flight that does not just wait for a confirmation."""
        return self._in_flight > self._waiting

    def interrupt(self, reason: str) -> None:
        """Refuse further calls, and end the commands. The calls that wait for those then say what they had done."""
        self._closed = True
        self.shell.interrupt(reason)

    def prepare(self) -> None:
        """Let the tools start work in the background, since many calls are to come."""
        self._is_prepared = True
        self.workspace.prepare()
        for published in self.catalog.tools.values():
            published.tool.prepare(self._runtime.context)

    def is_brief(self, name: str, can_ask: bool, sent: object = None) -> bool:
        """Whether a call of this tool ends soon, and never asks anything of a client that `can_ask` its user."""
        published = self.catalog.tools.get(name)
        if not published or not published.tool.brief or name in self.settings.safety.require_confirmation:
            return False
        if not can_ask or not published.tool.hints.read_only:
            return not can_ask
        # Reading outside the workspace may raise a request.
        values = sent.values() if isinstance(sent, dict) else ()
        paths = (one for value in values for one in (value if isinstance(value, list) else [value]))
        return not any(self.workspace.looks_outside(path) for path in paths if isinstance(path, str))

    async def reconfigure(self, configuration: Configuration, settings: AgentSettings) -> None:
        """Take on new settings. If they need another sandbox, the commands in the old one end."""
        catalog = publish(settings)
        built_on = sandbox_settings(configuration, settings, catalog.setup)
        old = self._runtime
        if built_on != self._built_on:
            self._runtime = Runtime(configuration, settings, catalog.setup, self._journal)
        told_before = self._told()
        self.settings, self.catalog, self._built_on = settings, catalog, built_on
        self._runtime.context = self._runtime.context._replace(search=settings.search)
        self.grants.change_settings(settings.safety)
        note_settings(configuration.state, settings.name, settings.safety)
        if self._is_prepared:
            self.prepare()
        if old is not self._runtime:
            if old.shell.running():
                self._news = "The user changed the settings, which ended the commands and jobs that were running."
            await old.aclose()
        for callback in self.on_tools_changed if self._told() != told_before else ():
            await callback()

    def _told(self) -> object:
        """What a client is told at the start of a session."""
        return self.catalog.definitions, instructions_for(self.settings, self.catalog)

    async def aclose(self) -> None:
        self._closed = True
        await self._runtime.aclose()
        self._journal.close()

    async def call(
        self, name: str, sent: Mapping[str, Any], caller: Caller = UNATTENDED, origin: Mapping[str, str] = NO_ORIGIN
    ) -> Result:
        """Never fails: a failure is a result that says why. Only cancellation passes through.

        `origin` holds the audit log's fields on where the call came from.
        """
        started = time.perf_counter()
        self._in_flight += 1
        try:
            sent, notice = translate(tool, sent) if (tool := known_tool(name)) else Converted(sent)
            result, outcome = await self._run_and_ask(name, sent, caller)
            result = result.with_notice(notice)
        except Exception as error:
            result, outcome = _failure(name, error)
        except BaseException:
            self._record(name, sent, Result(""), "cancelled", started, origin)
            raise
        finally:
            self._in_flight -= 1
        result, self._news = result.with_notice(self._news), ""
        # Text in ASCII can be sent as it is.
        if not (result.text.isascii() and result.notice.isascii()):
            result = result._replace(text=sendable(result.text), notice=sendable(result.notice))
        return self._record(name, sent, result, "cancelled" if result.is_cut_short else outcome, started, origin)

    def _record(
        self,
        name: str,
        sent: Mapping[str, Any],
        result: Result,
        outcome: str,
        started: float,
        origin: Mapping[str, str],
    ) -> Result:
        for callback in self.on_call_ended:
            callback(name, outcome, time.perf_counter() - started)
        return self._journal.call(name, sent, result, outcome, started, origin)

    async def _run_and_ask(self, name: str, sent: Mapping[str, Any], caller: Caller) -> tuple[Result, str]:
        """Run the call, and put to the user the requests that come of it."""
        tool, questions = self._published(name).tool, Questions(self.grants, caller, self.screen)
        # While a command runs, one of its connections can wait for an answer.
        at_once = bool(caller.confirm or self.screen) and (tool.runs_commands or tool.manages_jobs)
        with self.grants.attended(questions.attendant, at_once):
            while True:
                try:
                    result = await self._run(name, sent, caller, questions)
                    outcome = "failed" if result.failed else "ok"
                except ToolError as error:
                    result, outcome = _failure(name, error)
                result, allowed = await questions.settle(result)
                # A refused call has done nothing, so it is safe to repeat. Each request can cause one repeat.
                if outcome != "refused" or not allowed:
                    return result, outcome

    def _published(self, name: str) -> Published:
        if self._closed:
            raise RefusedError("This agent's access has ended, so nothing was done.")
        if not self.catalog.tools:
            raise RefusedError("The settings give this agent no tools.")
        if name not in self.catalog.tools:
            raise RefusedError(f"There is no tool {name[:80]!r} here. The tools are {', '.join(self.catalog.tools)}.")
        return self.catalog.tools[name]

    async def _run(self, name: str, sent: Mapping[str, Any], caller: Caller, questions: Questions) -> Result:
        if self._in_flight - self._waiting > CALLS_IN_FLIGHT:
            raise RefusedError(f"Over the limit of {CALLS_IN_FLIGHT} calls in flight per agent. Wait for some to end.")
        # Nothing is locked while the user thinks. So an approval counts only if, afterwards, the settings still
        # allow the call and the question would still be the same.
        while True:
            published, runtime = self._published(name), self._runtime
            tool, arguments = published.tool, validate(published, sent)
            if not self._needs_confirmation(tool, arguments):
                break
            if (details := await self._preview(tool, arguments)) == questions.confirmed:
                break
            await self._confirm(name, sent, details, questions)
            questions.confirmed = details
        if not tool.hints.read_only:
            # A call that follows the user's `allow` at once must find the grant in force.
            runtime.grants.catch_up()
        context = runtime.context
        if caller.progress or not tool.brief:
            context = context._replace(
                progress=caller.progress,
                show_page=self.screen.show_page if self.screen else None,
                called_at=questions.called_at if caller.times_out else None,
            )
        return await runtime.scheduler.run(tool, tool.run, arguments, context)

    def _needs_confirmation(self, tool: AnyTool, arguments: Arguments) -> bool:
        listed = self.settings.safety.require_confirmation
        return bool(listed) and any(name in listed for name in (tool.name, *tool.acts_as(arguments)))

    async def _preview(self, tool: AnyTool, arguments: Arguments) -> str:
        if tool.preview:
            return (await self._runtime.scheduler.run(tool, tool.preview, arguments, self._runtime.context)).text
        return "\n".join(f"{key}: {value}" for key, value in arguments.model_dump(exclude_unset=True).items())

    async def _confirm(self, name: str, sent: Mapping[str, Any], details: str, questions: Questions) -> None:
        if self._waiting >= CALLS_IN_FLIGHT:
            raise RefusedError(f"Over the limit of {CALLS_IN_FLIGHT} calls waiting for the user. Try later.")
        self._waiting += 1
        try:
            await questions.confirm(
                name, sent, details, lambda: self._journal.call(name, sent, Result(""), "asked", time.perf_counter())
            )
        finally:
            self._waiting -= 1


def _failure(name: str, error: Exception) -> tuple[Result, str]:
    """The result, and the outcome for the audit log."""
    if isinstance(error, ToolError):
        message = str(error)
    elif isinstance(error, OSError):
        message = f"{name} failed: {cause_of(error)}."
    else:
        logger.error("%s failed", name, exc_info=error)
        message = (
            f"{name} hit a fault in the server ({type(error).__name__}); its stderr has the details. Try another way."
        )
    message = sendable(message)
    if len(message.encode()) > RESULT_BYTES:
        message = f"{clipped(message, RESULT_BYTES - 6)} [cut]"
    return Result(message, failed=True), "refused" if isinstance(error, RefusedError) else "failed"
