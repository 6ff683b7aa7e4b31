"""Bringing a conversation back, in a new session of the same person and mode."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace

from agentd.agents import conversations
from agentd.agents.catalog import Catalog
from agentd.errors import Conflict, Forbidden, NotFound
from agentd.features.agents.command import Opening
from agentd.features.agents.state import AgentNotes
from agentd.features.start import Pipeline
from agentd.kernel.beneath import FOLDER, closing
from agentd.people import accounts
from agentd.people.callers import Caller
from agentd.protocol.messages import Adopt, Resume
from agentd.protocol.sessions import State
from agentd.sessions import audience
from agentd.sessions.session import Session


@dataclass(frozen=True)
class ResumeService:
    catalog: Catalog
    pipeline: Pipeline

    async def resume(self, caller: Caller, old: Session, request: Resume) -> Session:
        record, notes = old.record, AgentNotes.of(old.record)
        _check(caller, old)
        profile = self.catalog.get(record.request.agent)
        argv = conversations.arguments_again(profile, record.request.argv, notes.opening)
        again = replace(
            record.request,
            project=record.project,
            name=record.name,
            argv=request.argv or argv,
            terminal=True,
            columns=request.columns,
            rows=request.rows,
            attaches=request.attaches,
            search_path=tuple(dict.fromkeys((*request.search_path, *record.request.search_path))),
        )
        async with self.pipeline.starter.starting(caller, again) as (ctx, spec):
            now = ctx.project and ctx.project.id, ctx.read_only, ctx.audience
            if now != (record.project_id, record.read_only, audience.of(record)):
                cause = f"{record.name} ran in another mode than you now have in {record.project}"
                raise Conflict("mode_changed", cause, "start a new session with `agentctl run`")
            opening = Opening(conversation=notes.conversation, resumes=old.id)
            return (await self.pipeline.launch(ctx, spec, opening)).session

    async def adopt(self, caller: Caller, request: Adopt) -> Session:
        with closing(_own_home(caller, request)) as source:
            opening = Opening(conversation=request.conversation, copy_from=source)
            session = replace(request.session, terminal=True)
            return (await self.pipeline.start(caller, session, opening)).session


def _check(caller: Caller, old: Session) -> None:
    record = old.record
    name = record.name
    if caller.uid != record.uid:
        cause = f"{name} is {record.person}'s, and a conversation never passes to another person"
        raise Forbidden("not_your_session", cause, f"use `agentctl --as {record.person}`")
    if old.state is not State.EXITED:
        raise Conflict("session_live", f"{name} is still running", f"use `agentctl attach {name}`")
    if (whose := audience.of(record)).is_outside:
        cause = f"{name} was a {whose}'s turn, which cannot become a terminal session"
        raise Conflict(
            "mode_changed", cause, "continue it with `agentctl ask --channel --continue`"
        )
    if AgentNotes.of(record).conversation is None:
        cause = f"{name} ({record.request.agent}) never reported a conversation"
        raise NotFound("no_conversation", cause, "start a new one with `agentctl run`")


def _own_home(caller: Caller, request: Adopt) -> int:
    """Open the caller's home. The daemon is root, so it checks the owner of what it opened."""
    login = accounts.by_uid(caller.login_uid) if caller.login_uid is not None else None
    path = request.home or (login and login.home)
    if path and os.path.isabs(path):
        with suppress(OSError, ValueError):
            home = os.open(path, FOLDER)
            if os.fstat(home).st_uid == caller.login_uid:
                return home
            os.close(home)
    cause = f"{path or 'your home'} is not a folder of your Unix account"
    raise Forbidden("not_your_folder", cause, "name your earlier home with --from")
