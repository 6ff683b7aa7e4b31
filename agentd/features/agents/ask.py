"""One headless turn of an agent."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from agentd.agents import escape
from agentd.agents.catalog import Catalog
from agentd.agents.profile import Headless
from agentd.errors import Conflict, Invalid, NotFound, TimedOut, TooLarge
from agentd.features.agents.command import require_conversation
from agentd.features.agents.state import AgentNotes
from agentd.people.callers import Caller
from agentd.protocol.messages import Answer, Ask
from agentd.protocol.sessions import StartSession
from agentd.sessions import audience
from agentd.sessions.capture import Captured, capture
from agentd.sessions.records import Purpose, Records
from agentd.sessions.registry import MAX_ENDED_LISTED
from agentd.sessions.start import Start
from agentd.sessions.starter import Adjust, Starter
from agentd.sessions.terminals import Terminals

_MAX_ARGUMENT = 100_000


class AskService:
    def __init__(
        self, catalog: Catalog, starter: Starter, records: Records, terminals: Terminals
    ) -> None:
        self._terminals = terminals
        self._catalog = catalog
        self._starter = starter
        self._records = records

    async def ask(self, caller: Caller, request: Ask, *, before: Adjust | None = None) -> Answer:
        """Cancelling this ends the turn."""
        mode = self._headless(request.session.agent)
        text = escape.cleaned(request.text)

        async def adjust(start: Start) -> None:
            if request.channel:
                audience.lower(start, audience.Turn.CHANNEL)
            if before:
                await before(start)
            noticed = audience.with_notice(audience.of_start(start), text)
            start.message = escape.as_plain_text(start.profile.typing, noticed)
            start.conversation = (
                self._last(start) if request.continue_last else request.conversation
            )

        session = replace(request.session, terminal=False)
        result = await take_turn(self._starter, caller, session, Purpose.ASK, before=adjust)
        conversation = AgentNotes.of(result.session.record).conversation
        reply = reply_of(mode, result, partial(self._terminals.masked, result.session))
        return Answer(reply, conversation, result.session.info())

    def _headless(self, agent: str) -> Headless:
        if mode := self._catalog.get(agent).headless:
            return mode
        able = ", ".join(profile.name for profile in self._catalog.all() if profile.headless)
        cause = f"the profile {agent} cannot answer a question"
        raise Invalid("not_an_agent", cause, f"choose one with -a: {able}")

    def _last(self, start: Start) -> str:
        assert start.workplace
        wanted = Purpose.ASK, start.workplace.project.id, start.profile.name, start.read_only
        for record in self._records.ended(start.person.uid, MAX_ENDED_LISTED):
            found = record.purpose, record.project_id, record.request.agent, record.read_only
            same_turn = record.notes.get("turn") == audience.of_start(start)
            if found == wanted and same_turn and (last := AgentNotes.of(record).conversation):
                return last
        cause = f"you have no earlier conversation with {start.profile.name} here, in this mode"
        raise NotFound("no_conversation", cause, "leave out --continue to begin one")


async def take_turn(
    starter: Starter, caller: Caller, request: StartSession, purpose: Purpose, *, before: Adjust
) -> Captured:
    """Run an agent on the message that `before` sets, however its profile wants that given."""
    stdin = bytearray()

    async def choose_route(start: Start) -> None:
        assert start.profile.headless and start.message
        require_conversation(start)
        message = start.message.encode()
        if not any("{{message}}" in argument for argument in start.profile.headless.args):
            stdin.extend(message)
        elif len(message) > _MAX_ARGUMENT:
            cause = f"{request.agent} takes its message as an argument, and this one is too long"
            raise TooLarge("argument_too_long", cause, "put the text in a file, and name that")

    started = await starter.start(caller, request, purpose, before=before, after=choose_route)
    return await capture(started, bytes(stdin))


def reply_of(mode: Headless, result: Captured, mask: Callable[[str], str] = str) -> str:
    """The answer of a turn that succeeded. Any other is an error, with the agent's last words."""
    record = result.session.record
    reply = mask(audience.without_notice(result.stdout.decode(errors="replace")))
    reply = (mode.preamble.sub("", reply, count=1) if mode.preamble else reply).strip("\n")
    if record.ended_by:
        kind = TimedOut if record.ended_by == "timeout" else Conflict
        cause = f"the turn was ended by: {record.ended_by}"
        raise kind("turn_ended", cause, "raise that limit, or ask for less")
    if result.exit_code:
        errors = mask(audience.without_notice(result.stderr.decode(errors="replace")))
        words = " ".join(f"{errors[-400:]} {reply[-400:]}".split())
        cause = f"{record.request.agent} failed with status {result.exit_code}: {words}"
        remedy = f"check its login or key, and `agentctl denials {record.id}` for refused hosts"
        raise Conflict("turn_failed", cause, remedy)
    return reply
