"""Timing rivals in turn, so that whatever else the machine does falls on all of them alike."""

import os
import statistics
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Result:
    work: str
    ours: str
    theirs: str
    figure: str
    target: str
    holds: bool | None
    """None where a peer is missing, or there is no target."""

    def row(self):
        verdict = {True: "yes", False: "**no**", None: ""}[self.holds]
        cells = (self.work, self.ours, self.theirs, self.figure, self.target, verdict)
        return f"| {' | '.join(cells)} |"


HEADING = "| work | agentd | beside | result | target | holds |\n|---|---|---|---|---|---|"


def medians(rounds, *rivals, pause=0.0):
    """Each rival's median time. One that returns a float has timed itself."""
    samples = [[] for _ in rivals]
    for _ in range(rounds + 1):
        for rival, times in zip(rivals, samples, strict=True):
            time.sleep(pause)
            began = time.perf_counter()
            own = rival()
            times.append(own if isinstance(own, float) else time.perf_counter() - began)
    return [statistics.median(times[1:]) for times in samples]  # the first round warms up


def ms(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.1 else f"{seconds * 1000:.2f} ms"


def ratio(work, ours, peer, theirs, most):
    times = ours / theirs
    return Result(
        work, ms(ours), f"{peer} {ms(theirs)}", f"{times:.2f}x", f"at most {most}x", times <= most
    )


def beside(work, ours, peer, theirs):
    """A ratio that has no target."""
    return Result(work, ms(ours), f"{peer} {ms(theirs)}", f"{ours / theirs:.2f}x", "", None)


def missing(work, peer):
    return Result(work, "", f"{peer} is missing", "not measured", "", None)


def pss_mib(pids):
    lines = (
        line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    )
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def cpu_seconds(pids):
    """Of whole processes, so that a thread which ends takes nothing away."""
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")
