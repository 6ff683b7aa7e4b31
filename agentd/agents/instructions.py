"""What an agent is told, and whether AGENTS.md can be counted on to tell it."""

import stat
from collections.abc import Sequence
from dataclasses import dataclass

from agentd.agents.profile import Instructions
from agentd.agents.versions import at_least
from agentd.kernel.beneath import lstat

# Room for the block's markers.
MARGIN = 512


@dataclass(frozen=True)
class Prompt:
    """The project's prompt for one session."""

    text: str = ""
    in_file: bool = False
    """It is in the AGENTS.md of the working folder. Otherwise it has to be sent privately."""


def is_read_by(rules: Instructions, version: str | None) -> bool:
    """Whether this version is known to read an AGENTS.md that nothing hides."""
    if not rules.since_version:
        return rules.reads_agents_md
    return rules.reads_agents_md and version is not None and at_least(version, rules.since_version)


def why_unread(
    rules: Instructions, project: int, prompt: str, args: Sequence[str], version: str | None
) -> str | None:
    """Why the CLI might miss `prompt` in the project's AGENTS.md. Any doubt is a reason."""
    if not rules.reads_agents_md:
        return "this CLI does not read AGENTS.md"
    if rules.since_version and not version:
        return "this CLI's version is not known"
    if not is_read_by(rules, version):
        return f"this CLI reads AGENTS.md only from version {rules.since_version}"
    for argument in args:
        if argument.partition("=")[0] in rules.hidden_by_args:
            return f"{argument} turns AGENTS.md off"
    for name in rules.hidden_by:
        if _may_exist(project, name):
            return f"{name} takes the place of AGENTS.md"
    try:
        info = lstat(project, "AGENTS.md")
    except FileNotFoundError:
        size = 0
    else:
        if not stat.S_ISREG(info.st_mode):
            return "AGENTS.md is not a regular file"
        size = info.st_size
    if rules.max_bytes and size + len(prompt.encode()) + MARGIN > rules.max_bytes:
        return f"this CLI may read only the first {rules.max_bytes} bytes of AGENTS.md"
    return None


def _may_exist(project: int, path: str) -> bool:
    parts = path.split("/")
    for depth in range(1, len(parts) + 1):
        try:
            info = lstat(project, "/".join(parts[:depth]))
        except (FileNotFoundError, NotADirectoryError):
            return False
        if stat.S_ISLNK(info.st_mode):
            break  # the link resolves in the session's view, which we cannot see from here
    return True


def limits_note(session: str, writable: Sequence[str], read_only: Sequence[str]) -> str:
    """The note that tells an agent its limits, so that it need not find them by trial."""
    closed = f" Read-only: {', '.join(read_only)}." if read_only else ""
    return f"""# Limits of this session

You run confined by agentd, on a shared server.
- You may write only in: {", ".join(writable)}.{closed}
- The network is reached only through the proxy in HTTPS_PROXY, which refuses hosts that are not \
allowed.
- Do not work around a refusal. Ask the person to run `agentctl allow {session} HOST` for a host, \
or `agentctl grant {session} PATH` for a folder.
- There is no root or sudo. Install programs in your home, with `uv tool`, \
`npm install -g --prefix ~/.local`, `cargo install`, `go install`, or `micromamba` for a \
database server or a compiler.
- Only this session can reach your servers. For the person to open one, ask them to run \
`agentctl forward {session} PORT`.
- You may open a tunnel to show your work. Say once that its link is public.
- Do not start browser IDEs, SSH or remote-desktop servers, or VPNs. Bind servers to 127.0.0.1, \
never to all interfaces.
"""
