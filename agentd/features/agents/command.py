"""Turning a profile into an agent's argv, environment and files."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from agentd.agents import adapters, conversations, escape, hooks, instructions, versions
from agentd.agents.instructions import Prompt
from agentd.agents.profile import Acp, Fragment, LaunchMode
from agentd.agents.seeding import seed
from agentd.agents.setup import Setup
from agentd.confine.plan import HOME, RUN, Access, Bind, File
from agentd.errors import Conflict, Invalid, TooLarge
from agentd.features.agents.binaries import AgentBinaries, Binary
from agentd.features.agents.state import AgentNotes
from agentd.kernel.beneath import FOLDER, closing
from agentd.projects.folders import within
from agentd.sessions import audience
from agentd.sessions.audience import Audience
from agentd.sessions.links import CONVERSATION
from agentd.sessions.records import Purpose
from agentd.sessions.registry import Sessions
from agentd.sessions.start import Command, SandboxSpec, StartContext, Workspace

# With no mounts, what is beneath /agent is made in the session's own folder.
_INSTEAD_OF_ETC = "/agent/etc"
_MAX_MESSAGE_ARGUMENT = 100_000


@dataclass(frozen=True)
class Opening:
    """How an agent begins. By default it waits in a new conversation."""

    message: str | None = None
    """What a headless turn is asked."""
    conversation: str | None = None
    """The conversation to continue."""
    copy_from: int | None = None
    """A descriptor of another home, from which that conversation is copied first."""
    resumes: str | None = None
    """The id of the ended session that this one takes the place of."""


@dataclass(frozen=True)
class AgentCommand:
    binaries: AgentBinaries
    sessions: Sessions

    async def claim_conversation(
        self, ctx: StartContext, home: Path, opening: Opening, saved_in: Path | None = None
    ) -> None:
        """Refuse a conversation that is missing, not resumable, or open in another session."""
        mode, wanted = _mode(ctx, opening), opening.conversation
        if wanted and mode.resume is None and ctx.purpose is not Purpose.CHAT:
            cause = f"the profile {ctx.profile.name} has no way to resume a conversation"
            raise Invalid("cannot_resume", cause, "start a new one with `agentctl run` or `ask`")
        for other in self.sessions.listed() if wanted else ():
            notes = AgentNotes.of(other.record)
            if (notes.home, notes.conversation) == (str(home), wanted):
                cause = f"that conversation is open in {other.record.name}"
                raise Conflict("conversation_open", cause, "use that session, or stop it first")
        if ctx.live and ctx.profile.command:
            record = ctx.live.session.record
            replace(AgentNotes.of(record), home=str(home), conversation=wanted).keep_in(record)
        # Where the profile names no file, the protocol's own load finds out.
        if wanted and (ctx.profile.conversations.file or ctx.purpose is not Purpose.CHAT):
            with closing(os.open(saved_in or home, FOLDER)) as folder:
                if opening.copy_from is None:
                    conversations.require(ctx.profile, folder, wanted)
                else:
                    owner = ctx.person.uid, ctx.person.gid
                    arguments = ctx.profile, wanted, opening.copy_from, folder, owner
                    await anyio.to_thread.run_sync(conversations.adopt, *arguments)

    async def build(
        self,
        ctx: StartContext,
        ws: Workspace,
        spec: SandboxSpec,
        setup: Setup,
        binary: Binary | None,
        opening: Opening,
        prompt: Prompt,
        *,
        untrusted: bool,
    ) -> Command:
        """The command of a person's session. Without a `binary` it is the request's own argv."""
        if binary is None:
            _render(ctx, spec, setup, ws.home, ws.cwd, opening, ctx.profile.launch)
            return Command(ctx.request.argv, project_files=setup.project_files)
        told = limits_note(ctx, spec, ws)
        version = await self.binaries.version(ctx, binary, ws.home)
        reason = _why_unread(ctx, ws, spec, version, prompt, untrusted) if prompt.text else None
        if reason:
            if not (ctx.profile.instructions.private or opening.message):
                lack = "has no way to be sent the project's prompt privately"
                cause = f"{ctx.profile.name} {lack}, and {reason}"
                remedy = "use `agentctl project set --instructions block`, or another agent"
                raise Conflict("prompt_cannot_arrive", cause, remedy)
            spec.policy_notes["private prompt"] = f"sent, because {reason}"
            told = f"{prompt.text.rstrip()}\n\n{told}"
        return compose(
            ctx, spec, setup, binary, opening, told, version, ws.home, ws.cwd, untrusted=untrusted
        )


def _why_unread(
    ctx: StartContext,
    ws: Workspace,
    spec: SandboxSpec,
    version: str | None,
    prompt: Prompt,
    untrusted: bool,
) -> str | None:
    """Why the agent might not read the prompt from AGENTS.md, if it might not."""
    rules = ctx.profile.instructions
    # A dry run takes no lease, so it cannot say whether the prompt would be in the file.
    if ctx.live and not prompt.in_file:
        return "it is not in AGENTS.md"
    if untrusted and rules.needs_trust:
        return "the project is untrusted"
    if rules.private and ws.cwd != ws.target:
        return "the session does not start in the project's top folder"
    rivals = {path.split("/")[0] for path in rules.hidden_by}
    for step in spec.steps if rivals else ():
        above, name = os.path.split(step.target)
        if within(ws.target, step.target) or (within(ws.target, above) and name in rivals):
            return f"{step.target} is in view, and may hold other instructions"
    folder = ws.folder.descriptor
    return instructions.why_unread(rules, folder, prompt.text, ctx.request.argv, version)


def compose(
    ctx: StartContext,
    spec: SandboxSpec,
    setup: Setup,
    binary: Binary,
    opening: Opening,
    told: str,
    version: str | None,
    home: Path,
    cwd: str,
    *,
    untrusted: bool = False,
) -> Command:
    """An agent's command. `told` is the text of its private instructions."""
    profile, mode, message = ctx.profile, _mode(ctx, opening), opening.message
    if message:
        message = escape.as_plain_text(profile.typing, audience.with_notice(ctx.audience, message))
    if profile.instructions.private:
        setup.values["instructions"] = told
    elif message:
        message = f"{told}\n{message}"
    else:
        spec.notices.append(f"{profile.name} has no way to be told this session's limits")
    setup.values["message"] = message or ""
    if profile.reports:
        script = hooks.script(RUN, queues=ctx.purpose in (Purpose.RUN, Purpose.ASK))
        setup.add(Fragment(files={hooks.SCRIPT_PATH: script}))
    without_args = mode.model_copy(update={"args": ()})
    without_mounts = None if ctx.namespaces else profile.without_mounts
    fragments = profile.launch, profile.instructions.private, without_args, without_mounts
    special = versions.table_for(profile, version), profile.untrusted if untrusted else None
    _render(ctx, spec, setup, home, cwd, opening, *fragments, *special, _keeps_asking(ctx))
    if warning := versions.warning(profile, version):
        spec.notices.append(warning)
    if untrusted:
        spec.policy_notes["trust"] = f"{profile.name} is told that the project is untrusted"
        if lost := profile.untrusted and profile.untrusted.also_stops:
            spec.notices.append(f"{lost} are off until you trust a file of this project")
    if profile.inner_sandbox:
        spec.policy_notes["inner sandbox"] = profile.inner_sandbox
    if isinstance(mode, Acp) and not mode.asks:
        spec.notices.append(f"{profile.name} runs its tools without asking for permission")
    if not profile.verified:
        spec.notices.append(f"the profile {profile.name} is not verified against the real CLI")

    first = mode.resume if opening.conversation and mode.resume is not None else mode.start
    # The mode's own arguments come last, since they may end in `-- MESSAGE`.
    last = setup.fill(mode.args)
    shared = [argument for argument in setup.args if argument not in mode.omit]
    argv = [*binary.argv, *setup.fill(first), *shared, *ctx.request.argv, *last]
    encoded = (message or "").encode()
    if not any("{{message}}" in argument for argument in mode.args):
        return Command(argv, stdin=encoded, project_files=setup.project_files)
    if len(encoded) > _MAX_MESSAGE_ARGUMENT:
        cause = f"{profile.name} takes its message as an argument, and this one is too long"
        raise TooLarge("argument_too_long", cause, "put the text in a file, and name that")
    return Command(argv, message=message, project_files=setup.project_files)


