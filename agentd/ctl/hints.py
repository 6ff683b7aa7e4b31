"""Hints for failures that agentd causes, and that the failing command cannot explain itself."""

import os
from contextlib import suppress
from itertools import takewhile

import click

from agentd.ctl import output, relay, remote
from agentd.protocol.text import printable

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

    def offer(self, *, plan: bool = False) -> None:
        """Print the hint, if the failed command's stderr shows a refused write."""
        from agentd.protocol.suggestions import READ_ONLY_HINT, WRITE_REFUSED

        if not WRITE_REFUSED.search(self._tail.decode(errors="replace")):
            return
        if plan:
            output.tell("--plan makes the project read-only; leave it out to write there")
        else:
            from_here = "from here, that is `agentctl suggestions add PROJECT TEXT`"
            output.tell(READ_ONLY_HINT, from_here)


def escaped(error: click.UsageError) -> click.UsageError:
    """click repeats some arguments as they were typed, control characters included."""
    message = printable(error.format_message())
    return error if message == error.format_message() else click.UsageError(message, error.ctx)


def about_order(error: click.UsageError, arguments: list[str]) -> click.UsageError:
    """Return `error`, or a clearer one if an option of agentctl's came after the command."""
    for word in takewhile("--".__ne__, arguments):
        option = word.partition("=")[0]
        is_the_cause = not isinstance(error, click.NoSuchOption) or error.option_name == option
        if option in remote.OWN_OPTIONS and is_the_cause and error.ctx:
            command = error.ctx.command_path.partition(" ")[2]
            advice = f"{option} goes before the command: agentctl {option} ... {command} ..."
            return click.UsageError(advice, error.ctx)
    return error
