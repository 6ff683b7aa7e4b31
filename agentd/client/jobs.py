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
    SubmitJobs,
)


class JobCalls(Calls):
    def submit(self, request: SubmitJobs) -> list[JobInfo]:
        return self._call(list[JobInfo], "POST", "/jobs", request)

    def all(
        self,
        *,
        project: str | None = None,
        states: Sequence[JobState] = (),
        before: str | None = None,
        limit: int | None = None,
    ) -> list[JobInfo]:
        query = {"project": project, "state": states, "before": before, "limit": limit}
        return self._call(list[JobInfo], "GET", "/jobs", **query)

    def get(self, job: str) -> JobDetail:
        return self._call(JobDetail, "GET", route("jobs", job))

    def artifact(self, job: str, name: Artifact, attempt: int | None = None) -> bytes:
        path = route("jobs", job, "artifacts", name)
        return b"".join(self._connection.stream("GET", path, None, {"attempt": attempt}, []))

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
