"""The daemon's log: entries with fields in the journal, or else lines on standard error."""

import re
import sys
import syslog
from contextlib import suppress

import structlog
from structlog.processors import JSONRenderer, TimeStamper, add_log_level, format_exc_info

from agentd.kernel import systemd
from agentd.protocol.text import one_line, printable
from agentd.settings import Settings

_PRIORITIES = {
    "debug": syslog.LOG_DEBUG,
    "info": syslog.LOG_INFO,
    "warning": syslog.LOG_WARNING,
    "error": syslog.LOG_ERR,
    "critical": syslog.LOG_CRIT,
}


def configure(settings: Settings) -> None:
    steps: list[structlog.typing.Processor]
    sink: _Stderr | _Journal = _Stderr()
    if settings.log_format == "json":
        steps = [TimeStamper(fmt="iso"), format_exc_info, JSONRenderer()]
    elif systemd.stderr_is_journal():
        steps, sink = [format_exc_info], _Journal()
    else:
        # Plain tracebacks: rich's would print local variables, and secrets among them.
        plain = structlog.dev.plain_traceback
        render = structlog.dev.ConsoleRenderer(colors=False, exception_formatter=plain)
        steps = [TimeStamper(fmt="iso"), render]
    structlog.configure(
        processors=[add_log_level, *steps],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=lambda *_: sink,
    )


class _Stderr:
    def write(self, line: str) -> None:
        # A full disk or a closed pipe must not keep a session from being stopped.
        with suppress(OSError):
            print(printable(line), file=sys.stderr, flush=True)

    debug = info = warning = error = critical = write


class _Journal:
    def write(self, event: str, level: str, exception: str = "", **details: object) -> None:
        line = one_line(" ".join([event, *(f"{key}={value}" for key, value in details.items())]))
        message = f"{line}\n{exception}".rstrip()
        priority = _PRIORITIES[level]
        fields = {
            "AGENTD_" + re.sub(r"[^A-Z0-9]", "_", key.upper()): str(value)
            for key, value in (details | {"event": event}).items()
        }
        fields |= {"MESSAGE": message, "PRIORITY": str(priority), "SYSLOG_IDENTIFIER": "agentd"}
        try:
            systemd.send_to_journal(fields)
        except OSError:  # too long for a datagram, or the queue is full: only the fields are lost
            _Stderr().write(f"<{priority}>{message}")

    debug = info = warning = error = critical = write
