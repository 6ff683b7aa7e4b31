"""Bringing a conversation back, in a new session of the same person and mode."""

import os
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from agentd.agents import conversations
from agentd.agents.catalog import Catalog
from agentd.errors import AgentdError, Conflict, Forbidden, Invalid, NotFound
from agentd.features.agents.command import Opening
from agentd.features.agents.state import AgentNotes
from agentd.features.network import ssh_agent
from agentd.features.start import Pipeline
from agentd.features.workspace.live_grants import LiveGrants
from agentd.kernel.beneath import FOLDER, closing
from agentd.people import accounts
from agentd.people.callers import Caller
from agentd.protocol import options
from agentd.protocol.grants import AddGrant
from agentd.protocol.hosts import Rule
from agentd.protocol.messages import Adopt, Resume
from agentd.protocol.network import AddForward, Direction
from agentd.protocol.sessions import StartSession, State
from agentd.sessions import audience
from agentd.sessions.links import CONVERSATION
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session
from agentd.sessions.starter import Started

_FIXED = ("project", "agent", "plan", "worktree", "cwd")


@dataclass(frozen=True)
class ResumeService:
    catalog: Catalog
    pipeline: Pipeline
    live_grants: LiveGrants

    async def resume(self, caller: Caller, old: Session, request: Resume) -> Session:
        notes = AgentNotes.of(old.record)
        _check(caller, old)
        profile = self.catalog.get(old.record.request.agent)
        argv = conversations.arguments_again(profile, old.record.request.argv, notes.opening)
        request = replace(request, argv=request.argv or argv)
        started = await self.start_again(caller, old, request, Purpose.RUN, notes.conversation)
        return started.session

    async def start_again(
        self,
        caller: Caller,
        old: Session,
        request: Resume,
        purpose: Purpose,
        conversation: str | None,
    ) -> Started:
        """A session like `old`, with all that was given to that or taken from it while it ran."""
        record = old.record
        # No two live sessions have one name, and so a conversation never has two at once.
        fixed = (*_FIXED, "name") if CONVERSATION.get(record) else _FIXED
        again = replace(
            _changed(self._as_it_ended(old), request, fixed),
            argv=request.argv,
            terminal=purpose is Purpose.RUN,
            columns=request.columns,
            rows=request.rows,
            attaches=request.attaches,
            search_path=tuple(dict.fromkeys((*request.search_path, *record.request.search_path))),
        )
        notices = []
        if again.ssh_agent and not (request.options and request.options.ssh_agent):
            sockets = filter(None, (request.ssh_agent, again.ssh_agent))
            answering = next((path for path in sockets if ssh_agent.answers(path, caller)), None)
            again = replace(again, ssh_agent=answering)
            notices += [] if answering else ["it has no ssh-agent now, as none of yours answers"]
        channel = audience.of(record) is audience.Audience.CHANNEL
        starting = self.pipeline.starter.starting(caller, again, purpose, channel=channel)
        async with starting as (ctx, spec):
            now = ctx.project and ctx.project.id, ctx.read_only, ctx.audience
            if now != (record.project_id, record.read_only, audience.of(record)):
                cause = f"{record.name} ran in another mode than you now have in {record.project}"
                raise Conflict("mode_changed", cause, "start anew, with `agentctl run` or `chat`")
            opening = Opening(conversation=conversation, resumes=old.id)
            spec.notices += notices
            assert ctx.live
            if belongs_to := CONVERSATION.get(record):
                CONVERSATION.set(ctx.live.session.record, belongs_to)
            closed = {*self.pipeline.forwards.removed_from(old)} - {*again.host_ports}
            self.pipeline.forwards.keep_removed(ctx.live.session, closed)
            started = await self.pipeline.launch(ctx, spec, opening)
        new = started.session
        for what, add in self._additions(caller, old, new, request.unset):
            try:
                await add()
            except AgentdError as error:
                new.record.notices.append(f"{what} is not kept: {error.cause}")
        return started

    async def adopt(self, caller: Caller, request: Adopt) -> Session:
        with closing(_own_home(caller, request)) as source:
            opening = Opening(conversation=request.conversation, copy_from=source)
            session = replace(request.session, terminal=True)
            return (await self.pipeline.start(caller, session, opening)).session

    def _as_it_ended(self, old: Session) -> StartSession:
        """What it was asked with, less what has been taken from it since."""
        asked = old.record.asked or old.record.request
        allowed = {each.host for each in self.pipeline.egress.hosts_of(old)}
        closed = self.pipeline.forwards.removed_from(old)
        return replace(
            asked,
            name=old.record.name,
            project=old.record.project,
            allow_hosts=tuple(h for h in asked.allow_hosts if str(Rule.parse(h)) in allowed),
            host_ports=tuple(port for port in asked.host_ports if port not in closed),
        )

    def _additions(
        self, caller: Caller, old: Session, new: Session, unset: Collection[str]
    ) -> Iterator[tuple[str, Callable[[], Awaitable[object]]]]:
        """What was given to it while it ran. Each is asked for again, with today's rights."""
        egress, forwards = self.pipeline.egress, self.pipeline.forwards
        has = {each.host for each in egress.hosts_of(new)}
        for each in () if "allow_hosts" in unset else egress.hosts_of(old):
            if each.source == "request" and each.host not in has:
                yield f"the host {each.host}", partial(egress.allow, caller, new, [each.host])
        for forward in forwards.added_to(old):
            if not (forward.direction is Direction.TO_HOST and "host_ports" in unset):
                port = AddForward(forward.port, forward.direction, forward.listen)
                yield (
                    f"the forward of port {forward.port}",
                    partial(forwards.add, caller, new, port),
                )
        for grant in self.live_grants.last_of(old):
            if ("write" if grant.write else "read") not in unset:
                folder = AddGrant(path=grant.path, write=grant.write, name=grant.name)
                yield (
                    f"the grant of {grant.path}",
                    partial(self.live_grants.add, caller, new, folder),
                )


def _changed(asked: StartSession, request: Resume, fixed: Collection[str]) -> StartSession:
    if unknown := set(request.unset) - vars(asked).keys():
        cause = f"{min(unknown)[:40]!r} is not an option of a session"
        raise Invalid("bad_option", cause, "name a field of StartSession, such as host_ports")
    more = options.given(request.options or StartSession())
    changed = options.added(options.without(asked, request.unset), more)
    for name in fixed:
        if getattr(changed, name) != getattr(asked, name):
            cause = f"a conversation belongs to its --{name}, which cannot change"
            raise Invalid("bad_option", cause, "leave it out, or start anew with `agentctl run`")
    return changed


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
