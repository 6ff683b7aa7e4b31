"""How a person's tmux server is set up: as a plain terminal with scrollback, and nothing more.

The server is unconfined, so no key may lead to its command prompt, a menu or another window.
"""

from agentd.settings import TerminalSettings
from agentd.terminal.relay import keys

TERM = "tmux-256color"
PANE_ENVIRONMENT = {"TERM": TERM, "COLORTERM": "truecolor"}
OLDEST_TMUX = "3.3"
"""Before it, a program can send a viewer's terminal anything through tmux's passthrough."""

_DETACH_QUIETLY = ("detach-client", "-E", "true")  # or it would print its own name for the session
_KEY_TABLES = ("root", "prefix", "copy-mode", "copy-mode-vi")
_FEATURES = "*:RGB:ccolour:clipboard:cstyle:extkeys:overline:strikethrough:title:usstyle"
_IN_SCROLLBACK = {
    "PPage": "send-keys -X page-up",
    "NPage": "send-keys -X page-down",
    "WheelUpPane": "send-keys -X -N 3 scroll-up",
    "WheelDownPane": "send-keys -X -N 3 scroll-down",
    "MouseDown1Pane": "send-keys -X clear-selection",
    "MouseDrag1Pane": "send-keys -X begin-selection",
    "MouseDragEnd1Pane": "send-keys -X copy-selection-and-cancel",
    "Any": "copy-mode -q ; send-keys",  # only a pane without a relay gets other keys
}
# Each goes to the program instead if the condition holds.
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
        "terminal-features[9]": _FEATURES,
        "user-keys[0]": keys.RESUME.decode(),
        "user-keys[1]": keys.DETACH.decode(),
        "set-titles": "on",
        "set-titles-string": "#{pane_title}",
        "allow-passthrough": "off",
        "extended-keys": "on",
        "focus-events": "on",
        "escape-time": "10",
        "assume-paste-time": "0",
        "automatic-rename": "off",
        "update-environment": "",
        # Only for selections. With "on", a program could read tmux's buffers.
        "set-clipboard": "external",
        "detach-on-destroy": "on",
        "window-size": "latest",
    }
    setup: list[tuple[str, ...]] = [("set-option", "-g", *option) for option in options.items()]
    # For `keys`. Older versions have no such option, and no other format.
    setup.append(("set-option", "-gq", "extended-keys-format", "csi-u"))
    for table in _KEY_TABLES:
        # An empty table does not exist, and clearing it again would be an error.
        setup += [("bind-key", "-T", table, "F12", "detach-client"), ("unbind-key", "-aT", table)]
    setup += [("bind-key", "-T", "copy-mode", *binding) for binding in _IN_SCROLLBACK.items()]
    setup += [
        ("bind-key", "-n", key, "if-shell", "-F", *choice) for key, *choice in _INTO_SCROLLBACK
    ]
    for table in ("root", "copy-mode"):
        setup.append(("bind-key", "-T", table, "User0", "copy-mode", "-q"))
        for key in ("User1", settings.detach_key):
            setup.append(("bind-key", "-T", table, key, *_DETACH_QUIETLY))
    return setup
