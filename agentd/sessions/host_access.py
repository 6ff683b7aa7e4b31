"""Sessions that have something of the host, which they would pass on to whoever acts in them."""

from agentd.errors import Conflict, Forbidden
from agentd.people.callers import not_by_token
from agentd.sessions import revocation
from agentd.sessions.records import Note, Record
from agentd.sessions.session import Session

HOST_OPTIONS = ("list", "read", "write", "host_ports", "ssh_agent", "unprotect")
"""The fields of a start that take an account on the host."""
_NOTE = Note("host_access", bool)
"""By some other way than those, it has got what no token could have given it."""


def refusal(record: Record) -> Forbidden | None:
    """Why no token may act in this session, if so."""
    asked = record.asked or record.request
    if not (_NOTE.get(record) or any(getattr(asked, name) for name in HOST_OPTIONS)):
        return None
    return not_by_token(
        f"act in {record.name}, which was given a path, a port or an ssh-agent of the host, or had"
        " a guard lifted"
    )


def note(session: Session) -> None:
    """Call it before the session gets the access. It ends all that tokens have open there."""
    record = session.record
    if record.token and revocation.serves_its_caller(record) and session.launched.is_set():
        cause = f"{record.name} runs a token's command, which may have nothing of the host"
        raise Conflict("started_by_token", cause, "start it again, with agentctl on this host")
    _NOTE.set(record, True)
    revocation.kill_shells(record, lambda shell: shell.token is not None)
    if error := refusal(record):
        for cut_off in session.token_calls:
            cut_off(error)
