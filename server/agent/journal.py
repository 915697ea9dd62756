"""What one agent's calls, requests and jobs leave in the audit log."""

import contextlib
import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from server.agent.audit import AuditLog, for_log
from server.agent.catalog import known_tool
from server.agent.results import save_result
from tools.base.errors import cause_of
from tools.base.grants import Request
from tools.base.result import Result
from tools.shell.hooks import Command
from tools.tool import values_of

logger = logging.getLogger(__name__)

NO_ORIGIN: Mapping[str, str] = {}


class Journal:
    def __init__(self, state: Path, agent: str) -> None:
        self._state, self._agent = state, agent
        self._audit = AuditLog(state)

    def close(self) -> None:
        self._audit.close()

    def call(
        self,
        name: str,
        sent: Mapping[str, Any],
        result: Result,
        outcome: str,
        started: float,
        origin: Mapping[str, str] = NO_ORIGIN,
    ) -> Result:
        """Returns `result`, with a notice if the line could not be written."""
        details: dict[str, str | int] = {**_logged_arguments(name, sent), **origin}
        if result.undo_id:
            details["undo"] = result.undo_id
        if result.alert:
            details["alert"] = for_log(result.alert)
        if size := len(result.text) + len(result.notice):
            details["chars"] = size
        if size and (tool := known_tool(name)) and (tool.runs_commands or tool.manages_jobs):
            details |= self._saved(result.text, result.notice)
            if result.is_output:
                details["heading"] = result.text.partition("\n")[0]
        try:
            self._audit.record(self._agent, for_log(name), outcome, time.perf_counter() - started, **details)
        except OSError as error:
            return result.with_notice(f"This call is missing from the audit log, as {cause_of(error)}. Tell the user.")
        return result

    def request(self, request: Request) -> None:
        self._note("request", "asked", 0, request=request.id, kind=request.kind, value=for_log(request.value))

    def alert(self, alert: str) -> None:
        """Log what a job did between calls at once, since no later result may come to carry it."""
        logger.warning("%s", alert)
        self._note("run_command", "ok", 0, alert=for_log(alert))

    def branch_alert(self, alert: str) -> None:
        self._note("branch", "ok", 0, alert=for_log(alert))

    def job_ended(self, job: Command) -> None:
        outcome, seconds = "failed" if job.status.failed else "ok", time.time() - job.started_at
        saved = self._saved(job.recent_output())
        self._note("job", outcome, seconds, id=job.id, status=str(job.status), command=for_log(job.command), **saved)

    def command_lost(self, job: str, command: str, output: str) -> None:
        """Its server was killed, so whoever notices that writes this line."""
        self._note("job", "failed", 0, id=job, status="its server was killed", command=command, **self._saved(output))

    def _saved(self, text: str, notice: str = "") -> dict[str, str]:
        reference = save_result(self._state, self._agent, text, notice)
        return {"result": reference} if reference else {}

    def _note(self, what: str, outcome: str, seconds: float, **details: str) -> None:
        """No result is at hand to report a failure in; the next call's will."""
        with contextlib.suppress(OSError):
            self._audit.record(self._agent, what, outcome, seconds, **details)


def _logged_arguments(name: str, sent: Mapping[str, Any]) -> dict[str, str]:
    """Also for a tool that this agent does not have: the log should show what the refused call was aimed at."""
    if not (tool := known_tool(name)):
        return {}
    keys = (*tool.paths, *tool.logged)
    return {key: for_log(", ".join(dict.fromkeys(values))) for key in keys if (values := values_of(sent, key))}
