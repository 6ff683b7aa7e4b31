"""The screen of `top`, and what its keys do."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import ClassVar, TypeVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.widgets import Footer, Static

from agentd.client import Client
from agentd.ctl import relay
from agentd.ctl.top import feed
from agentd.ctl.top.board import Board, Row
from agentd.ctl.top.dialogs import Choose, Dialog, Pick, Write
from agentd.ctl.top.views import Preview, SessionTable
from agentd.errors import AgentdError
from agentd.protocol.messages import Approval, Send, Sent
from agentd.protocol.sessions import SessionInfo, State
from agentd.protocol.terminal import Attach
from agentd.protocol.text import one_line, printable

T = TypeVar("T")

_FRAME = 0.05
_COUNTED = (State.WAITING, State.WORKING, State.IDLE)
_FAR = 10**6


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (160, "-wide")]  # noqa: RUF012 - Textual's own
    CSS = """
    #summary, #jobs { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    SessionTable { height: auto; max-height: 50%; }
    Preview { height: 1fr; border: round ansi_bright_black; border-title-color: ansi_default; }
    .-wide #panes { layout: horizontal; }
    .-wide SessionTable { width: 45%; min-width: 80; height: 100%; max-height: 100%; }
    .-wide Preview { width: 1fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "attach", "attach", key_display="enter"),
        Binding("s", "send", "send"),
        Binding("a", "approve", "approve"),
        Binding("h", "allow", "allow host"),
        Binding("x", "stop", "stop"),
        Binding("slash", "filter", "filter"),
        Binding("q,ctrl+c", "quit", "quit"),
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "move(-10)", show=False),
        Binding("pagedown", "move(10)", show=False),
        Binding("home", f"move(-{_FAR})", show=False),
        Binding("end", f"move({_FAR})", show=False),
    ]

    def __init__(self, client: Client, board: Board, project: str | None = None) -> None:
        super().__init__()
        self._client = client
        self._board = board
        self._feed = feed.Feed(client, project, self.post_message)
        self._summary, self._table, self._preview = Static(id="summary"), SessionTable(), Preview()
        self._jobs = Static(id="jobs")
        self._filter = ""
        self._trouble = ""
        self._previewed: str | None = None
        self._redraw_due = False

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._jobs
        yield Container(self._table, self._preview, id="panes")
        yield Footer()

    def on_mount(self) -> None:
        self.theme = "ansi-dark"  # the terminal's own colours, as the sessions' screens use them
        self._feed.start()
        self.set_interval(1, self._changed)
        self._redraw()

    def on_connected(self, message: feed.Connected) -> None:
        self._trouble = ""
        self._board.reset(message.sessions, message.denials)
        self._changed()

    def on_disconnected(self, message: feed.Disconnected) -> None:
        self._trouble = message.cause
        self._changed()

    def on_session_started(self, message: feed.SessionStarted) -> None:
        self._board.add(message.session)
        self._changed()

    def on_happened(self, message: feed.Happened) -> None:
        self._board.apply(message.event)
        self._changed()

    def on_measured(self, message: feed.Measured) -> None:
        self._board.measure(message.loads, message.at)
        self._changed()

    def on_counted(self, message: feed.Counted) -> None:
        self._board.jobs = message.jobs
        self._changed()

    def on_scheduled(self, message: feed.Scheduled) -> None:
        self._board.schedules = message.schedules
        self._changed()

    def on_inspected(self, message: feed.Inspected) -> None:
        self._board.inspect(message.worktrees)
        self._changed()

    def on_seen(self, message: feed.Seen) -> None:
        if message.session == self._previewed:
            self._preview.show(message.screen)

    def on_session_table_moved(self) -> None:
        self._follow_selection()

    def _changed(self) -> None:
        """A burst of events costs one frame."""
        if not self._redraw_due:
            self._redraw_due = True
            self.set_timer(_FRAME, self._redraw)

    def _redraw(self) -> None:
        self._redraw_due = False
        self._board.forget_ended(time.time())
        self._table.show(self._board.rows(self._filter))
        self._summary.update(
            _summary(self._board.rows(), self._filter, self._trouble), layout=False
        )
        jobs = self._board.about_jobs(time.time())
        self._jobs.display = bool(jobs)
        self._jobs.update(Text.assemble((" jobs", "bold"), f"    {jobs}"), layout=False)
        self._follow_selection()

    def _follow_selection(self) -> None:
        row = self._table.selected
        session = row.session if row else None
        if (session.id if session else None) != self._previewed:
            self._previewed = session.id if session else None
            self._preview.show("")
        if session is None:
            self._preview.show("No session is here. `agentctl run` starts one.")
        self._feed.preview(session)
        self._preview.border_title = Text(_called(session) if session else "")
        self._preview.border_subtitle = _remarks(row) if row else Text()

    def action_move(self, by: int) -> None:
        self._table.move(by)

    def action_filter(self) -> None:
        def apply(words: str | None) -> None:
            self._filter = (words or "").strip()
            self._redraw()

        self.push_screen(Write("Show only sessions that match", self._filter), apply)

    def action_attach(self) -> None:
        if not (row := self._table.selected):
            return
        columns, rows = os.get_terminal_size(0)
        request = Attach(os.environ.get("TERM") or "xterm", columns, rows)
        try:
            _, master = self._client.terminal.attach(row.session.id, request)
        except AgentdError as error:
            self._complain(error)
        else:
            with self.suspend():
                relay.show_terminal(master)

    def action_send(self) -> None:
        if not (row := self._table.selected):
            return
        session = row.session

        def told(sent: Sent) -> None:
            self._tell(f"sent to {session.name}" + ("" if sent.confirmed else ", unconfirmed"))

        def send(text: str) -> None:
            self._call(lambda: self._client.messages.send(session.id, Send(text)), told)

        self._ask(Write(f"Send to {_called(session)}"), send)

    def action_approve(self) -> None:
        if not (row := self._table.selected):
            return
        session, messages = row.session, self._client.messages

        def show(approval: Approval) -> None:
            def decide(key: str) -> None:
                answer, word = (
                    (messages.approve, "approved") if key == "y" else (messages.deny, "denied")
                )
                # By the request's id: if another dialog has opened meanwhile, nothing is answered.
                self._call(lambda: answer(session.id, approval.id), lambda _: self._tell(word))

            detail = "\n\n".join(filter(None, (approval.request, approval.screen)))
            self._ask(
                Choose(f"{_called(session)} asks", detail, {"y": "approve", "n": "deny"}), decide
            )

        self._call(lambda: messages.approval(session.id), show)

    def action_allow(self) -> None:
        if not (row := self._table.selected):
            return
        session = row.session

        def allow(rule: str) -> None:
            def allowed(_: object) -> None:
                self._board.allowed(session.id, rule)
                self._tell(f"{session.name} may now reach {rule}")

            self._call(lambda: self._client.network.allow(session.id, [rule]), allowed)

        if row.refused:
            self._ask(Pick(f"Let {_called(session)} reach", row.refused), allow)
        else:
            self._tell(f"{session.name} has been refused no host")

    def action_stop(self) -> None:
        if not (row := self._table.selected):
            return
        session = row.session

        def stopped(ended: SessionInfo) -> None:
            self._tell(
                "\n".join((f"{ended.name} is stopped", *ended.notices[len(session.notices) :]))
            )

        def stop(key: str) -> None:
            if key == "y":
                self._call(lambda: self._client.sessions.stop(session.id), stopped)

        detail = "Every process of the session will be ended."
        self._ask(Choose(f"Stop {_called(session)}?", detail, {"y": "stop", "n": "keep"}), stop)

    def _ask(self, dialog: Dialog, then: Callable[[str], None]) -> None:
        self.push_screen(dialog, lambda answer: then(answer) if answer else None)

    def _call(self, call: Callable[[], T], then: Callable[[T], None]) -> None:
        """In a thread that quitting does not wait for, as a message may be queued for minutes."""

        def run() -> None:
            try:
                self.call_later(then, call())
            except AgentdError as error:
                self.call_later(self._complain, error)

        threading.Thread(target=run, daemon=True).start()

    def _tell(self, text: str) -> None:
        self.notify(printable(text), markup=False)

    def _complain(self, error: AgentdError) -> None:
        text = f"{one_line(error.cause)}\n{one_line(error.remedy)}"
        self.notify(text, severity="error", timeout=8, markup=False)


def _called(session: SessionInfo) -> str:
    return f"{session.name} ({session.person}, {session.project})"


def _remarks(row: Row) -> Text:
    remarks = (("refused", row.refused, "red"), ("held", row.session.held, "yellow"))
    return Text("  ").join(
        Text(one_line(f"{word}: {', '.join(names)}"), colour)
        for word, names, colour in remarks
        if names
    )


def _summary(rows: list[Row], matching: str, trouble: str) -> Text:
    if trouble:
        return Text(f" reconnecting: {one_line(trouble)}", "bold red")
    states = Counter(row.session.state for row in rows)
    live = len(rows) - states[State.EXITED]
    line = Text.assemble((" agentd", "bold"), f"  {live} session{'' if live == 1 else 's'}")
    for state in _COUNTED:
        if states[state]:
            line.append(
                f"  {states[state]} {state}", "bold yellow" if state is State.WAITING else ""
            )
    if matching:
        line.append(f"  showing: {one_line(matching)}", "italic")
    return line
