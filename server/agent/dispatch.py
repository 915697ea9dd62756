"""The one path that every call takes, however it came: validate, authorise, confirm, run, audit."""

import contextlib
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, NamedTuple

from server.agent.audit import AuditLog
from server.agent.catalog import TOOL_NAMES, Published, load_tool, publish
from server.agent.validation import translate, validate
from server.settings.configuration import AgentSettings, Configuration
from tools.base.errors import RefusedError, ToolError, cause_of
from tools.base.grants import Grants, Request
from tools.base.limits import CALLS_IN_FLIGHT, RESULT_BYTES
from tools.base.protection import Protection
from tools.base.result import Progress, Result
from tools.base.wording import clipped, plain, sendable
from tools.documents.converter import Converter
from tools.scheduling import Scheduler
from tools.shell import document_worker
from tools.shell.shell import Shell
from tools.tool import AnyTool, Arguments, Context, values_of
from tools.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

Answer = Literal["accepted", "declined", "cancelled", "unanswerable"]
# Puts a question to the user.
Confirm = Callable[[str], Awaitable[Answer]]

_NOT_APPROVED = {
    "declined": "The user declined this call, so nothing was done. Ask what they would like instead.",
    "cancelled": "The user cancelled the confirmation, so nothing was done. Ask whether to go on.",
    "unanswerable": "This tool needs the user's confirmation, and there is no way to ask for it here, so nothing "
    "was done. Use a client that supports elicitation, or take the tool out of require_confirmation.",
}
_AUDITED_CHARACTERS = 4096


class AskLater(BaseException):
    """Ends a call so that the user can be asked. The call is then repeated with their answer."""


class Caller(NamedTuple):
    """What the transport can do for one call."""

    confirm: Confirm | None = None
    progress: Progress | None = None


UNATTENDED = Caller()


