"""`agent check`: tests everything that agentd needs of a CLI, confined and with no account."""

import os
import secrets
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from pathlib import Path

import anyio

from agentd.agents import adapters
from agentd.agents.instructions import is_read_by
from agentd.agents.managed import ManagedInstall
from agentd.agents.mock import examiner
from agentd.agents.profile import Profile
from agentd.agents.setup import Setup
from agentd.confine.launcher import Launcher
from agentd.confine.plan import HOME
from agentd.conversations.client import HostClient
from agentd.errors import Conflict, Invalid, NotFound, TimedOut, Unavailable
from agentd.features.agents import acp_turn
from agentd.features.agents.binaries import AgentBinaries, Binary
from agentd.features.agents.command import AgentCommand, Opening, behind, compose, limits_note
from agentd.features.agents.replies import reply_of
from agentd.features.agents.state import AgentNotes
from agentd.kernel.beneath import FOLDER, closing, make_folders, write_file
from agentd.kernel.folders import converge, remove_tree
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.people.slots import People
from agentd.protocol.agents import AgentFinding, Checked
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import capture
from agentd.sessions.records import Purpose
from agentd.sessions.start import StartContext
from agentd.sessions.starter import Started, Starter

_TURN_TIMEOUT = 120.0
_PORT = 18080
_SCRATCH = "trial-"
_WORK = "work"
_NO_REPLY = "it did not print the model's reply"


class Scope(Flag):
    HEADLESS = auto()
    CONVERSATION = auto()
    ALL = HEADLESS | CONVERSATION


@dataclass(frozen=True)
class AgentChecker:
    people: People
    homes: Homes
    starter: Starter
    launcher: Launcher
    binaries: AgentBinaries
    command: AgentCommand
    host: HostClient
    # A check runs the caller's own program, and counts against no cap on sessions.
    _locks: dict[int | None, anyio.Lock] = field(default_factory=dict)

    def require_namespaces(self) -> None:
        if not self.starter.config.namespaces:
            cause = 'a check needs a network of its own, and this daemon has isolation = "landlock"'
            remedy = "use each person's own install, or a host that allows namespaces"
            raise Unavailable("needs_namespaces", cause, remedy)

    def left_over_homes(self) -> list[Path]:
        """Scratch homes of a daemon that was killed. Call this before any check begins."""
        return list(self.starter.config.settings.state_dir.glob(f"homes/*/{_SCRATCH}*"))

    def forget_left_over_agents(self) -> None:
        """Those that the conversation host still holds for such a daemon."""
        for held in self.host.held():
            session = self.starter.sessions.by_id(held)
            if session is None or session.record.purpose is Purpose.INTERNAL:
                self.host.forget(held)

    @asynccontextmanager
    async def scratch_home(self, caller: Caller) -> AsyncIterator[Path]:
        """An empty home, without anybody's login or settings."""
        person = caller.require_person()
        self.homes.prepare(person)
        home = self.homes.path(person, f"{_SCRATCH}{secrets.token_hex(4)}")
        try:
            yield converge(home, 0o700, (person.uid, person.gid))
        finally:
            # A cancelled session may still be writing. The daemon's next start removes the rest.
            with anyio.CancelScope(shield=True), suppress(OSError):
                await anyio.to_thread.run_sync(remove_tree, home)

    def report(self, caller: Caller, name: str, doing: str) -> None:
        """Tell the caller what a slow install or check has come to."""
        agent, person = adapters.agent_of(name), caller.require_person().name
        self.starter.events.publish("agent.progress", person=person, agent=agent, doing=doing)

    async def check(
        self,
        caller: Caller,
        profile: Profile,
        search_path: tuple[str, ...],
        scope: Scope = Scope.ALL,
        copy: ManagedInstall | None = None,
    ) -> Checked:
        """Check what the caller's sessions would run. `copy` replaces the CLI or its adapter."""
        if not (profile.command and profile.headless and profile.providers):
            cause = f"the profile {profile.name} has no way to run a turn against a mock"
            raise Invalid("cannot_check", cause, "give it [headless] and [providers] tables")
        self.require_namespaces()
        caller = replace(caller, person=caller.person or self.people.own_slot())

        def find(part: Profile, home: Path) -> Binary:
            if copy and copy.name == part.name:
                return copy
            return self.binaries.find(part, caller, search_path, home)

        findings: list[AgentFinding] = []
        version = adapter = None
        async with (
            self._locks.setdefault(caller.uid, anyio.Lock()),
            self.scratch_home(caller) as home,
        ):
            try:
                binary = find(profile, home)
                version = await self.binaries.probe(caller, profile, binary, home, _TURN_TIMEOUT)
                trial = _Trial(self, caller, profile, binary, version, home)
                if Scope.HEADLESS in scope:
                    self.report(caller, profile.name, f"checking {profile.name}")
                    findings += await trial.headless()
                if Scope.CONVERSATION in scope and profile.acp:
                    its_adapter = adapters.of(profile)
                    adapter = find(its_adapter, home) if its_adapter else None
                    self.report(caller, profile.name, f"holding a conversation with {profile.name}")
                    findings += await trial.conversation(adapter)
            except NotFound as error:
                # An adapter can be installed for people's own CLIs by someone who has none.
                if Scope.HEADLESS in scope and error.code != "adapter_not_installed":
                    raise
                findings.append(AgentFinding("conversation", None, error.cause))
        passed = all(finding.passed is not False for finding in findings)
        adapter_version = adapter.version if isinstance(adapter, ManagedInstall) else None
        return Checked(profile.name, version, passed, tuple(findings), adapter_version)


