"""The default paths of a daemon's settings, state and sockets."""

import os
from typing import NamedTuple

CONTROL_SOCKET = "control.sock"
TOKEN_SOCKET = "tokens/api.sock"
"""The same API, for callers who are known by a token and never by their uid.

It has a folder to itself, which is all that Landlock lets the console reach.
"""


class Locations(NamedTuple):
    config: str
    state_dir: str
    runtime_dir: str
    service: str = "/etc/systemd/system/agentd.service"


SYSTEM = Locations("/etc/agentd/agentd.toml", "/var/lib/agentd", "/run/agentd")


def private() -> Locations:
    """The paths of a daemon that serves only the person who started it."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    # Beside the state rather than in XDG_RUNTIME_DIR, which cron lacks and logging out removes:
    # sessions keep running after a logout, and must be found again from any shell.
    return Locations(
        f"{config_home}/agentd/agentd.toml", f"{state_home}/agentd", f"{state_home}/agentd/run"
    )
