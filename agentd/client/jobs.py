"""Calls about jobs. Wherever they take ids, a batch's id stands for all its jobs."""

from collections.abc import Iterable, Sequence

from agentd.client.connection import Calls, route
from agentd.protocol.jobs import (
    ApplyJob,
    Artifact,
    JobApplied,
    JobDetail,
    JobIds,
    JobInfo,
    JobState,
    JobTotals,
    SubmitJobs,
)


class JobCalls(Calls):
    def submit(self, request: SubmitJobs) -> list[JobInfo]:
        return self._call(list[JobInfo], "POST", "/jobs", request)

    def all(
        self,
        *,
        project: str | None = None,
        batch: str | None = None,
        own: bool = False,
        states: Sequence[JobState] = (),
        before: str | None = None,
        limit: int | None = None,
    ) -> list[JobInfo]:
        query = {"project": project, "state": states, "before": before, "limit": limit}
        return self._call(list[JobInfo], "GET", "/jobs", batch=batch, own=own or None, **query)

    def totals(
        self, *, project: str | None = None, batch: str | None = None, own: bool = False
    ) -> JobTotals:
        query = {"project": project, "batch": batch, "own": own or None}
        return self._call(JobTotals, "GET", route("jobs", "totals", "by-state"), **query)

    def get(self, job: str) -> JobDetail:
        return self._call(JobDetail, "GET", route("jobs", job))

    def artifact(
        self, job: str, name: Artifact, attempt: int | None = None, *, most: int | None = None
    ) -> bytes:
        """With `most`, only so many bytes from its start are read."""
        path, content = route("jobs", job, "artifacts", name), bytearray()
        for piece in self._connection.stream("GET", path, None, {"attempt": attempt}, []):
            content += piece
            if most is not None and len(content) >= most:
                break
        return bytes(content[:most])

    def apply(self, job: str, project: str | None = None) -> JobApplied:
        return self._call(JobApplied, "POST", route("jobs", job, "apply"), ApplyJob(project))

    def find(self, ids: Iterable[str]) -> list[JobInfo]:
        return self._on("find", ids)

    def wait(self, ids: Iterable[str]) -> list[JobInfo]:
        return self._on("wait", ids)

    def cancel(self, ids: Iterable[str]) -> list[JobInfo]:
        return self._on("cancel", ids)

    def retry(self, ids: Iterable[str]) -> list[JobInfo]:
        return self._on("retry", ids)

    def remove(self, ids: Iterable[str]) -> None:
        self._on("remove", ids)

    def _on(self, action: str, ids: Iterable[str]) -> list[JobInfo]:
        return self._call(list[JobInfo], "POST", route("jobs", action), JobIds(tuple(ids)))
