"""Asking before `top` acts. Whatever a session wrote is shown as text, never as markup."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, OptionList, Static

from agentd.protocol.text import one_line, printable


class Dialog(ModalScreen[str | None]):
    """Answers None if it is cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)", show=False)]
    DEFAULT_CSS = """
    Dialog { align: center middle; background: transparent; }
    Dialog > Vertical {
        width: 100; max-width: 96%; height: auto; padding: 0 1;
        border: round ansi_yellow; background: $background;
    }
    Dialog VerticalScroll, Dialog OptionList { height: auto; max-height: 75vh; }
    """

    def __init__(self, question: str, hint: str, body: Widget) -> None:
        super().__init__()
        self._frame = Vertical(body)
        self._frame.border_title = Text(one_line(question))
        self._frame.border_subtitle = Text(f"{hint}  esc cancel")

    def compose(self) -> ComposeResult:
        yield self._frame


class Choose(Dialog):
    """Answers with one of the keys."""

    def __init__(self, question: str, detail: str, keys: Mapping[str, str]) -> None:
        hint = "  ".join(f"{key} {meaning}" for key, meaning in keys.items())
        super().__init__(question, hint, VerticalScroll(Static(Text(printable(detail)))))
        self._keys = keys

    def on_key(self, event: events.Key) -> None:
        if event.key in self._keys:
            event.stop()
            self.dismiss(event.key)


class Write(Dialog):
    def __init__(self, question: str, text: str = "") -> None:
        super().__init__(question, "enter done", Input(text, compact=True))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class Pick(Dialog):
    def __init__(self, question: str, choices: Sequence[str]) -> None:
        options = OptionList(*(Text(one_line(choice)) for choice in choices), compact=True)
        super().__init__(question, "enter choose", options)
        self._choices = choices

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._choices[event.option_index])
