"""Lending a session the caller's ssh-agent.

The socket can't simply be shown: an agent answers only its own user and root, and would then take
any request. So the supervisor connects, and the gateway passes on the requests that are safe.
"""

import os
import socket
import sqlite3
import stat
import struct
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from agentd.confine.plan import RUN
from agentd.errors import Forbidden
from agentd.features.network.gateway import GatewayService
from agentd.gateway.messages import Endpoint, ListenerKind
from agentd.kernel import paths
from agentd.kernel.beneath import FOLDER, closing
from agentd.people.callers import Caller
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.landlock_only import require_namespaces
from agentd.sessions.records import Note, Records
from agentd.sessions.session import Session
from agentd.sessions.socket_folders import SocketFolders
from agentd.sessions.start import SandboxSpec, StartContext

ENDPOINT = Endpoint(purpose=ListenerKind.SSH_AGENT)
NAME = "ssh-agent.sock"

MAX_RENEWALS = 4

_LOGIN_UID = Note("ssh_agent", int)
_RENEWED = Note("ssh_agent_sockets", list[str])
"""The sockets of those who attached, the latest first."""


@dataclass(frozen=True, eq=False)
class SshAgent(SessionHooks):
    gateway: GatewayService
    socket_folders: SocketFolders
    records: Records

    def __post_init__(self) -> None:
        self.gateway.dialers[ListenerKind.SSH_AGENT] = self._dial

    def check(self, ctx: StartContext) -> None:
        if (path := ctx.request.ssh_agent) is not None:
            require_namespaces(ctx.namespaces, "--ssh-agent")
            _connect(path, ctx.caller.login_uid).close()

    def connect(self, ctx: StartContext, spec: SandboxSpec) -> None:
        if (path := ctx.request.ssh_agent) is None or ctx.caller.login_uid is None:
            return
        spec.environment["SSH_AUTH_SOCK"] = f"{RUN}/{NAME}"
        spec.policy_notes["ssh-agent"] = f"may list the keys in {path}, and sign with them"
        if ctx.live:
            _LOGIN_UID.set(ctx.live.session.record, ctx.caller.login_uid)
            self.gateway.add_listener(ctx.live.session, ENDPOINT, self._listen(ctx.live.session))

    async def adopted(self, session: Session) -> None:
        if _LOGIN_UID.get(session.record) is not None:
            listener = self.gateway.client.inherit(session.id, ENDPOINT) or self._listen(session)
            self.gateway.add_listener(session, ENDPOINT, listener)

    def renew(self, caller: Caller, session: Session, path: str) -> None:
        """Lend a session that has an ssh-agent today's, as each ssh login has another socket."""
        record = session.record
        is_lender = (caller.uid, caller.login_uid) == (record.uid, _LOGIN_UID.get(record))
        if is_lender and record.request.ssh_agent and answers(path, caller):
            paths = dict.fromkeys([path, *(_RENEWED.get(record) or ())])
            _RENEWED.set(record, list(paths)[:MAX_RENEWALS])
            with suppress(sqlite3.OperationalError):
                self.records.save(record)

    async def _dial(self, session: Session, ipv6: bool) -> socket.socket:
        """A later login may end before an earlier one does."""
        record = session.record
        for path in _RENEWED.get(record) or ():
            with suppress(Forbidden):
                return _connect(path, _LOGIN_UID.get(record))
        return _connect(record.request.ssh_agent or "", _LOGIN_UID.get(record))

    def _listen(self, session: Session) -> socket.socket:
        """In a folder that the session can write. None of these calls follows a link."""
        owner = session.user.uid, session.user.gid
        path = self.socket_folders.make(session)
        with closing(os.open(path, FOLDER)) as folder, socket.socket(socket.AF_UNIX) as listener:
            with suppress(FileNotFoundError):
                os.unlink(NAME, dir_fd=folder)
            listener.bind(f"/proc/self/fd/{folder}/{NAME}")
            os.chown(NAME, *owner, dir_fd=folder, follow_symlinks=False)
            listener.listen()
            return listener.dup()


def answers(path: str, caller: Caller) -> bool:
    """Whether an ssh-agent of the caller's is there."""
    try:
        _connect(path, caller.login_uid).close()
    except Forbidden:
        return False
    return True


def _connect(path: str, login_uid: int | None) -> socket.socket:
    """Checked at every connection: both the socket and whoever serves it must be the login's."""
    with ExitStack() as opened, suppress(OSError):
        handle = paths.open_path(path)
        info = os.fstat(opened.enter_context(closing(handle)))
        if stat.S_ISSOCK(info.st_mode) and info.st_uid == login_uid:
            agent = opened.enter_context(socket.socket(socket.AF_UNIX))
            agent.setblocking(False)
            agent.connect(f"/proc/self/fd/{handle}")
            credentials = agent.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", credentials)[1] == login_uid:
                return agent.dup()
    cause = f"no ssh-agent of your login answers at {path}"
    raise Forbidden("not_your_agent", cause, "check SSH_AUTH_SOCK, and that `ssh-add -l` works")
