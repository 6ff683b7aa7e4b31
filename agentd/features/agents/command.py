"""Turning a profile into an agent's argv, environment and files."""

import os
from dataclasses import replace

from agentd.agents import conversations, hooks, instructions
from agentd.agents.profile import Fragment, Mode
from agentd.agents.seeding import seed
from agentd.confine.plan import HOME, RUN, Access, Bind, File
from agentd.errors import Conflict, Invalid
from agentd.features.agents.binaries import AgentBinaries
from agentd.features.agents.state import AgentNotes
from agentd.kernel.beneath import FOLDER, closing
from agentd.projects.folders import within
from agentd.sessions import audience
from agentd.sessions.records import Purpose
from agentd.sessions.registry import Sessions
from agentd.sessions.start import Participant, Start

# With no mounts, what is beneath /agent is made in the session's own folder.
_INSTEAD_OF_ETC = "/agent/etc"


class AgentCommand(Participant):
    def __init__(self, programs: AgentBinaries, sessions: Sessions) -> None:
        self._programs = programs
        self._sessions = sessions

    async def prepare(self, start: Start) -> None:
        if start.profile.command:
            await self.launch(start, await self._programs.provide(start))
        else:
            _render(start, start.profile.launch)

    async def launch(self, start: Start, program: tuple[str, ...]) -> None:
        profile, setup = start.profile, start.setup
        mode = _mode(start)
        opening = self._claim_conversation(start, mode)
        told = await self._instructions(start)
        if profile.instructions.private:
            setup.values["instructions"] = told
        elif start.message:
            start.message = f"{told}\n{start.message}"
        setup.values["message"] = start.message or ""
        without_args = mode.model_copy(update={"args": ()})
        flat = None if start.namespaces else profile.without_mounts
        if profile.reports:
            setup.add(Fragment(files={hooks.SCRIPT_PATH: hooks.script(RUN)}))
        _render(start, profile.launch, profile.instructions.private, without_args, flat)
        # The mode's own arguments come last, since they may end in `-- MESSAGE`.
        last = setup.fill(mode.args)
        start.argv = [*program, *setup.fill(opening), *setup.args, *start.argv, *last]
        if profile.inner_sandbox:
            start.terms["inner sandbox"] = profile.inner_sandbox
        if not profile.verified:
            start.notices.append(f"the profile {profile.name} is not verified against the real CLI")

    def _claim_conversation(self, start: Start, mode: Mode) -> tuple[str, ...]:
        """Returns the arguments that begin a conversation, or go on with the start's."""
        name, wanted, home = start.profile.name, start.conversation, str(start.home)
        if wanted:
            if mode.resume is None:
                cause = f"the profile {name} has no way to resume a conversation"
                raise Invalid("cannot_resume", cause, "start anew with `agentctl run` or `ask`")
            for other in self._sessions.listed():
                notes = AgentNotes.of(other.record)
                if (notes.home, notes.conversation) == (home, wanted):
                    cause = f"that conversation is open in {other.record.name}"
                    raise Conflict("conversation_open", cause, "use that session, or stop it first")
        if start.session:
            record = start.session.record
            replace(AgentNotes.of(record), home=home, conversation=wanted).keep_in(record)
        return mode.resume if wanted and mode.resume is not None else mode.start

    async def _instructions(self, start: Start) -> str:
        """What goes the private way: the limits, and the prompt unless it is sure to be read."""
        name, limits = start.profile.name, _limits(start)
        reason = await self._why_unread(start) if start.prompt else None
        if not (start.profile.instructions.private or start.message):
            if reason:
                cause = f"{name} has no private way to get the project's prompt, and {reason}"
                remedy = "use `agentctl project set --instructions block`, or another agent"
                raise Conflict("prompt_cannot_arrive", cause, remedy)
            start.notices.append(f"{name} has no way to be told this session's limits")
        if reason:
            start.terms["private prompt"] = f"sent, because {reason}"
        return f"{start.prompt.rstrip()}\n\n{limits}" if reason else limits

    async def _why_unread(self, start: Start) -> str | None:
        rules, workplace = start.profile.instructions, start.workplace
        # A dry start takes no lease, so it cannot say whether the prompt would be in the file.
        if not (workplace and (start.prompt_in_file or start.dry)):
            return "it is not in AGENTS.md"
        if rules.private and start.cwd != workplace.target:
            return "the session does not start in the project's top folder"
        for step in start.steps:
            above = within(workplace.target, os.path.dirname(step.target))
            hides = os.path.basename(step.target) in {
                path.split("/")[0] for path in rules.hidden_by
            }
            if rules.hidden_by and (within(workplace.target, step.target) or (above and hides)):
                return f"{step.target} is in view, and may hold other instructions"
        version = await self._programs.version(start) if rules.since_version else None
        folder = workplace.folder.descriptor
        return instructions.why_unread(rules, folder, start.prompt, start.request.argv, version)


def require_conversation(start: Start) -> None:
    """For an `after`, when the home is settled: a conversation of another home is not found."""
    if start.conversation:
        with closing(os.open(start.home, FOLDER)) as home:
            conversations.require(start.profile, home, start.conversation)


def _mode(start: Start) -> Mode:
    profile = start.profile
    if start.message is None:
        if start.request.argv and audience.of_start(start) is not audience.Turn.WRITER:
            raise Invalid(
                "no_arguments_for_readers",
                "an argument could be a message, which must have the read-only notice in front",
                "start it with no arguments, then use `agentctl send`",
            )
        is_subcommand = start.purpose is Purpose.INTERNAL and start.request.argv
        return profile.terminal if start.request.terminal and not is_subcommand else Mode()
    assert profile.headless, "Asking has checked"
    return profile.headless


def _render(start: Start, *fragments: Fragment | None) -> None:
    setup, name = start.setup, start.profile.name
    conversation = start.conversation or ""
    setup.values |= {"cwd": start.cwd, "hook": hooks.SCRIPT_PATH, "conversation": conversation}
    for fragment in filter(None, fragments):
        setup.add(fragment)
    if not start.namespaces:
        setup.move_files(_INSTEAD_OF_ETC)
    start.environment |= setup.env
    start.project_files |= setup.project_files
    for path, content in setup.files().items():
        mode = 0o755 if content.startswith(b"#!") else 0o644
        start.steps.append(File(path, content, f"set-up for {name}", mode))
    if start.dry or not setup.seeds:
        return
    with closing(os.open(start.home, FOLDER)) as home:
        for path, defaults in setup.seeds.items():
            if fault := seed(home, (start.person.uid, start.person.gid), path, defaults):
                start.notices.append(f"{name} may ask first-run questions: ~/{path}: {fault}")


def _limits(start: Start) -> str:
    writable = [HOME, "/tmp"]
    read_only: list[str] = []
    if workplace := start.workplace:
        (read_only if start.read_only else writable).insert(0, workplace.target)
    for step in start.steps:
        if isinstance(step, Bind) and step.access is Access.WRITE:
            writable.append(step.target)
    session = start.session.record.name if start.session else "SESSION"
    return instructions.limits_note(session, writable, read_only)
