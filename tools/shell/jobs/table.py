"""One agent's jobs, by the ids that it knows them by."""

import itertools

from tools.base.errors import ToolError
from tools.shell.jobs.job import Job

MAX_JOBS = 32


class JobTable:
    """It also keeps the latest jobs that have ended, whose last output may still be unread."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._ids = itertools.count(1)

    def running(self) -> list[Job]:
        return [job for job in self._jobs.values() if not job.is_gone]

    def has_room(self) -> bool:
        return len(self.running()) < MAX_JOBS

    def add(self, job: Job) -> None:
        job.id = str(next(self._ids))
        self._jobs[job.id] = job
        for ended in [other for other in self._jobs.values() if other.is_gone][:-MAX_JOBS]:
            del self._jobs[ended.id]

    def discard(self, job: Job) -> None:
        self._jobs.pop(job.id, None)

    def find(self, job_id: str) -> Job:
        if job := self._jobs.get(job_id.strip().removeprefix("job").strip()):
            return job
        running = ", ".join(job.id for job in self.running())
        raise ToolError(f"There is no job {job_id[:40]!r}. {f'Running: {running}.' if running else 'None is running.'}")
