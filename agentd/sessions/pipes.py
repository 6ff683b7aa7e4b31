"""The pipes of a session that has no terminal.

The daemon makes them and hands the outer ends over. So the data never passes through the daemon,
and the session never gets a descriptor of the caller's, which might be a terminal or a folder.
"""

import os
from dataclasses import dataclass

from agentd.confine.plan import Owner


@dataclass(frozen=True)
class Ends:
    stdio: tuple[int, int, int]
    lifeline: int
    """Nothing is ever written to it. When the outer end closes, init ends the session."""

    def close(self) -> None:
        for descriptor in (*self.stdio, self.lifeline):
            os.close(descriptor)


def open_pipes(user: Owner) -> tuple[Ends, Ends]:
    """The inner ends and the outer."""
    stdin, stdout, stderr, lifeline = (os.pipe() for _ in range(4))
    for reader, _ in (stdin, stdout, stderr):
        os.fchown(reader, user.uid, user.gid)  # or opening /dev/stdout would be refused
    inner = Ends((stdin[0], stdout[1], stderr[1]), lifeline[0])
    return inner, Ends((stdin[1], stdout[0], stderr[0]), lifeline[1])
