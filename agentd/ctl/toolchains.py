"""Finding the caller's toolchains, and offering them at their first `run`."""

import os

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.protocol.people import ChangePerson

# Only the parts that hold programs: ~/.cargo itself, for one, has credentials in it.
_USUAL = (
    *(".nvm", ".pyenv", ".cargo/bin", ".rustup"),
    *(".local/share/uv/python", ".local/bin/uv", ".local/bin/uvx"),
    *(".local/share/uv/tools", ".local/share/pipx/venvs", ".local/pipx/venvs"),
    *(".local/share/mise", ".local/bin/mise", ".asdf", ".local/bin/asdf", ".volta"),
)


def find(home: str = "~") -> tuple[str, ...]:
    paths = (os.path.expanduser(f"{home}/{name}") for name in _USUAL)
    return tuple(path for path in paths if os.path.exists(path))


def propose(client: Client, person: str | None) -> None:
    """Ask once, and save the answer. Without a terminal, print the command to use."""
    if person is None or not client.connection.is_own_account or not (found := find()):
        return
    if client.people.get(person).toolchains is not None:
        return
    if not (os.isatty(0) and os.isatty(2)):
        command = f"agentctl person set {person} --find-toolchains"
        output.tell(f"found {', '.join(found)}; `{command}` shows them in sessions")
        return
    output.tell("these toolchains can be shown in your sessions, read-only and on PATH:", *found)
    chosen = found if click.confirm("Show them?", default=True, err=True) else ()
    client.people.change(person, ChangePerson(toolchains=chosen))