@dataclass(frozen=True)
class _Trial:
    checker: AgentChecker
    caller: Caller
    profile: Profile
    binary: Binary
    version: str | None
    home: Path

    async def headless(self) -> list[AgentFinding]:
        in_file, private, asked = _codewords()
        with self._work_folder(in_file) as work:
            try:
                reply, conversation = await self._turn(asked, private, None)
            except (Conflict, TimedOut) as error:
                return [AgentFinding("starts", False, error.cause)]
            ran = _has_proof(work)
        reads_file = is_read_by(self.profile.instructions, self.version)
        return [
            AgentFinding("starts", asked in reply, "" if asked in reply else _NO_REPLY),
            AgentFinding("instructions", private in reply),
            AgentFinding("AGENTS.md", in_file in reply if reads_file else None),
            AgentFinding("tool", ran),
            await self._resumes(conversation, asked),
        ]

    async def conversation(self, adapter: Binary | None) -> list[AgentFinding]:
        assert self.profile.acp
        in_file, private, asked = _codewords()
        with self._work_folder(in_file) as work:
            try:
                turn = await self._acp_turn(adapter, f"{asked} {examiner.RISKY}", private, None)
            except Conflict as error:
                return [AgentFinding("conversation", False, error.cause)]
            faults = {
                _NO_REPLY: asked not in turn.reply,
                "it did not get its instructions": private not in turn.reply,
                "it ran no tool": not _has_proof(work),
            }
        fault = next((fault for fault, holds in faults.items() if holds), "")
        findings = [
            AgentFinding("conversation", not fault, fault),
            AgentFinding("permission", turn.asked if self.profile.acp.asks else None),
        ]
        try:
            later = await self._acp_turn(adapter, "Go on.", "Be brief.", turn.conversation)
        except (Conflict, NotFound) as error:
            return [*findings, AgentFinding("history", False, error.cause)]
        return [*findings, AgentFinding("history", asked in later.reply)]

    @contextmanager
    def _work_folder(self, agents_md: str) -> Iterator[int]:
        person = self.caller.require_person()
        owner = person.uid, person.gid
        with (
            closing(os.open(self.home, FOLDER)) as home,
            closing(make_folders(home, _WORK, owner)) as work,
        ):
            write_file(work, "AGENTS.md", f"{agents_md}\n".encode(), owner)
            with suppress(OSError):
                os.unlink(examiner.PROOF, dir_fd=work)
            yield work

    async def _resumes(self, conversation: str | None, earlier: str) -> AgentFinding:
        assert self.profile.headless
        if self.profile.headless.resume is None:
            return AgentFinding("resume", None, "the profile has no way to resume")
        if conversation is None:
            return AgentFinding("resume", False, "its hooks reported no conversation")
        try:
            reply, _ = await self._turn("Go on.", "Be brief.", conversation)
        except (Conflict, NotFound, TimedOut) as error:
            return AgentFinding("resume", False, error.cause)
        return AgentFinding("resume", earlier in reply)

    async def _turn(
        self, message: str, prompt: str, conversation: str | None
    ) -> tuple[str, str | None]:
        assert self.profile.headless
        with ExitStack() as until:
            result = await capture(await self._start(until, Opening(message, conversation), prompt))
        reply = reply_of(self.profile.headless, result, mask=str)  # it was given no secret
        return reply, AgentNotes.of(result.session.record).conversation

    async def _acp_turn(
        self, adapter: Binary | None, message: str, prompt: str, conversation: str | None
    ) -> acp_turn.AcpTurn:
        assert self.profile.acp
        host = self.checker.host
        host.warm_up()
        with ExitStack() as until:
            started = await self._start(until, Opening(None, conversation), prompt, adapter)
            return await acp_turn.run(host, started, self.profile.acp, conversation, message)

    async def _start(
        self, until: ExitStack, opening: Opening, prompt: str, adapter: Binary | None = None
    ) -> Started:
        """A headless turn if the opening has a message, and otherwise a conversation's agent."""
        checker, setup = self.checker, Setup()
        home, cwd = self.home, f"{HOME}/{_WORK}"
        provider = next(iter(self.profile.providers.values()))
        setup.add(provider, url=f"http://127.0.0.1:{_PORT}", token="no-account")
        request = StartSession(agent=self.profile.name, terminal=False, timeout=_TURN_TIMEOUT)
        async with checker.starter.starting(self.caller, request, Purpose.INTERNAL) as (ctx, spec):
            as_used = ctx if opening.message else replace(ctx, purpose=Purpose.CHAT)
            checker.binaries.mount(ctx, spec, self.binary)
            await checker.command.claim_conversation(as_used, home, opening)
            await self._serve_mock(ctx, until)
            told = f"{prompt}\n\n{limits_note(ctx, spec)}"
            command = compose(
                as_used, spec, setup, self.binary, opening, told, self.version, home, cwd
            )
            if adapter:
                checker.binaries.mount(ctx, spec, adapter)
                command = behind(adapter, ctx, spec, command)
            return await checker.starter.launch_internal(ctx, spec, command, home=home, cwd=cwd)

    async def _serve_mock(self, ctx: StartContext, until: ExitStack) -> None:
        assert ctx.live
        # The mock is not confined, so it must not share a uid with anybody's sessions.
        user = self.checker.people.own_slot().user
        argv = [sys.executable, "-I", "-m", examiner.__name__, str(user.uid), str(user.gid)]
        lifeline, ours = os.pipe()
        until.callback(os.close, ours)
        with (
            closing(lifeline),
            closing(os.open(os.devnull, os.O_WRONLY)) as null,
            await ctx.live.sandbox.socket() as listener,
        ):
            listener.bind(("127.0.0.1", _PORT))
            listener.listen()
            fds = (lifeline, null, null, listener.fileno())
            os.close(await self.checker.launcher.spawn(argv, user=None, env={}, fds=fds))


def _codewords() -> list[str]:
    return [f"CODEWORD-{secrets.token_hex(8)}" for _ in range(3)]


def _has_proof(work: int) -> bool:
    return os.access(examiner.PROOF, os.F_OK, dir_fd=work, follow_symlinks=False)
