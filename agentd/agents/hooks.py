"""How a CLI's hooks reach the supervisor.

Each kind of hook replaces one file with the JSON that it was given, then writes to a FIFO to wake
the supervisor. Files suit this better than a socket: they never grow, need only `sh`, and are still
there after the supervisor was down.
"""

import json
import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, field

from agentd.agents.profile import Document, Hook, Reports
from agentd.kernel.beneath import closing, openat2, read_handle

SCRIPT_PATH = "/etc/agentd/hook"
MAX_REPORT = 1 << 20
WAKEUP = ".hook-bell"
# A conversation's id comes from the session, and goes into argv and into a glob.
CONVERSATION = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")


def script(folder: str) -> str:
    """The script prints nothing and never fails, because a CLI would show either to the model."""
    return f"""#!/bin/sh
exec >/dev/null 2>&1
PATH=/usr/bin:/bin
cd {folder} && cat >".hook-$$" || exit 0
[ -n "$2" ] && grep -q -e "$2" ".hook-$$" && rm -f ".hook-$$" && exit 0
mv -f ".hook-$$" ".hook-$1"
[ -p {WAKEUP} ] && echo | dd of={WAKEUP} oflag=nonblock conv=nocreat
exit 0
"""


@dataclass(frozen=True)
class HookReport:
    hook: Hook
    written_ns: int
    fields: Document = field(repr=False)

    def conversation(self, names: Reports) -> str | None:
        value = self.text(names.conversation)
        return value if CONVERSATION.fullmatch(value) else None

    def text(self, name: str) -> str:
        value = self.fields.get(name)
        # JSON can spell half of a surrogate pair, which cannot be encoded again.
        return value.encode(errors="replace").decode() if isinstance(value, str) else ""

    def request(self, names: Reports) -> str:
        """One line for each field. Indenting could make deep JSON a thousand times longer."""
        present = [name for name in names.request if name in self.fields]
        try:
            lines = [f"{n}: {json.dumps(self.fields[n], ensure_ascii=False)}" for n in present]
        except RecursionError:
            return ""
        return "\n".join(lines).encode(errors="backslashreplace").decode()


def read_reports(folder: int, known: list[HookReport]) -> list[HookReport]:
    """The latest report of each kind, oldest first. Those in `known` are not parsed again."""
    reports = []
    for hook in Hook:
        with suppress(OSError), closing(openat2(folder, f".hook-{hook}", os.O_PATH)) as handle:
            written = os.fstat(handle).st_mtime_ns
            same = (old for old in known if (old.hook, old.written_ns) == (hook, written))
            reports.append(next(same, None) or HookReport(hook, written, _fields(handle)))
    return sorted(reports, key=lambda report: report.written_ns)


def _fields(handle: int) -> Document:
    try:
        fields = json.loads(read_handle(handle, MAX_REPORT).decode(errors="replace"))
    except (OSError, ValueError, RecursionError):
        return {}  # that the hook ran is still worth knowing
    return fields if isinstance(fields, dict) else {}


def open_wakeup(folder: int) -> int | None:
    """A descriptor that becomes readable when a hook runs. None if the FIFO was replaced."""
    with suppress(OSError):
        with suppress(FileExistsError):
            os.mkfifo(WAKEUP, 0o600, dir_fd=folder)
        with closing(openat2(folder, WAKEUP, os.O_PATH)) as handle:
            if stat.S_ISFIFO(os.fstat(handle).st_mode):
                # Opened for writing too, or it would be at end of file after the first hook.
                wakeup = os.open(f"/proc/self/fd/{handle}", os.O_RDWR | os.O_NONBLOCK)
                owner = os.fstat(folder)
                os.fchown(wakeup, owner.st_uid, owner.st_gid)
                return wakeup
    return None
