"""`agentctl chat` on a terminal."""

import os
import shlex
import sys
from contextlib import nullcontext, suppress
from functools import partial

import click

from agentd.client import Client, composing
from agentd.ctl import history, output, run
from agentd.ctl.chat import answers
from agentd.ctl.chat.feed import Feed
from agentd.ctl.chat.keyboard import Keyboard, Overtaken
from agentd.ctl.chat.view import View
from agentd.ctl.options import search_path, todays_ssh_agent
from agentd.errors import AgentdError, Conflict, Invalid
from agentd.protocol import transcript as events
from agentd.protocol.conversations import Attachment, ConversationInfo, SendMessage
from agentd.protocol.messages import Resume
from agentd.protocol.sessions import StartSession

_REPLAYED_TURNS = 3
_POLL_INTERVAL = 0.1
_HELP = """\
/attach FILE   send an image or a text file with the next message
/diff [TURN]   show what a turn changed; by default, the last
/undo [TURN]   take that back; a path may follow the number
/terminal      go on in the CLI's own terminal; quit it to come back
/quit          leave, as Ctrl-D does; the conversation stays
Any other /command goes to the agent. Ctrl-C cancels the turn.
A line that ends in \\ goes on in the next."""


class Chat:
    def __init__(
        self, client: Client, conversation: ConversationInfo, view: View, attached: list[Attachment]
    ) -> None:
        self._client = client
        self._conversation = conversation
        self._view = view
        self._attached = attached
        self._keyboard = Keyboard()
        self._open_turns: set[int] = set()
        self._typed: set[int | str] = set()
        """The turns and requests whose message or answer is already on the screen."""
        self._request: events.OpenRequest | None = None
        """The one that was shown last, while it is to be answered."""
        self._first_turn, after = self._replay_from()
        self._feed = Feed(client, conversation, after)

    def _replay_from(self) -> tuple[int, int]:
        """The first turn to show, and the number of the event before it."""
        name = self._conversation.name
        if self._conversation.turns <= _REPLAYED_TURNS:
            return 0, 0
        turns = self._client.conversations.turns(self._conversation.id)
        unfinished = (turn for turn in turns if turn.state in ("queued", "running"))
        shown = [*unfinished, *turns[-_REPLAYED_TURNS:]]
        if not (first := min(shown, key=lambda turn: turn.number, default=None)):
            return 0, self._conversation.last_event
        output.tell(f"`agentctl transcript {name}` has the turns before {first.number}")
        return first.number, first.first_event - 1

    def run(self, *, terminal: bool) -> None:
        step = self._terminal if terminal else self._step
        while True:
            this, step = step, self._step
            try:
                this()
            except Overtaken:
                self._request = None
            except KeyboardInterrupt:
                self._view.end_line()
                print(file=sys.stderr)
                step = self._cancel if this != self._cancel else step
            except EOFError:
                return self._leave()
            except AgentdError as error:
                if error is self._feed.error:
                    raise
                self._view.end_line()
                output.complain(error)

    def _step(self) -> None:
        if self._request:
            self._answer(self._request)
        elif self._feed.has_news():
            self._show(self._feed.take())
        elif self._open_turns:
            self._wait()
        else:
            self._view.end_line()
            self._obey(self._keyboard.message(self._feed.has_news))

    def _wait(self) -> None:
        with nullcontext() if self._view.is_mid_line else output.progress("working"):
            while not self._feed.wait(_POLL_INTERVAL):
                if self._keyboard.has_ended():
                    raise EOFError

    def _show(self, event: events.AnyEvent) -> None:
        if 0 < event.turn < self._first_turn:
            return
        echo = True
        match event:
            case events.UserMessage():
                self._open_turns.add(event.turn)
                echo = event.turn not in self._typed
            case events.TurnEnded():
                self._open_turns.discard(event.turn)
            case events.PermissionAnswer() | events.QuestionAnswer():
                echo = event.id not in self._typed
            case events.PermissionRequest(automatic=False) | events.AgentQuestion():
                self._request = event
        self._view.show(event, echo=echo)

    def _answer(self, request: events.OpenRequest) -> None:
        is_closed = partial(self._feed.has_closed, request)
        if not (is_closed() or self._feed.error):
            self._keyboard.discard(is_closed)
            answer = answers.asked_for(request, partial(self._keyboard.answer, is_closed=is_closed))
            if answers.give(self._client, self._conversation.id, answer):
                self._typed.add(request.id)
        self._request = None

    def _cancel(self) -> None:
        self._request = None
        if turn := min(self._open_turns, default=None):
            self._open_turns.discard(turn)  # so that even a refusal leads back to the prompt
            with output.progress("cancelling"):
                answers.cancel(self._client, self._conversation.id, turn)
        else:
            output.tell("Ctrl-D leaves")

    def _leave(self) -> None:
        self._view.end_line()
        name = self._conversation.name
        stays = "goes on with its turn" if self._open_turns else "stays"
        print(file=sys.stderr)
        output.tell(f"{name} {stays}; `agentctl chat -n {name}` returns to it")

    def _obey(self, line: str) -> None:
        command = composing.COMMAND.fullmatch(line.strip())
        match command.groups("") if command else None:
            case ("help", _):
                print(_HELP, file=sys.stderr)
            case ("quit" | "exit", _):
                raise EOFError
            case ("attach", path):
                self._attach(path)
            case ("diff", turn):
                self._invoke(history.diff, turn)
            case ("undo", turn):
                self._invoke(history.undo, turn)
            case ("terminal", _):
                self._terminal()
            case _ if line.strip():
                self._send(line.strip() if command else line, command=bool(command))

    def _send(self, text: str, *, command: bool) -> None:
        message = SendMessage(text, attachments=tuple(self._attached), command=command)
        try:
            with output.progress("sending"):
                turn = self._client.conversations.send(self._conversation.id, message)
        except AgentdError as error:
            if self._attached and (error.code == "bad_attachment" or error.status == 413):
                self._attached = []
                output.tell("the attachments are dropped")
            raise
        self._attached = []
        self._typed.add(turn.number)
        self._open_turns.add(turn.number)

    def _attach(self, path: str) -> None:
        if not path:
            raise Invalid("bad_attachment", "no file was named", "write /attach FILE")
        if not os.path.exists(path):  # a terminal quotes the name of a file that is dropped on it
            with suppress(ValueError):
                (path,) = shlex.split(path)
        self._attached.append(composing.of_file(os.path.expanduser(path)))
        output.tell(f"{self._attached[-1].name} goes with the next message")

    def _invoke(self, command: click.Command, words: str) -> None:
        """Run `diff` or `undo` for a turn, and perhaps only one path."""
        turn, _, path = words.partition(" ")
        if turn and not (turn.isascii() and turn.isdigit()):
            cause = f"{turn!r} is not the number of a turn"
            raise Invalid("bad_turn", cause, f"write /{command.name}, or /{command.name} 2 [PATH]")
        if not (number := int(turn or self._client.conversations.get(self._conversation.id).turns)):
            raise Conflict("no_such_turn", "there is no such turn", "send a message first")
        paths = (path.strip(),) if path.strip() else ()
        context = click.get_current_context()
        context.invoke(command, session=self._conversation.id, turn=number, paths=paths)

    def _terminal(self) -> None:
        run.require_terminal("run `agentctl chat` with its output on the terminal")
        client, its_id = self._client, self._conversation.id
        size = run.with_terminal_size(StartSession(), attaches=True)
        latest = client.conversations.get(its_id).session
        ssh_agent = todays_ssh_agent(client, client.sessions.get(latest)) if latest else None
        request = Resume(
            (), size.columns, size.rows, search_path(client), True, ssh_agent=ssh_agent
        )
        with output.progress("opening its terminal"):
            session = client.conversations.open_terminal(its_id, request)
        run.follow(client, session, detach=False)
