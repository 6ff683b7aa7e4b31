"""Adapters: programs that speak the Agent Client Protocol for a CLI that does not."""

from collections.abc import Iterable

from agentd.agents.profile import Profile

WRAPPER = "/agent/cli"
"""The script that an adapter runs as its CLI."""

_SUFFIX = "+adapter"  # which no profile's name can have


def of(profile: Profile) -> Profile | None:
    """Its adapter as a profile, so that it is found, fetched and mounted as any CLI is."""
    if not (adapter := profile.acp and profile.acp.adapter):
        return None
    return Profile(name=f"{profile.name}{_SUFFIX}", command=adapter.command, install=adapter)


def is_adapter(name: str) -> bool:
    return name.endswith(_SUFFIX)


def agent_of(name: str) -> str:
    return name.removesuffix(_SUFFIX)


def label(profile: Profile) -> str:
    """What a person is told that it is."""
    return str(profile.command) if is_adapter(profile.name) else profile.name


def install_command(name: str) -> str:
    return f"agentctl agent install {agent_of(name)}{' --adapter' if is_adapter(name) else ''}"


def wrapper(argv: Iterable[str]) -> bytes:
    # Every word is quoted, since Landlock-only mode later rewrites the paths in them.
    words = " ".join("'" + word.replace("'", "'\\''") + "'" for word in argv)
    return f'#!/bin/sh\nexec {words} "$@"\n'.encode(errors="surrogateescape")
