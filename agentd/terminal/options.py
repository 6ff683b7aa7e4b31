"""How a person's tmux server is set up: as a plain terminal with scrollback, and nothing more.

The server is unconfined, so no key may lead to its command prompt, a menu or another window.
"""

from agentd.settings import TerminalSettings

TERM = "tmux-256color"

_DETACH_QUIETLY = ("detach-client", "-E", "true")  # or it would print its own name for the session
_KEY_TABLES = ("root", "prefix", "copy-mode", "copy-mode-vi")
_IN_SCROLLBACK = {
    "Up": "scroll-up",
    "Down": "scroll-down",
    "PPage": "page-up",
    "NPage": "page-down",
    "Home": "history-top",
    "WheelUpPane": "scroll-up",
    "WheelDownPane": "scroll-down",
    "MouseDrag1Pane": "begin-selection",
    "MouseDragEnd1Pane": "copy-selection-and-cancel",
    "Any": "cancel",
}
# Each goes to the program if it has asked for the mouse, or has the whole screen to itself.
_INTO_SCROLLBACK = (
    ("WheelUpPane", "#{mouse_any_flag}", "send-keys -M", "copy-mode -e"),
    ("MouseDrag1Pane", "#{mouse_any_flag}", "send-keys -M", "copy-mode -M"),
    ("PPage", "#{alternate_on}", "send-keys PPage", "copy-mode -eu"),
)


def commands(settings: TerminalSettings) -> list[tuple[str, ...]]:
    options = {
        "prefix": "None",
        "prefix2": "None",
        "status": "off",
        "mouse": "on",
        "mode-keys": "emacs",
        "history-limit": str(settings.scrollback),
        "default-terminal": TERM,
        "terminal-features[9]": "*:RGB:extkeys",
        "extended-keys": "on",
        "focus-events": "on",
        "escape-time": "10",
        "assume-paste-time": "0",
        "automatic-rename": "off",
        "update-environment": "",
        "set-clipboard": "external",  # a selection reaches the viewer's clipboard; a program's not
        "detach-on-destroy": "on",
        "window-size": "latest",
    }
    setup: list[tuple[str, ...]] = [("set-option", "-g", *option) for option in options.items()]
    for table in _KEY_TABLES:
        # An empty table does not exist, and clearing it again would be an error.
        setup += [("bind-key", "-T", table, "F12", "detach-client"), ("unbind-key", "-aT", table)]
    for key, action in _IN_SCROLLBACK.items():
        repeat = "3" if key.startswith("Wheel") else "1"
        setup.append(("bind-key", "-T", "copy-mode", key, "send-keys", "-X", "-N", repeat, action))
    setup += [
        ("bind-key", "-n", key, "if-shell", "-F", *choice) for key, *choice in _INTO_SCROLLBACK
    ]
    for table in ("root", "copy-mode"):
        setup.append(("bind-key", "-T", table, settings.detach_key, *_DETACH_QUIETLY))
    return setup
