"""Why a job's session failed, and whether another attempt could end differently."""

import re

from agentd.errors import AgentdError
from agentd.features.jobs.journal import Failure
from agentd.protocol.jobs import Fault
from agentd.protocol.text import one_line
from agentd.sessions.records import Record

STOPPED = "stopped"
"""The code of a fault that leaves a job cancelled, and not failed."""
LOST = Fault(
    "result_lost", "its session has ended, and how was not recorded", "see the daemon's log"
)

_INTERRUPTIONS = ("host_lost", "reboot", "restore", "shutdown")
_LIMITS_THAT_VARY = ("idle", "memory", "timeout")
_CANNOT_EXECUTE = (126, 127)
_MAX_QUOTED = 300
_REFUSAL = re.compile(r"could not read Username|Authentication failed|not found|\b40[134]\b")
_TO_AN_AGENT = re.compile(r"; ask the user to run.*")
_GIT_REMEDIES = (
    (
        r"CONNECT tunnel failed, response 403|agentd: \S+ is (at|not on) ",
        "submit it with --allow-host for what `agentctl denials SESSION` shows",
    ),
    (
        r"\((non-fast-forward|fetch first)\)",
        "origin has that branch already, and a push is never forced: name another, as agent/{job}",
    ),
    (r"Remote branch \S+ not found", "name one of its branches after the #"),
    (r"", "check the URL, and that a token covers it and the branch (`agentctl secret list`)"),
)


def stopped(by: str | None) -> Fault:
    cause = f"it was cancelled by {by}" if by else "it was cancelled"
    return Fault(STOPPED, cause, "`agentctl job retry` queues it again")


def of_turn(record: Record, error: AgentdError) -> Failure:
    """A provider's error shows only as the CLI's exit status, so any of those may pass."""
    fault = Fault(error.code, error.cause, error.remedy)
    return _ended_by_us(record) or Failure(fault, retryable=error.code == "turn_failed")


def of_command(record: Record, job: str, what: str, output: str) -> Failure | None:
    if failure := _ended_by_us(record):
        return failure
    if record.exit_code == 0:
        return None
    last_line = one_line(output.strip().rpartition("\n")[2][-_MAX_QUOTED:])
    cause = f"the {what} exited with status {record.exit_code}: {last_line}".removesuffix(": ")
    remedy = f"see `agentctl job logs {job}`"
    if record.limits_hit:
        remedy = f"raise its limit on {' and '.join(record.limits_hit)}, which it ran into"
    fault = Fault(f"{what}_failed", cause, remedy)
    return Failure(fault, retryable=record.exit_code not in _CANNOT_EXECUTE)


def of_git(record: Record, job: str, what: str, errors: str) -> Failure | None:
    """Of the clone or the push. To try a push again would be to do all the work again."""
    if (failure := _ended_by_us(record)) or record.exit_code == 0:
        return failure
    errors = _TO_AN_AGENT.sub("", errors)
    lines = (line.strip() for line in errors.splitlines() if not line.startswith(("hint:", "To ")))
    cause = f"the {what} failed: {one_line('; '.join(filter(None, lines)))[: 2 * _MAX_QUOTED]}"
    remedy = next(text for sign, text in _GIT_REMEDIES if re.search(sign, errors))
    remedy = remedy.replace("SESSION", record.id)
    if what == "push":
        remedy += f"; `agentctl job diff {job}` has the work"
    may_pass = what == "clone" and not _REFUSAL.search(errors)
    return Failure(Fault(f"{what}_failed", cause, remedy), retryable=may_pass)


def _ended_by_us(record: Record) -> Failure | None:
    if (reason := record.ended_by) is None:
        return None
    if reason == "stop":
        return Failure(stopped(record.stopped_by), retryable=False)
    cause = f"its session was ended by: {record.why_ended}"
    if reason in _INTERRUPTIONS:
        remedy = "`agentctl job retry` queues it again, and --retries does so unasked"
        return Failure(Fault("interrupted", cause, remedy), retryable=True)
    fault = Fault("session_ended", cause, "get that right or raise that limit, and retry the job")
    return Failure(fault, retryable=reason in _LIMITS_THAT_VARY)
