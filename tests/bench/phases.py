"""Where a start's time goes: the daemon, run with a clock around each of its phases.

As a program, this is that daemon. It writes its clocks to $PHASES when it stops.
"""

import inspect
import json
import os
import statistics
import sys
import time

PHASES = {
    "admission, the record, and the features": ("Pipeline.start", "Starter.plan"),
    "the plan, the audit log and the record": ("Starter.plan", "WarmSandbox.run"),
    "the program's process: the rest of the view, the walls, exec": (
        "WarmSandbox.run",
        "WarmSandbox.run ended",
    ),
    "the program runs and ends": ("WarmSandbox.run ended", "SessionSupervisor._finish"),
    "clearing up": ("SessionSupervisor._finish", "SessionSupervisor._finish ended"),
}


def _clock(owner, name, marks):
    method, label = getattr(owner, name), f"{owner.__name__}.{name}"
    assert inspect.iscoroutinefunction(method), label

    async def clocked(*arguments, **options):
        marks.append((time.monotonic(), label))
        try:
            return await method(*arguments, **options)
        finally:
            marks.append((time.monotonic(), f"{label} ended"))

    setattr(owner, name, clocked)


def split(spans, marks):
    """Each phase's median over the requests, which began and ended as `spans` say."""
    phases = {
        "HTTP, FastAPI and the audit log, on the way in": ("began", "Pipeline.start"),
        **PHASES,
        "the answer": ("SessionSupervisor._finish ended", "ended"),
    }
    requests = [
        {"began": began, "ended": ended} | {name: at for at, name in marks if began < at < ended}
        for began, ended in spans
    ]
    return {
        phase: statistics.median(at[last] - at[first] for at in requests)
        for phase, (first, last) in phases.items()
    }


def main():
    from agentd import daemon
    from agentd.confine.pool import WarmSandbox
    from agentd.features.start import Pipeline
    from agentd.sessions.starter import Starter
    from agentd.sessions.supervisor import SessionSupervisor

    marks = []
    for owner, name in (
        (Pipeline, "start"),
        (Starter, "plan"),
        (WarmSandbox, "run"),
        (SessionSupervisor, "_finish"),
    ):
        _clock(owner, name, marks)
    del sys.argv[0]
    status = daemon.main()
    with open(os.environ["PHASES"], "w") as file:
        json.dump(marks, file)
    return status


if __name__ == "__main__":
    sys.exit(main())
