"""Deleting the events that are older than `conversations.keep`, and conversations with the last."""

import sqlite3
import time
from dataclasses import dataclass

import anyio
import anyio.abc
import structlog

from agentd.errors import AgentdError
from agentd.features.conversations.service import Conversations
from agentd.people.slots import People
from agentd.sessions.hooks import Service
from agentd.sessions.session import Session
from agentd.settings import Config

_MAX_INTERVAL = 3600.0
_MIN_INTERVAL = 1.0

log = structlog.get_logger()


@dataclass(frozen=True)
class TranscriptRetention(Service):
    config: Config
    people: People
    conversations: Conversations
    tasks: anyio.abc.TaskGroup

    async def recovered(self, live: list[Session]) -> None:
        self.tasks.start_soon(self._run)

    async def _run(self) -> None:
        while True:
            keep = self.config.settings.conversations.keep
            for transcript in self.conversations.transcripts.all():
                try:
                    await self._expire(transcript, time.time() - keep)
                except (AgentdError, sqlite3.OperationalError) as error:
                    log.warning("an old transcript was kept", id=transcript, cause=str(error))
                await anyio.sleep(0)
            await anyio.sleep(min(max(keep / 4, _MIN_INTERVAL), _MAX_INTERVAL))

    async def _expire(self, transcript: str, moment: float) -> None:
        service, transcripts = self.conversations, self.conversations.transcripts
        is_away = transcripts.uid_of(transcript) in self.people.away_since(moment)
        if is_away or service.store.open_turns(transcript):
            return
        conversation = service.store.get(transcript)
        session = conversation.session if conversation else transcript
        is_live = session in service.parts.sessions.live or service.is_awake(transcript)
        if is_live or transcripts.head(transcript).updated_at >= moment:
            await transcripts.drop_before(transcript, moment)
        elif conversation:
            await service.remove(conversation)
        else:
            await transcripts.remove(transcript)
