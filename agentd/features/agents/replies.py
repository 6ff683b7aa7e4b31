"""The outcome of a headless turn."""

from collections.abc import Callable

from agentd.agents.profile import Headless
from agentd.errors import Conflict, TimedOut
from agentd.sessions import audience
from agentd.sessions.capture import Captured


def reply_of(mode: Headless, result: Captured, mask: Callable[[str], str]) -> str:
    """The reply of a turn that succeeded. Otherwise raises, quoting the end of its output."""
    record = result.session.record
    reply = mask(audience.without_notice(result.stdout.decode(errors="replace")))
    reply = (mode.preamble.sub("", reply, count=1) if mode.preamble else reply).strip("\n")
    if record.ended_by:
        kind = TimedOut if record.ended_by == "timeout" else Conflict
        cause = f"the turn was ended by: {record.why_ended}"
        remedy = "ask them why" if record.stopped_by else "raise that limit, or ask for less"
        raise kind("turn_ended", cause, remedy)
    if result.exit_code:
        errors = mask(audience.without_notice(result.stderr.decode(errors="replace")))
        words = " ".join(f"{errors[-400:]} {reply[-400:]}".split())
        cause = f"{record.request.agent} failed with status {result.exit_code}: {words}"
        remedy = f"check its login or key, and `agentctl denials {record.id}` for refused hosts"
        if record.limits_hit:
            remedy = f"raise its limit on {' and '.join(record.limits_hit)}, which it ran into"
        # A notice may have the reason, and there is no answer to carry it.
        notices = [] if audience.of(record).is_outside else record.notices
        raise Conflict("turn_failed", cause, "; ".join([*notices, remedy]))
    return reply
