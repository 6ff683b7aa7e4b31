"""Each session's own folder for sockets, which it sees as XDG_RUNTIME_DIR."""

from pathlib import Path

import anyio

from agentd.kernel.folders import converge, remove_tree
from agentd.sessions.session import Session
from agentd.settings import Config

BROWSER = "browser"
"""The subfolder for agent-browser's sockets."""


class SocketFolders:
    def __init__(self, config: Config) -> None:
        # Not in the runtime folder: a session could fill the host's /run, and stop its services.
        self._top = converge(config.settings.state_dir / "sockets", config.parent_dir_mode)

    def of(self, session: Session) -> Path:
        return self._top / session.id

    def make(self, session: Session) -> Path:
        owner = session.user.uid, session.user.gid
        converge(converge(self.of(session), 0o700, owner) / BROWSER, 0o700, owner)
        return self.of(session)

    async def remove(self, session: Session) -> None:
        folder = self.of(session)
        try:
            (folder / BROWSER).rmdir()
            folder.rmdir()
        except OSError:  # the session has left things there, and there may be very many
            await anyio.to_thread.run_sync(remove_tree, folder)
