"""An administrator's questions: `audit` on a log of 100 MiB, and `disk`."""

import subprocess
import time
from datetime import UTC, datetime, timedelta
from functools import partial

from tests.bench.measure import Result, beside, medians, ms, ratio
from tests.bench.neighbours import SECONDS, p99_during
from tests.rig.audit_logs import write_log

SESSIONS = 52_000
FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
SEARCHES = {
    "no filter": "",
    "a rare project": "--project rare",
    "the busiest project": "--project shop",
    "a project on the log's first day": "--project shop --since 2026-01-01 --until 2026-01-01",
    "all of a day to which the clock stepped back": "--since 2026-01-03 --until 2026-01-03",
    "a rare person": "--person carol",
    "a rare action": "--action undo",
    "one session": "--session 000000000001",
    "a busy person and project that never meet": "--person bob --project shop",
    "the busiest project, of a busy action that it lacks": "--project shop --action send",
}


def history(*, old):
    """100 days of short records, which cost the most. An `old` request names no project."""
    for number in range(SESSIONS):
        when = FIRST_DAY + timedelta(days=100) * (number / SESSIONS)
        if 40_000 < number < 40_200:
            when -= timedelta(days=79.5)
        person, project = ("alice", "shop") if number % 2 else ("bob", "blog")
        if number == 1:
            person, project = "carol", "rare"
        session, named = {"session": f"{number:012x}"}, {"project": project}
        named |= {} if old else {"project_id": 1}
        about, asked = session | {"name": "shell-1"} | named, session | ({} if old else named)
        yield when, person, "start_session", named | {"unrecorded": ["argv", "cwd"]}
        yield when, person, "session.started", about | {"agent": "shell", "argv": ["make"]}
        yield when, person, {"shop": "attach", "blog": "send_message"}.get(project, "undo"), asked
        yield when, person, "press_keys", asked | {"keys": ["Enter"]}
        yield when, person, "stop_session", asked
        yield when, person, "session.exited", about | {"exit_code": 0, "ended_by": "stop"}


def audit(daemon, project):
    for old in (False, True):
        daemon.kill()
        files = write_log(daemon.state / "audit", history(old=old))
        size = sum(file.stat().st_size for file in files) / 2**20
        daemon.start()
        for what, options in SEARCHES.items():
            search = partial(daemon.ctl, "audit", *options.split(), env={"TZ": "UTC"}, check=False)
            [took], found = medians(3, search), len(search().stdout.splitlines())
            work = f"`audit` of {size:.0f} MiB{' from 0.2.0' * old}: {what}"
            yield Result(work, ms(took), "", f"{found:,} records", "under 1 s", took < 1)
    idle = p99_during(daemon, partial(time.sleep, SECONDS))
    busy = p99_during(daemon, partial(daemon.ctl, "audit", "--project", "rare"))
    yield ratio("p99 of `status`, while another person searches that log", busy, "idle", idle, 5)


def disk(daemon, project):
    for number in range(50_000):
        folder = project.path / str(number // 100)
        folder.mkdir(exist_ok=True)
        (folder / str(number)).touch()
    report = daemon.client().disk.report
    du = partial(subprocess.check_output, ["du", "-sx", project.path, daemon.state])
    ours, theirs = medians(3, report, du)
    yield beside("`disk` through the API, 50,000 files", ours, "`du`", theirs)
    idle = p99_during(daemon, partial(time.sleep, SECONDS))
    busy = p99_during(daemon, report)
    yield ratio("p99 of `status`, while another person asks that", busy, "idle", idle, 5)


BENCHMARKS = [audit, disk]
