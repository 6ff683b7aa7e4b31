"""The files that are kept of each attempt, in the state folder: `jobs/JOB/ATTEMPT/NAME`."""

import os
from pathlib import Path

from agentd.kernel.beneath import closing
from agentd.kernel.folders import converge, remove_tree
from agentd.protocol.jobs import Artifact


class Artifacts:
    def __init__(self, state_dir: Path) -> None:
        self._top = converge(state_dir / "jobs", 0o700)

    def path(self, job: str, attempt: int, name: Artifact) -> Path:
        return self._top / job / str(attempt) / name

    def write(self, job: str, attempt: int, name: Artifact, content: bytes) -> None:
        if content:
            path = self.path(job, attempt, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def sync(self, job: str, attempt: int, name: Artifact) -> None:
        """Have it outlast a power cut. This blocks."""
        if (path := self.path(job, attempt, name)).exists():
            for each in (path, *path.parents[:3]):
                with closing(os.open(each, os.O_RDONLY)) as descriptor:
                    os.fsync(descriptor)

    def read(self, job: str, attempt: int, name: Artifact, most: int = -1) -> bytes:
        try:
            with self.path(job, attempt, name).open("rb") as file:
                return file.read(most)
        except FileNotFoundError:
            return b""

    def sizes(self, job: str, attempt: int) -> dict[str, int]:
        folder = self._top / job / str(attempt)
        return {file.name: file.stat().st_size for file in folder.glob("*")}

    def remove_attempt(self, job: str, attempt: int) -> None:
        remove_tree(self._top / job / str(attempt))

    def remove(self, job: str) -> None:
        remove_tree(self._top / job)
