"""Where this package's commands run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from agentd.errors import TooLarge, Unavailable


@dataclass(frozen=True)
class Outcome:
    status: int
    output: bytes
    errors: bytes

    @property
    def complaint(self) -> str:
        lines = self.errors.decode(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else f"it exited with status {self.status}"


class Shell(Protocol):
    """Runs programs in a project's folder, confined."""

    scratch: str
    """A folder for their temporary files, gone with the shell."""

    async def run(
        self,
        *argv: str,
        stdin: bytes = b"",
        env: Mapping[str, str] = {},
        most: int | None = None,
    ) -> Outcome:
        """Raises Overflow, and stops the program, if it prints more than `most` bytes."""


class Overflow(TooLarge):
    """A program had more to say than was asked for."""


async def output_of(
    shell: Shell,
    *argv: str,
    stdin: bytes = b"",
    env: Mapping[str, str] = {},
    most: int | None = None,
) -> bytes:
    outcome = await shell.run(*argv, stdin=stdin, env=env, most=most)
    if outcome.status:
        cause = f"{' '.join(argv[:2])} failed: {outcome.complaint}"
        remedy = "check that git is installed and that the disk has room, and try again"
        raise Unavailable("git_failed", cause, remedy)
    return outcome.output


def records(output: bytes) -> list[bytes]:
    """Of a program that ends each record with a NUL."""
    return output.split(b"\0")[:-1]


def as_input(items: list[bytes]) -> bytes:
    return b"".join(item + b"\0" for item in items)