class Agent:
    """One agent's tools, workspace and shell in this process."""

    def __init__(self, configuration: Configuration, settings: AgentSettings) -> None:
        self.settings = settings
        self.catalog = publish(settings)
        safety, state = settings.safety, configuration.state
        protection = Protection(safety.deny_paths, configuration.own_files)
        # Hashed, since two names may differ only in a way that the disk ignores.
        folder = state / "agents" / hashlib.sha256(settings.name.encode()).hexdigest()[:8]
        jobs, hidden = self.catalog.setup.has_jobs, configuration.others_roots(settings)
        self.grants = Grants(
            safety,
            settings.roots,
            agent=settings.name,
            folder=configuration.roots[0],
            hidden=hidden,
            own_files=configuration.own_files,
            on_request=self._log_request,
        )
        self.shell = Shell(
            settings.roots,
            safety,
            protection,
            folder,
            jobs=jobs,
            hidden=hidden,
            log_alert=self._log_alert,
            grants=self.grants,
        )
        converter = Converter(document_worker.command())
        self.workspace = Workspace(settings.roots, protection, state, self.shell.output_folder, self.grants, converter)
        self._context = Context(self.workspace, self.shell, settings.search)
        self._scheduler = Scheduler(self.workspace)
        self._audit = AuditLog(state)
        self._in_flight = 0

    @property
    def brief_tools(self) -> frozenset[str]:
        """The tools whose calls end soon and never ask the user anything."""
        brief = (name for name, published in self.catalog.tools.items() if published.tool.brief)
        return frozenset(brief).difference(self.settings.safety.require_confirmation)

    async def aclose(self) -> None:
        self.grants.close()
        await self.shell.aclose()
        self.workspace.close()
        self._audit.close()

    def _log_request(self, request: Request) -> None:
        with contextlib.suppress(OSError):
            self._audit.record(
                request.agent, "request", "asked", 0, id=request.id, kind=request.kind, value=_for_log(request.value)
            )

    def _log_alert(self, alert: str) -> None:
        """Log what a job did between calls at once, since no later result may come to carry it."""
        logger.warning("%s", alert)
        self._record("run_command", {}, Result("", alert=alert), "ok", time.perf_counter())

    async def call(self, name: str, sent: Mapping[str, Any], caller: Caller = UNATTENDED) -> Result:
        """Never fails: a failure is a result that says why. Only cancellation and `AskLater` pass through."""
        started = time.perf_counter()
        self._in_flight += 1
        try:
            result = await self._run(name, sent, caller)
            outcome = "failed" if result.failed else "ok"
        except ToolError as error:
            result = Result(_bounded(str(error)), failed=True)
            outcome = "refused" if isinstance(error, RefusedError) else "failed"
        except Exception as error:
            result, outcome = Result(_bounded(_explain(name, error)), failed=True), "failed"
        except BaseException as stop:
            self._record(name, sent, Result(""), "asked" if isinstance(stop, AskLater) else "cancelled", started)
            raise
        finally:
            self._in_flight -= 1
        result = result._replace(text=sendable(result.text), notice=sendable(result.notice))
        return self._record(name, sent, result, outcome, started)

    async def _run(self, name: str, sent: Mapping[str, Any], caller: Caller) -> Result:
        published = self.catalog.tools.get(name)
        if published is None:
            raise RefusedError(f"There is no tool {name[:80]!r} here. The tools are {', '.join(self.catalog.tools)}.")
        if self._in_flight > CALLS_IN_FLIGHT:
            raise RefusedError(f"Over the limit of {CALLS_IN_FLIGHT} calls in flight per agent. Wait for some to end.")
        arguments = validate(published, translate(published.tool, sent).arguments)
        context = self._context._replace(progress=caller.progress) if caller.progress else self._context
        if self._needs_confirmation(published.tool, arguments):
            question = await self._question(published, arguments, context)
            answer = await caller.confirm(question) if caller.confirm else "unanswerable"
            if answer != "accepted":
                raise RefusedError(_NOT_APPROVED[answer])
        return await self._scheduler.run(published.tool, published.tool.run, arguments, context)

    def _needs_confirmation(self, tool: AnyTool, arguments: Arguments) -> bool:
        listed = self.settings.safety.require_confirmation
        return bool(listed) and any(name in listed for name in (tool.name, *tool.acts_as(arguments)))

    async def _question(self, published: Published, arguments: Arguments, context: Context) -> str:
        tool = published.tool
        if tool.preview:
            details = (await self._scheduler.run(tool, tool.preview, arguments, context)).text
        else:
            details = "\n".join(f"{key}: {value}" for key, value in arguments.model_dump(exclude_unset=True).items())
        # Control characters could redraw the question to hide what is being approved.
        return plain(f"Allow agent {self.settings.name} to call {tool.name}?\n\n{details}")

    def _record(self, name: str, sent: Mapping[str, Any], result: Result, outcome: str, started: float) -> Result:
        details = _logged_arguments(name, sent)
        if result.undo_id:
            details["undo"] = result.undo_id
        if result.alert:
            details["alert"] = _for_log(result.alert)
        try:
            self._audit.record(self.settings.name, _for_log(name), outcome, time.perf_counter() - started, **details)
        except OSError as error:
            unlogged = f"This call is missing from the audit log, as {cause_of(error)}. Tell the user."
            return result._replace(notice=f"{result.notice} {unlogged}".strip())
        return result


def _logged_arguments(name: str, sent: Mapping[str, Any]) -> dict[str, str]:
    """Also for a tool that this agent does not have: the log should show what the refused call was aimed at."""
    if name not in TOOL_NAMES:
        return {}
    tool = load_tool(name)
    found = {key: dict.fromkeys(values_of(sent, key)) for key in (*tool.paths, *tool.logged)}
    return {key: _for_log(", ".join(values)) for key, values in found.items() if values}


def _explain(name: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{name} failed: {cause_of(error)}."
    logger.error("%s failed", name, exc_info=error)
    return f"{name} hit a fault in the server ({type(error).__name__}); its stderr has the details. Try another way."


def _bounded(message: str) -> str:
    message = sendable(message)
    return message if len(message.encode()) <= RESULT_BYTES else f"{clipped(message, RESULT_BYTES - 6)} [cut]"


def _for_log(value: object) -> str:
    text = str(value)
    if len(text) > _AUDITED_CHARACTERS:
        text = f"{text[:_AUDITED_CHARACTERS]} [cut]"
    return sendable(text)
