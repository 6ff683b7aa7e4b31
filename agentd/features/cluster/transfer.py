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
    """Returns the offset of the next byte that is wanted, if one is.

    Nothing stays of what an earlier report has said, so the disk has just what the result counts.
    """
    total = 0
    for path, start, size in _files(artifacts, job, report.attempt, result):
        total += size
        if not size:
            path.unlink(missing_ok=True)
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+b") as file:
            held = file.truncate(min(path.stat().st_size, size))
            if start + held < min(report.offset, total):
                return start + held
            file.seek(min(max(report.offset - start, 0), size))
            file.write(report.part[max(start - report.offset, 0) : max(total - report.offset, 0)])
    end = report.offset + len(report.part)
    return end if end < total else None


def _files(
    artifacts: Artifacts, job: str, attempt: int, result: AttemptResult
) -> Iterator[tuple[Path, int, int]]:
    """Each with where it starts, and its size. Only names that we know become paths."""
    start = 0
    for name in sorted(Artifact):
        yield artifacts.path(job, attempt, name), start, (size := result.artifacts.get(name, 0))
        start += size
