"""Waiting for jobs, across restarts of the daemon, and saying how far they have got."""

import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from agentd.client import Client
from agentd.client.conversations import across_restarts
from agentd.ctl import output
from agentd.errors import AgentdError
from agentd.protocol.jobs import MAX_JOBS, JobInfo, JobState

_STATE_AFTER = {
    "job.started": JobState.RUNNING,
    "job.retrying": JobState.QUEUED,
    "job.requeued": JobState.QUEUED,
}


def in_requests(ids: Sequence[str]) -> list[Sequence[str]]:
    return [ids[start : start + MAX_JOBS] for start in range(0, len(ids), MAX_JOBS)]


def tally(states: Counter[str]) -> str:
    return ", ".join(f"{states[state]} {state}" for state in JobState if states[state])


def wait(client: Client, jobs: Sequence[JobInfo]) -> list[JobInfo]:
    """A terminal gets a spinner, and a log a line at first and each time that a job ends."""
    ids, done = [job.id for job in jobs], threading.Event()

    def log() -> None:
        for line, is_news in _tallies(client, ids):
            if is_news and not done.is_set():
                output.tell(line)

    if not sys.stderr.isatty():
        threading.Thread(target=log, daemon=True).start()
    first = tally(Counter(job.state for job in jobs))
    with output.progress(first, lambda: (line for line, _ in _tallies(client, ids))):
        waits = (partial(client.jobs.wait, some) for some in in_requests(ids))
        ended = [job for call in waits for job in across_restarts(call)]
    done.set()
    return ended


def _tallies(client: Client, ids: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """After each change: how many are in each state, and whether that is worth a line in a log."""
    with suppress(AgentdError):
        while True:
            events = across_restarts(client.daemon.events)  # first, or a change could go unseen
            found = (job for some in in_requests(ids) for job in client.jobs.find(some))
            states: dict[str, str] = {job.id: job.state for job in found}
            counts = Counter(states.values())
            yield tally(counts), bool(counts[JobState.QUEUED] or counts[JobState.RUNNING])
            with suppress(AgentdError):
                for event in events:
                    if (job := event.data.get("job")) not in states:
                        continue
                    counts[states[job]] -= 1
                    states[job] = _STATE_AFTER.get(event.type) or event.data.get(
                        "state", states[job]
                    )
                    counts[states[job]] += 1
                    yield tally(counts), event.type == "job.ended"