def behind(adapter: Binary, ctx: StartContext, spec: SandboxSpec, command: Command) -> Command:
    """Run the adapter instead, and have it find the CLI's whole command line in a script."""
    assert ctx.profile.acp and ctx.profile.acp.adapter
    why = f"{ctx.profile.name}, as its adapter runs it"
    spec.steps.append(File(adapters.WRAPPER, adapters.wrapper(command.argv), why, 0o755))
    spec.environment[ctx.profile.acp.adapter.variable] = adapters.WRAPPER
    return replace(command, argv=adapter.argv)


def limits_note(ctx: StartContext, spec: SandboxSpec, ws: Workspace | None = None) -> str:
    """What an agent is told of where it may write."""
    writable = [HOME, "/tmp"]
    read_only: list[str] = []
    if ws:
        (read_only if ctx.read_only else writable).insert(0, ws.target)
    binds = (step for step in spec.steps if isinstance(step, Bind))
    writable += (bind.target for bind in binds if bind.access is Access.WRITE)
    session = ctx.live.session.record.name if ctx.live else "SESSION"
    return instructions.limits_note(session, writable, read_only)


def _keeps_asking(ctx: StartContext) -> Fragment | None:
    if ctx.live and ctx.profile.acp and ctx.purpose is Purpose.RUN:
        return ctx.profile.acp.in_terminal if CONVERSATION.get(ctx.live.session.record) else None
    return None


