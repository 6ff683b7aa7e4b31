"""Messages to an agent, on the wire."""

from dataclasses import dataclass

from agentd.protocol.sessions import SessionInfo, StartSession
from agentd.protocol.usage import Usage
from agentd.protocol.wire import Request


@dataclass(frozen=True)
class Send(Request):
    text: str
    submit: bool = True
    """Press Enter after it."""
    command: bool = False
    """Let the agent's CLI obey a leading `/` or `!`. Otherwise the model gets it as text."""
    wait: bool = False
    """Answer when the agent's turn is over, with its reply."""
    timeout: float | None = None
    """Seconds for the whole call. If set, the message also stays queued while a dialog is open."""


@dataclass(frozen=True)
class Sent:
    confirmed: bool
    """Whether the program was seen to take it."""
    reply: str | None = None


@dataclass(frozen=True)
class Approval:
    """An agent's request for permission, or its question. It is the session's, and untrusted."""

    id: str
    """Changes when the dialog does."""
    request: str
    """In full, as the CLI's hook reported it. Empty if none did. Or the question, as drawn."""
    screen: str
    choices: tuple[int, ...] = ()
    """For a question, the numbers that may be chosen."""


@dataclass(frozen=True)
class Decide(Request):
    id: str
    """The id of the request that was shown. If another is open now, nothing is answered."""
    choices: tuple[int, ...] = ()
    """To answer a question: the number of a choice, or of several where it takes several."""


@dataclass(frozen=True)
class Ask(Request):
    session: StartSession
    """If it names no agent, the project's default one answers, or else claude."""
    text: str
    channel: bool = False
    """The message comes from a shared chat, so the turn is read-only and has a separate home."""
    conversation: str | None = None
    """The id of a conversation to continue."""
    continue_last: bool = False
    """Continue the caller's last `ask` of this agent, in this project and mode."""
    key: str | None = None
    """A random text, by which to wait for the answer again if the daemon restarts meanwhile."""


@dataclass(frozen=True)
class Answer:
    reply: str
    conversation: str | None
    session: SessionInfo
    usage: Usage | None = None
    """As the broker counted it. Null if no call to a model went through the broker."""


@dataclass(frozen=True)
class Resume(Request):
    argv: tuple[str, ...] = ()
    """In place of the arguments that it was started with."""
    columns: int = 120
    rows: int = 40
    search_path: tuple[str, ...] = ()
    attaches: bool = False
    options: StartSession | None = None
    """A list is added to the session's own, and a variable or a single value replaces it."""
    unset: tuple[str, ...] = ()
    """Fields of StartSession whose earlier values are dropped."""
    ssh_agent: str | None = None
    """The socket of the caller's ssh-agent, for a session that was lent an earlier one."""


@dataclass(frozen=True)
class Adopt(Request):
    """Copy one conversation from the caller's own home on the host, and resume it."""

    session: StartSession
    conversation: str
    home: str | None = None
    """By default, the home of the caller's Unix account."""
