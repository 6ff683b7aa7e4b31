"""Code hosts' tokens: which of them a session's git may use, and what sends it to the gateway."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentd.gateway import proxy_env
from agentd.gateway.messages import GitToken
from agentd.gateway.vault import Holder, Vault
from agentd.projects.git.settings import Setting
from agentd.sessions.records import Note


@dataclass(frozen=True)
class GitBrokering:
    """Kept in the session's record."""

    holders: list[Holder]
    hosts: list[str]
    """Where its git uses http://. That lasts as long as the session, even if a token does not."""


NOTE = Note("git_tokens", GitBrokering)


def held_by(vault: Vault, holders: Sequence[Holder]) -> tuple[GitToken, ...]:
    return tuple(
        GitToken(name=name, scope=secret.git, secret=secret.value)
        for holder in holders
        for name, secret in sorted(vault.of(holder).items())
        if secret.git
    )


def hosts_of(tokens: Sequence[GitToken]) -> list[str]:
    return sorted({url.split("/")[2] for token in tokens for url in token.scope.repositories})


def git_settings(tokens: Sequence[GitToken]) -> Iterator[Setting]:
    """The URL keeps its host and path, since git shows it, and writes it into merge commits."""
    for token in tokens:
        for url in token.scope.repositories:
            place = url.removeprefix("https://").removesuffix("*")
            for user in ("", f"{token.scope.username}@"):
                yield Setting("url", f"http://{place}", "insteadOf", f"https://{user}{place}")
    for host in hosts_of(tokens):
        yield Setting("http", f"http://{host}", "proxy", proxy_env.URL)


def describe(tokens: Sequence[GitToken], *, read_only: bool) -> str:
    names = ", ".join(f"{token.name} ({' '.join(token.scope.repositories)})" for token in tokens)
    return f"{names}: kept by the gateway, for git to fetch{'' if read_only else ' and push'}"
