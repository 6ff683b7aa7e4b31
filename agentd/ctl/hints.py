"""Explaining a command's failure, where the cause is ours and its own message cannot say so."""

import os
from contextlib import suppress

from agentd.ctl import output, relay

_KEPT = 2**16


class ReadOnlyHint:
    """Passes on a read-only session's stderr, and keeps the end of it."""

    def __init__(self) -> None:
        self._tail = b""

    def relay_errors(self, source: int) -> None:
        with suppress(OSError):
            while data := os.read(source, _KEPT):
                self._tail = (self._tail + data)[-_KEPT:]
                relay.write_all(2, data)
        os.close(source)

    def offer(self) -> None:
        """For a command that has failed."""
        from agentd.protocol.suggestions import READ_ONLY_HINT, WRITE_REFUSED

        if WRITE_REFUSED.search(self._tail.decode(errors="replace")):
            output.tell(
                READ_ONLY_HINT, "from here, that is `agentctl suggestions add PROJECT TEXT`"
            )
