"""What a job's session has written, made fit to keep or to show."""

from collections.abc import Collection

import anyio.lowlevel

from agentd.conversations.host.masking import Mask
from agentd.conversations.messages import Closed
from agentd.conversations.transcripts import Transcripts
from agentd.gateway.vault import masked
from agentd.sessions.session import Session

_EVENTS_AT_ONCE = 1000


async def transcript(transcripts: Transcripts, session: Session) -> bytes:
    lines: list[str] = []
    events = transcripts.read(session.id, 0, _EVENTS_AT_ONCE)
    while events:
        lines += (f"{event.json}\n" for event in events)
        await anyio.lowlevel.checkpoint()
        events = transcripts.read(session.id, events[-1].number, _EVENTS_AT_ONCE)
    return "".join(lines).encode()


def readable(written: Closed, secrets: Collection[str], *, has_ended: bool) -> tuple[str, str]:
    """Standard output and error, masked. Where a stream is cut, so may a secret be."""
    stdout, stderr = masked(written.stdout, secrets), masked(written.stderr, secrets)
    if written.stdout_dropped or not has_ended:
        stdout = _without_open_end(stdout, secrets)
    if not has_ended:
        stderr = _without_open_end(stderr, secrets)
    if written.stdout_dropped and has_ended:
        stdout += f"\n[agentd: cut short, by {written.stdout_dropped} bytes]\n"
    if written.stderr_dropped:
        rest = _without_open_end(stderr[::-1], [secret[::-1] for secret in secrets])[::-1]
        stderr = f"[agentd: the first {written.stderr_dropped} bytes were dropped]\n{rest}"
    return stdout, stderr


def _without_open_end(text: str, secrets: Collection[str]) -> str:
    """Less half a character, and whatever may be the start of a secret."""
    return Mask(secrets).streamed(None, text.removesuffix("\ufffd"))
