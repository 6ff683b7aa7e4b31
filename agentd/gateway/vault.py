"""Where secrets are kept: a file each, which only the daemon can read.

Not in the database, where a value would linger in free pages after its removal, and where
removing one would need room on the disk.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path

from agentd.errors import Invalid, NotFound, TooLarge, TooMany
from agentd.gateway import git_scope
from agentd.gateway.providers import Api
from agentd.kernel.beneath import FOLDER, closing, write_file
from agentd.kernel.folders import converge, remove_tree
from agentd.protocol import wire
from agentd.protocol.secrets import MAX_BYTES, GitScope, Scope
from agentd.protocol.text import check_name

MAX_SECRETS = 200
# These two keep a session's policy within one message to the gateway.
MAX_GIT_TOKENS = 8
MAX_GIT_TOKEN = 1024
# Each part is a pass over the whole text, in the daemon's one thread.
MAX_MASKED = 256
# A part of a secret that is shorter than this, such as a lone brace, is no secret on its own.
MIN_MASKED = 8
# Ends the name of a code host's token's file, which has the scope too, so that both change at once.
_WITH_SCOPE = "+git"
# Ends the name of the file of a key for a provider of the settings, so that it stays a key even
# after that provider is removed.
_AS_KEY = "+key"
_SUFFIXES = ("", _WITH_SCOPE, _AS_KEY)


@dataclass(frozen=True)
class Holder:
    """By a number that is never used again, so that nobody inherits a secret with a name."""

    scope: Scope
    number: int


@dataclass(frozen=True)
class Secret:
    value: str = field(repr=False)
    set_at: float
    git: GitScope | None = None
    is_key: bool = False
    """A provider's key."""


class Vault:
    def __init__(self, state_dir: Path) -> None:
        self._folder = converge(state_dir / "secrets", 0o700)
        self._held: dict[Holder, dict[str, Secret]] = {}
        # Sorted, so that a token or key outranks the plain secret that it was replacing in a crash.
        for path in sorted(self._folder.glob("*-*/[!.]*")):
            scope, number = path.parent.name.split("-")
            held = self._held.setdefault(Holder(Scope(scope), int(number)), {})
            held[path.name.partition("+")[0]] = _load(path)

    def holders(self) -> list[Holder]:
        return list(self._held)

    def of(self, holder: Holder) -> dict[str, Secret]:
        return self._held.get(holder, {})

    def find_key(self, holders: Iterable[Holder], provider: str) -> Holder | None:
        """The first of these holders that has a key for it. A plain secret of that name is none."""
        return next((h for h in holders if (s := self.of(h).get(provider)) and s.is_key), None)

    def set(
        self,
        holder: Holder,
        name: str,
        value: str,
        git: GitScope | None = None,
        *,
        names_provider: bool = False,
    ) -> Secret:
        """A key or a token that is renewed stays one, or else sessions could ask for its value."""
        _check_size(value)
        old = self.of(holder).get(check_name(name, "secret"))
        is_key = names_provider or name in tuple(Api) or bool(old and old.is_key)
        if old and old.git:
            git, is_key = git or old.git, False
        file, content = name, value
        if git and is_key:
            cause = f"{name} is the name of a provider's key"
            raise Invalid("bad_secret", cause, "give the code host's token another name")
        if is_key:
            file, content = name if name in tuple(Api) else name + _AS_KEY, _key(name, value)
        if git:
            others = (secret for each, secret in self.of(holder).items() if each != name)
            if sum(secret.git is not None for secret in others) >= MAX_GIT_TOKENS:
                cause = f"that {holder.scope} already has {MAX_GIT_TOKENS} tokens for git"
                raise TooMany("too_many_secrets", cause, "give one token several --repo")
            token = {"value": _git_token(value), "git": asdict(git_scope.checked(git))}
            file, content = name + _WITH_SCOPE, json.dumps(token)
        if name not in self.of(holder) and len(self.of(holder)) >= MAX_SECRETS:
            cause = f"that {holder.scope} already has {MAX_SECRETS} secrets"
            raise TooMany("too_many_secrets", cause, "remove one with `agentctl secret remove`")
        path = converge(self._path(holder), 0o700)
        with closing(os.open(path, FOLDER)) as folder:
            write_file(folder, file, content.encode(), (os.geteuid(), os.getegid()))
        if file != name:
            (path / name).unlink(missing_ok=True)
        secret = self._held.setdefault(holder, {})[name] = _load(path / file)
        return secret

    def remove(self, holder: Holder, name: str) -> Secret:
        if name not in self.of(holder):
            cause = f"that {holder.scope} has no secret {name!r}"
            raise NotFound("no_such_secret", cause, "see `agentctl secret list`")
        for suffix in _SUFFIXES:
            (self._path(holder) / (name + suffix)).unlink(missing_ok=True)
        return self._held[holder].pop(name)

    def remove_all(self, holder: Holder) -> None:
        remove_tree(self._path(holder))
        self._held.pop(holder, None)

    def _path(self, holder: Holder) -> Path:
        return self._folder / f"{holder.scope}-{holder.number}"


def _load(path: Path) -> Secret:
    text, set_at = path.read_bytes().decode(), path.stat().st_mtime
    if not path.name.endswith(_WITH_SCOPE):
        return Secret(text, set_at, is_key=path.name in tuple(Api) or path.name.endswith(_AS_KEY))
    return wire.decode(Secret, json.loads(text) | {"set_at": set_at})


def _git_token(value: str) -> str:
    if not re.fullmatch(rf"[!#-\[\]-~]{{1,{MAX_GIT_TOKEN}}}", value.strip()):
        cause = f"a token for git is one word of at most {MAX_GIT_TOKEN} ASCII characters"
        raise Invalid("bad_secret", cause, "give the token alone, with no name and no quotes")
    return value.strip()


def _check_size(value: str) -> None:
    """No message here may quote the value."""
    if not value.strip():
        raise Invalid("bad_secret", "the secret is empty", "give its value on standard input")
    if len(value.encode()) > MAX_BYTES:
        raise TooLarge("bad_secret", f"the secret is over {MAX_BYTES} bytes", "use a smaller one")


def _key(name: str, value: str) -> str:
    if not re.fullmatch(r"[!-~]{1,4096}", value.strip()):
        cause = f"a key for {name} is one word of printable ASCII, and this is not"
        raise Invalid("bad_secret", cause, "give the key alone, with no name and no quotes")
    return value.strip()


def masked(text: str, values: Collection[str]) -> str:
    """The text with stars for each secret in it, even one broken by a screen's edge, or in JSON."""
    lines = text.split("\n")
    flat = "".join(lines)
    parts = [*islice(_parts(values), MAX_MASKED)]
    wholes = (value.strip() for value in islice(values, MAX_MASKED))
    parts += [json.dumps(each, ensure_ascii=False)[1:-1] for each in (*wholes, *parts)]
    for part in sorted(dict.fromkeys(parts), key=len, reverse=True):
        flat = flat.replace(part, "*" * len(part))
    start = 0
    for index, line in enumerate(lines):
        lines[index] = flat[start : start + len(line)]
        start += len(line)
    return "\n".join(lines)


def _parts(values: Collection[str]) -> Iterator[str]:
    """Each whole, and then each line, for a secret of which only a part is on the screen."""
    yield from ("".join(value.strip().splitlines()) for value in values)
    for value in values:
        lines = map(str.strip, value.splitlines())
        yield from (line for line in lines if len(line) >= MIN_MASKED)
