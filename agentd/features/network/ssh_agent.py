"""Lending a session the caller's ssh-agent.

The socket can't simply be shown: an agent answers only its own user and root, and would then take
any request. So the supervisor connects, and the gateway passes on the requests that are safe.
"""

import os
import socket
import stat
import struct
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from agentd.confine.plan import RUN
from agentd.errors import Forbidden
from agentd.features.network.gateway import GatewayService
from agentd.gateway.messages import Door, Purpose
from agentd.kernel.beneath import AT_FDCWD, FOLDER, RESOLVE_NO_MAGICLINKS, closing, openat2
from agentd.kernel.folders import converge
from agentd.sessions.landlock_only import require_namespaces
from agentd.sessions.session import Session
from agentd.sessions.start import Participant, Start
from agentd.sessions.supervisor import SessionSupervisor

DOOR = Door(purpose=Purpose.SSH_AGENT)
NAME = "ssh-agent.sock"


@dataclass(frozen=True, eq=False)
class SshAgent(Participant):
    gateway: GatewayService
    supervisor: SessionSupervisor

    async def open(self) -> None:
        self.gateway.dialers[Purpose.SSH_AGENT] = self._dial

    async def prepare(self, start: Start) -> None:
        path = start.request.ssh_agent
        if path is None:
            return
        require_namespaces(start.namespaces, "--ssh-agent")
        _connect(path, start.caller.login_uid).close()
        start.environment["SSH_AUTH_SOCK"] = f"{RUN}/{NAME}"
        start.terms["ssh-agent"] = f"may list the keys in {path}, and sign with them"
        if start.session:
            start.session.record.notes["ssh_agent"] = start.caller.login_uid
            self.gateway.open_door(start.session, DOOR, self._listen(start.session))

    async def adopted(self, session: Session) -> None:
        if "ssh_agent" in session.record.notes:
            listener = self.gateway.link.inherit(session.id, DOOR) or self._listen(session)
            self.gateway.open_door(session, DOOR, listener)

    async def _dial(self, session: Session, ipv6: bool) -> socket.socket:
        return _connect(session.record.request.ssh_agent or "", session.record.notes["ssh_agent"])

    def _listen(self, session: Session) -> socket.socket:
        """In a folder that the session can write. None of these calls follows a link."""
        owner = session.user.uid, session.user.gid
        path = converge(self.supervisor.socket_folder(session.id), 0o700, owner)
        with closing(os.open(path, FOLDER)) as folder, socket.socket(socket.AF_UNIX) as listener:
            with suppress(FileNotFoundError):
                os.unlink(NAME, dir_fd=folder)
            listener.bind(f"/proc/self/fd/{folder}/{NAME}")
            os.chown(NAME, *owner, dir_fd=folder, follow_symlinks=False)
            listener.listen()
            return listener.dup()


def _connect(path: str, login_uid: int | None) -> socket.socket:
    """Checked at every connection: both the socket and whoever serves it must be the login's."""
    with ExitStack() as opened, suppress(OSError):
        handle = openat2(AT_FDCWD, path, os.O_PATH, resolve=RESOLVE_NO_MAGICLINKS)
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
