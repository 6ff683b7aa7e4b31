"""A CLI's own set-up, as its profile declares it."""

import os
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from agentd.ctl.importing import tokens
from agentd.ctl.importing.references import References
from agentd.ctl.importing.source import Source
from agentd.protocol import settings_files
from agentd.protocol.home_import import AgentSetup
from agentd.protocol.settings_files import Settings, strings_in

Keys = tuple[str, ...]

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_STARTS_A_SERVER = ("command", "args", "url", "httpUrl")


def collect(source: Source, setup: AgentSetup) -> None:
    paths = [path.rstrip("/") for path in setup.files]
    folders = {os.path.dirname(path) for path in (*paths, *setup.settings)} - {""}
    references = References(source, setup.agent, sorted(folders), tuple(setup.settings))
    for top in paths:
        for path in source.walk(top):
            references.bring(path)
    for path in setup.settings:
        if (content := source.read(path, vetted=True)) is not None:
            try:
                _SettingsFile(source, setup, references, path).bring(content)
            except (ValueError, RecursionError) as error:
                source.skip(path, f"none of it will apply, as it cannot be parsed: {error}")


class _SettingsFile:
    def __init__(self, source: Source, setup: AgentSetup, references: References, path: str):
        self._source, self._setup, self._references, self._path = source, setup, references, path
        self._withheld: list[Keys] = []

    def bring(self, content: bytes) -> None:
        path, whole = self._path, settings_files.parse(self._path, content)
        keys = self._setup.settings[path]
        chosen = whole if keys == ("*",) else settings_files.split(whole, keys)[0]
        if not chosen:
            return
        settings = self._rewritten(self._without_secrets(chosen, ()), ())
        # A token that is commented out is still one.
        hides_token = settings_files.has_comments(path, content) and not self._source.with_tokens
        if settings != whole or hides_token or self._source.objection(content):
            content = settings_files.render(path, settings)
        self._source.add(
            path,
            self._setup.agent,
            content.removeprefix(b"\xef\xbb\xbf"),
            kind="settings",
            sets=self._setup.sets,
            withheld=tuple(self._withheld),
        )

    def _without_secrets(self, table: Settings, above: Keys) -> Settings:
        """A server that cannot start without its token, as when that is in its URL, goes too."""
        result: Settings = {}
        for key, value in table.items():
            keys = (*above, key)
            is_server = tokens.server_of(keys) == keys and isinstance(value, dict)
            own = [v for k, v in value.items() if k in _STARTS_A_SERVER] if is_server else []
            if keys[0] in self._setup.sets and isinstance(value, list):
                result[key] = self._items_without_secrets(value, keys)
            elif why := self._objection(keys, own if isinstance(value, dict) else value):
                self._withheld.append(keys)
                self._source.leave_out(self._name(keys), why, (self._path, *keys))
            else:
                result[key] = (
                    self._without_secrets(value, keys) if isinstance(value, dict) else value
                )
        return result

    def _items_without_secrets(self, items: list[Any], keys: Keys) -> list[Any]:
        """Hooks and permissions guard the person, so only a sure sign of a secret costs one."""
        kept = []
        for item in items:
            text = " ".join(strings_in(item))
            why = self._source.objection(text.encode(errors="replace"))
            if keys[-1] == "allow" and not self._source.with_tokens and tokens.in_text(text):
                why = why or tokens.MAY_HOLD_ONE  # it guards nothing, and records a typed command
            if why:
                self._source.leave_out(f"an item of {self._name(keys)} will not apply", why)
            else:
                kept.append(item)
        return kept

    def _objection(self, keys: Keys, value: Any) -> str | None:
        for pattern, remedy in self._setup.left_out.items():
            if fnmatchcase(".".join(keys), pattern):
                return remedy
        texts = [*strings_in(value)]
        if any(tokens.is_private_key(text.encode(errors="replace")) for text in texts):
            return "it holds a private key, which is never brought"
        if self._source.with_tokens:
            return None
        server = tokens.server_of(keys)
        named = (*keys, "args") if server == keys else keys
        if not any(tokens.is_token(named, text) for text in (*texts, " ".join(texts))):
            return None
        lost = f", without which the MCP server {server[-1]} will not work" if server else ""
        return f"it may hold a token{lost}; `home import --tokens` brings it"

    def _rewritten(self, value: Any, keys: Keys) -> Any:
        rewrite = self._references.rewrite
        if isinstance(value, dict):
            return {rewrite(k): self._rewritten(inner, (*keys, k)) for k, inner in value.items()}
        if isinstance(value, list):
            return [self._rewritten(item, (*keys, str(n))) for n, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        dotted, server = ".".join(keys), tokens.server_of(keys)
        if not any(fnmatchcase(f"{dotted}.", f"{top}.*") for top in self._setup.commands):
            return rewrite(value)
        needed_by = self._name(server or keys[:2])
        if server and value.startswith(("http://", "https://")) and keys[-1] in _STARTS_A_SERVER:
            self._source.leave_out(needed_by, _way_to(value))
        runs = keys[-1] == "command" or keys[-2:] in (("command", "0"), ("notify", "0"))
        return self._references.command(value, needed_by, os.path.dirname(self._path), runs=runs)

    def _name(self, keys: Keys) -> str:
        return f"{'.'.join(keys)} in ~/{self._path}"


def _way_to(url: str) -> str:
    parts = urlsplit(url)
    port = parts.netloc.rpartition("@")[2].rpartition("]")[2].partition(":")[2]
    if parts.hostname in _LOOPBACK:
        return f"a session reaches its server only with --host-port {port or 80}"
    host = f"{parts.hostname}:{port}" if port else parts.hostname
    return f"a session reaches its server only with --allow-host {host}; sign in to it from there"