def _mode(ctx: StartContext, opening: Opening) -> LaunchMode:
    profile, request = ctx.profile, ctx.request
    if opening.message is not None:
        assert profile.headless, "whoever sets a message has checked"
        return profile.headless
    if profile.command and request.argv and ctx.audience is not Audience.WRITER:
        raise Invalid(
            "no_arguments_for_readers",
            "an argument could be a message, which must have the read-only notice in front",
            "start it with no arguments, then use `agentctl send`",
        )
    if ctx.purpose is Purpose.CHAT:
        assert profile.acp, "whoever starts a conversation has checked"
        return profile.acp
    is_subcommand = ctx.purpose is Purpose.INTERNAL and request.argv
    return profile.terminal if request.terminal and not is_subcommand else LaunchMode()


def _render(
    ctx: StartContext,
    spec: SandboxSpec,
    setup: Setup,
    home: Path,
    cwd: str,
    opening: Opening,
    *fragments: Fragment | None,
) -> None:
    name, conversation = ctx.profile.name, opening.conversation or ""
    setup.values |= {"cwd": cwd, "hook": hooks.SCRIPT_PATH, "conversation": conversation}
    for fragment in filter(None, fragments):
        setup.add(fragment)
    if not ctx.namespaces:
        setup.move_files(_INSTEAD_OF_ETC)
    spec.environment |= setup.env
    for path, content in setup.files().items():
        mode = 0o755 if content.startswith(b"#!") else 0o644
        spec.steps.append(File(path, content, f"set-up for {name}", mode))
    if ctx.live and setup.seeds:
        with closing(os.open(home, FOLDER)) as folder:
            for path, defaults in setup.seeds.items():
                if fault := seed(folder, (ctx.person.uid, ctx.person.gid), path, defaults):
                    spec.notices.append(f"{name} may ask first-run questions: ~/{path}: {fault}")
