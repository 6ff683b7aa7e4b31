"""The table and the preview. Each draws only the lines that are in sight."""

import re
import time
from collections.abc import Mapping

from rich.cells import set_cell_size
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from agentd.ctl.top.board import COLUMNS, Row
from agentd.protocol.sessions import State
from agentd.protocol.text import printable

_FIXED = {"state": 8, "age": 4, "cpu": 5, "mem": 5, "tokens": 6}
_RIGHT_ALIGNED = ("age", "cpu", "mem", "tokens", "cost")
_MIN_WIDTH = 4
_MARK_WIDTH = 2
_STATES = {
    State.WAITING: Style(color="yellow", bold=True),
    State.WORKING: Style(color="green"),
    State.IDLE: Style(color="cyan"),
}
_COLOUR_CODE = re.compile(r"(\x1b\[[0-9;:]*m)")
_HYPERLINK = re.compile(r"\x1b\]8;[^\x1b\x07]*(?:\x1b\\|\x07)")
_MAX_LINES = 200


class SessionTable(Widget):
    """The selection is a session and not a place, so it stays put when the order changes."""

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[Row] = []
        self._widths: dict[str, int] = {}
        self._index = 0
        self._first = 0
        self._chosen = False
        """Until the person moves, the selection follows whatever is most urgent."""

    @property
    def selected(self) -> Row | None:
        return self._rows[self._index] if self._rows else None

    def show(self, rows: list[Row]) -> None:
        kept = self.selected.session.id if self._chosen and self.selected else None
        places = {row.session.id: index for index, row in enumerate(rows)}
        if len(rows) != len(self._rows):
            self.refresh(layout=True)
        self._rows = rows
        self._go_to(places.get(kept or "", self._index if self._chosen else 0))

    def move(self, by: int) -> None:
        self._chosen = True
        self._go_to(self._index + by)
        self.post_message(self.Moved())

    def _go_to(self, index: int) -> None:
        room = max(1, self.size.height - 1)
        self._index = max(0, min(index, len(self._rows) - 1))
        self._first = min(self._first, self._index, max(0, len(self._rows) - room))
        self._first = max(self._first, self._index - room + 1)
        self.refresh()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._rows) + 1

    def on_resize(self) -> None:
        self.show(self._rows)

    def on_click(self, event: events.Click) -> None:
        if event.y:
            self.move(self._first + event.y - 1 - self._index)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._widths = _widths(self._rows, self.size.width)
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        index = self._first + y - 1
        if y == 0:
            headings = {name: name.upper() for name in COLUMNS}
            return self._line(" ", headings, Style(bold=True), Style())
        if index >= len(self._rows):
            return Strip.blank(self.size.width, self.rich_style)
        row = self._rows[index]
        state = row.session.state
        mark = "*" if row.session.held else " "
        if row.refused and state is not State.EXITED:
            mark = "!"
        if index == self._index:
            return self._line(mark, row.cells(time.time()), Style(reverse=True), Style(bold=True))
        whole = Style(dim=state is State.EXITED)
        return self._line(mark, row.cells(time.time()), whole, _STATES.get(state, Style()))

    def _line(self, mark: str, cells: Mapping[str, str], whole: Style, state: Style) -> Strip:
        base = self.rich_style + whole
        segments = [Segment(mark, base + Style(bold=True, color=None if whole.reverse else "red"))]
        for name, width in self._widths.items():
            text = cells[name] if len(cells[name]) <= width else cells[name][: width - 1] + "…"
            text = text.rjust(width) if name in _RIGHT_ALIGNED else set_cell_size(text, width)
            segments.append(Segment(f" {text}", base + state if name == "state" else base))
        return Strip(segments).adjust_cell_length(self.size.width, base)


def _widths(rows: list[Row], room: int) -> dict[str, int]:
    """The names share what the numbers leave, and the longest give way first."""
    widths = {
        name: max([len(name), *(len(getattr(row.session, name)) for row in rows)])
        for name in ("name", "person", "project", "agent")
    }
    if branches := [row.branch or row.session.worktree for row in rows if row.session.worktree]:
        widths["branch"] = max(len(branch or "") for branch in ("branch", *branches))
    costs = [len(row.cost) for row in rows if row.cost]
    fixed = _FIXED | ({"cost": max(costs)} if costs else {})
    spare = room - _MARK_WIDTH - len(widths | fixed) - sum(fixed.values()) - sum(widths.values())
    while spare < 0 and widths[widest := max(widths, key=widths.__getitem__)] > _MIN_WIDTH:
        widths[widest] -= 1
        spare += 1
    padding = max(0, spare) // len(widths)
    widths = {name: width + padding for name, width in widths.items()} | fixed
    return {name: widths[name] for name in COLUMNS if name in widths}


class Preview(Widget):
    """The end of a session's screen, where a prompt or a dialog is."""

    def __init__(self) -> None:
        super().__init__()
        self._shown = ""
        self._lines: list[Text] = []

    def show(self, screen: str) -> None:
        if screen == self._shown:
            return
        self._shown = screen
        tail = "\n".join(screen.rsplit("\n", _MAX_LINES)[-_MAX_LINES:])
        self._lines = list(Text.from_ansi(_only_colours(tail)).split("\n", allow_blank=True))
        while self._lines and not self._lines[-1].plain.strip():
            self._lines.pop()
        self.refresh()

    def render_line(self, y: int) -> Strip:
        lines = self._lines[-self.size.height :]
        if y >= len(lines):
            return Strip.blank(self.size.width, self.rich_style)
        strip = Strip(lines[y].render(self.app.console)).apply_style(self.rich_style)
        return strip.adjust_cell_length(self.size.width, self.rich_style)


def _only_colours(screen: str) -> str:
    pieces = _COLOUR_CODE.split(_HYPERLINK.sub("", screen).expandtabs())
    return "".join(text if odd % 2 else printable(text) for odd, text in enumerate(pieces))
