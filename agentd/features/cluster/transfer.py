"""A result's files as one run of bytes, which goes to the host of origin a part at a time."""

import os
from collections.abc import Iterator
from pathlib import Path

from agentd.features.cluster.messages import MAX_PART, Report
from agentd.features.jobs.artifacts import Artifacts
from agentd.protocol.jobs import Artifact, AttemptResult


def read(artifacts: Artifacts, job: str, result: AttemptResult, offset: int) -> bytes:
    part = b""
    for path, start, size in _files(artifacts, job, result.attempt, result):
        skip = offset + len(part) - start
        if skip >= 0 and (wanted := min(size - skip, MAX_PART - len(part))) > 0:
            with path.open("rb") as file:
                part += os.pread(file.fileno(), wanted, skip)
    return part


def write(artifacts: Artifacts, job: str, result: AttemptResult, report: Report) -> int | None:
    """Returns the offset of the first byte that is still lacking, if one is."""
    for path, start, size in _files(artifacts, job, report.attempt, result):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            if (skip := start + file.tell() - report.offset) >= 0:
                file.write(report.part[skip : skip + max(size - file.tell(), 0)])
            if file.tell() < size:
                return start + file.tell()
    return None


def _files(
    artifacts: Artifacts, job: str, attempt: int, result: AttemptResult
) -> Iterator[tuple[Path, int, int]]:
    """Each with where it starts, and its size. Only names that we know become paths."""
    start = 0
    for name in sorted(Artifact):
        if (size := result.artifacts.get(name, 0)) > 0:
            yield artifacts.path(job, attempt, name), start, size
            start += size
