"""A session's plan, as `agentctl policy` shows it."""

from dataclasses import dataclass

from agentd.protocol.sessions import StartSession
from agentd.protocol.wire import Request


@dataclass(frozen=True)
class AskPolicy(Request):
    session: StartSession
    path: str | None = None
    """Also judge this path. A relative one is taken from the session's working folder."""


@dataclass(frozen=True)
class StepInfo:
    kind: str
    target: str
    access: str
    """`write`, `read`, `list` or `none`."""
    why: str
    source: str | None = None
    id_mapped_from: int | None = None


@dataclass(frozen=True)
class PathVerdict:
    path: str
    readable: bool
    writable: bool
    why: str


Verdict = PathVerdict
"""Its name in version 0.1.0."""


@dataclass(frozen=True)
class Policy:
    person: str
    uid: int
    project: str
    argv: tuple[str, ...]
    cwd: str
    environment: dict[str, str]
    steps: tuple[StepInfo, ...]
    limits: dict[str, float]
    terms: dict[str, str]
    """The restrictions that are not mounts, by subject: the network, Landlock, seccomp."""
    notices: tuple[str, ...]
    verdict: PathVerdict | None = None
