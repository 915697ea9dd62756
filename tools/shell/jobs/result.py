"""The result of a call on a command: its new output, and what the sandbox and the hooks have to say."""

import asyncio
from collections.abc import Sequence

from tools.base import limits
from tools.base.result import Result
from tools.base.wording import clipped
from tools.shell.backend import Backend
from tools.shell.hooks import Hook
from tools.shell.jobs.job import Job

_REMARK_BYTES = 1000
_REPORTS_SHOWN = 5
_REPORT_BYTES = 2000
_ADVICE_BYTES = 900


async def result_of(job: Job, backend: Backend, hooks: Sequence[Hook], heading: str, note: str, failed: bool) -> Result:
    alert = join_reports(await backend.review())
    if job.finishing:
        await asyncio.shield(job.finishing)
    remarks = [await hook.remark(job, failed) for hook in hooks]
    undo_id = next((remark.undo_id for remark in remarks if remark.undo_id), "")
    notes = [
        job.failure,
        job.take_notice(),
        note,
        alert,
        *(clipped(remark.notice, _REMARK_BYTES) for remark in remarks),
    ]
    # The advice depends on the excerpt, so room for it is reserved before the excerpt is cut.
    room = limits.RESULT_BYTES - len(" ".join([heading, *notes]).encode()) - _ADVICE_BYTES - 4
    # Output that one read could hold is given whole, or the model would spend its next turn reading the rest.
    excerpt = job.output.take(room, stretch=limits.READ_BYTES - limits.RESULT_BYTES)
    advice = clipped(await backend.advise(job.report(excerpt.text, failed)), _ADVICE_BYTES)
    notice = " ".join(filter(None, [*notes, advice, excerpt.notice]))
    text = f"{heading}\n{excerpt.text}" if excerpt.text else heading
    is_exit_status = heading.endswith(f"exit {job.code}")
    return Result(
        text, notice, failed=failed, is_output=True, is_exit_status=is_exit_status, undo_id=undo_id, alert=alert
    )


def join_reports(reports: list[str]) -> str:
    more = len(reports) - _REPORTS_SHOWN
    shown = clipped(" ".join(reports[:_REPORTS_SHOWN]), _REPORT_BYTES)
    return f"{shown} The same goes for {more} more protected files." if more > 0 else shown
