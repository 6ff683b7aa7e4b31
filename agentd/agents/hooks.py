"""How a CLI's hooks reach the supervisor.

Each kind of hook replaces one file with the JSON that it was given, then writes to a FIFO to wake
the supervisor. Files suit this better than a socket: they never grow, need only `sh`, and are still
there after the supervisor was down.

Where every report counts, as for a transcript, each also gets a second name that begins with its
time. Those are a queue, from which the supervisor deletes what it has stored.
"""

import json
import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from agentd.agents.profile import Document, Hook, Reports, ToolHook
from agentd.kernel.beneath import closing, openat2, read_handle

SCRIPT_PATH = "/etc/agentd/hook"
MAX_REPORT = 1 << 20
WAKEUP = ".hook-bell"
# A conversation's id comes from the session, and goes into argv and into a glob.
CONVERSATION = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")

_QUEUED = re.compile(r"\.report-\w{1,24}-\d{1,8}-(\w+)", re.ASCII)
_QUEUED_HOOKS: dict[str, Hook | ToolHook] = {each.value: each for each in Hook}
_QUEUED_HOOKS |= {each.value: each for each in ToolHook}
_MAX_LISTED = 10_000
_MAX_AT_ONCE = 32


def script(folder: str, *, queues: bool = False) -> str:
    """The script prints nothing and never fails, because a CLI would show either to the model."""
    queue = 'ln ".hook-$$" ".report-$(date +%s%N)-$$-$1"\n' if queues else ""
    return f"""#!/bin/sh
exec >/dev/null 2>&1
PATH=/usr/bin:/bin
cd {folder} && cat >".hook-$$" || exit 0
[ -n "$2" ] && grep -q -e "$2" ".hook-$$" && rm -f ".hook-$$" && exit 0
{queue}mv -f ".hook-$$" ".hook-$1"
[ -p {WAKEUP} ] && echo | dd of={WAKEUP} oflag=nonblock conv=nocreat
exit 0
"""


@dataclass(frozen=True)
class HookReport:
    hook: Hook | ToolHook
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


def read_queue(folder: int) -> dict[str, HookReport]:
    """The oldest few reports in the queue, by the names of their files."""
    with os.scandir(folder) as entries:
        names = [e.name for e in islice(entries, _MAX_LISTED) if e.is_file(follow_symlinks=False)]
    reports: dict[str, HookReport] = {}
    size = 0
    for found in filter(None, map(_QUEUED.fullmatch, sorted(names))):
        if hook := _QUEUED_HOOKS.get(found[1]):
            with suppress(OSError), closing(openat2(folder, found[0], os.O_PATH)) as handle:
                info = os.fstat(handle)
                reports[found[0]] = HookReport(hook, info.st_mtime_ns, _fields(handle))
                size += info.st_size
        if len(reports) == _MAX_AT_ONCE or size > MAX_REPORT:
            break
    return reports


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
