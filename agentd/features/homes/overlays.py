"""A read-only session's home: an overlay, of which only conversations outlive the session.

A list of what the CLIs load from a home would always be behind them, so every write is caught.
The layers are in `read-only/`, beside the person's homes:

    SESSION/upper, SESSION/work    of a live session
    saved-HOME-CONVERSATION/       a conversation that shares its files with the CLI's other state
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from agentd.agents import conversations
from agentd.agents.catalog import Catalog
from agentd.agents.credentials import Credential, put_in_home
from agentd.agents.hooks import CONVERSATION
from agentd.confine.plan import HOME, Access, Bind
from agentd.errors import Conflict
from agentd.features.agents.state import AgentNotes
from agentd.kernel.beneath import FOLDER, closing
from agentd.kernel.folders import converge, remove_tree
from agentd.people.homes import OVERLAYS
from agentd.people.slots import People
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Note, Record
from agentd.sessions.session import Session
from agentd.sessions.start import SandboxSpec, StartContext
from agentd.settings import Config

_NOTE = Note("overlaid_home", str)


@dataclass(frozen=True)
class HomeOverlays(SessionHooks):
    config: Config
    catalog: Catalog
    people: People

    def where_saved(self, ctx: StartContext, home: Path, conversation: str | None) -> Path:
        """The folder that holds this conversation, with the layout of a home."""
        if not (saved := _saved(home, conversation)):
            return home
        if not ctx.read_only:
            cause = "that conversation is saved with the settings of a read-only turn"
            remedy = "continue it with --plan, or start a new one"
            raise Conflict("mode_changed", cause, remedy)
        return saved

    async def cover(
        self, ctx: StartContext, spec: SandboxSpec, home: Path, conversation: str | None
    ) -> None:
        """Call it after all that agentd itself writes into the home."""
        if not (ctx.read_only and ctx.namespaces):
            return
        spec.policy_notes["home"] = "changes are discarded at the end, except conversations"
        if ctx.live is None:
            return
        record = ctx.live.session.record
        _NOTE.set(record, str(home))
        layers = await anyio.to_thread.run_sync(self._make_layers, record, home, conversation)
        why = "an overlay of the home, discarded at the end"
        spec.steps.append(Bind(HOME, spec.open(home), Access.WRITE, why, layers=spec.open(layers)))

    async def ended(self, session: Session) -> None:
        if home := _NOTE.get(session.record):
            await anyio.to_thread.run_sync(self._discard, session.record, Path(home))
            oldest = time.time() - self.config.settings.sessions.keep
            if session.record.uid not in self.people.away_since(oldest):
                await anyio.to_thread.run_sync(self._expire_saved, Path(home), oldest)

    def _make_layers(self, record: Record, home: Path, conversation: str | None) -> Path:
        owner = record.uid, record.gid
        layers = converge(converge(home.with_name(OVERLAYS), 0o700) / record.id, 0o700)
        if saved := _saved(home, conversation):
            saved.rename(layers / "upper")
        upper = converge(layers / "upper", 0o700, owner)
        converge(layers / "work", 0o700)
        # A refresh token works once. Spent here, its successor would go with the overlay.
        for login in filter(None, (profile.login for profile in self.catalog.all())):
            if credential := Credential.in_home(login, home):
                put_in_home(upper, owner, login.credential, credential.lendable)
        return layers

    def _discard(self, record: Record, home: Path) -> None:
        layers = home.with_name(OVERLAYS) / record.id
        if (layers / "upper").exists():
            self._keep_conversations(record, layers / "upper", home)
        remove_tree(layers)

    def _expire_saved(self, home: Path, oldest: float) -> None:
        for saved in home.with_name(OVERLAYS).glob("saved-*"):
            with suppress(FileNotFoundError):  # it has just been resumed
                if saved.stat().st_mtime < oldest:
                    remove_tree(saved)

    def _keep_conversations(self, record: Record, upper: Path, home: Path) -> None:
        owner, own = (record.uid, record.gid), AgentNotes.of(record).conversation
        with closing(os.open(upper, FOLDER)) as source, closing(os.open(home, FOLDER)) as target:
            for profile in self.catalog.all():  # a shell can run any of them
                conversations.move_new(profile, own, source, target, owner)
            profile = self.catalog.get(record.request.agent)
            if not (own and (left := conversations.files_of(profile, source, own))):
                return
            if profile.conversations.portable:
                record.notices.append("its conversation could not be saved in the home")
                return
            saved = converge(_saved_path(home, own), 0o700, owner)
            with closing(os.open(saved, FOLDER)) as aside:
                for path in left:
                    conversations.move(path, source, aside, owner)


def _saved_path(home: Path, conversation: str) -> Path:
    return home.with_name(OVERLAYS) / f"saved-{home.name}-{conversation}"


def _saved(home: Path, conversation: str | None) -> Path | None:
    if not (conversation and CONVERSATION.fullmatch(conversation)):
        return None
    return path if (path := _saved_path(home, conversation)).exists() else None
