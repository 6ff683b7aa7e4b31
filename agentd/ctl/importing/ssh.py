"""ssh's aliases and known hosts. Keys stay outside: `--ssh-agent` lends their use."""

import glob
import os
import re
from collections.abc import Iterator

from agentd.ctl.importing import tokens
from agentd.ctl.importing.source import Source

PART = "ssh"

_LINE = re.compile(r"\s*(\w+)[\s=]+(.*?)\s*")
_KNOWN_HOST = re.compile(rb"(?:@[\w-]+\s+)?[^\s#]+\s+(?:ssh|ecdsa|sk)-\S+\s+[A-Za-z0-9+/=]+")
_BROUGHT = {
    *("hostname", "user", "port", "hostkeyalias", "proxyjump", "stricthostkeychecking"),
    *("checkhostip", "hashknownhosts", "hostkeyalgorithms", "pubkeyacceptedalgorithms"),
    *("kexalgorithms", "ciphers", "macs", "compression", "connecttimeout", "loglevel"),
    *("serveraliveinterval", "serveralivecountmax"),
}
_OF_KEYS = {"identityfile", "identitiesonly", "identityagent", "certificatefile", "addkeystoagent"}


def collect(source: Source) -> None:
    if lines := [*_config(source, ".ssh/config", "Match all", ())]:
        source.add(".ssh/config", PART, os.fsencode("".join(f"{line}\n" for line in lines)))
    known = (source.read(".ssh/known_hosts", vetted=True) or b"").removeprefix(b"\xef\xbb\xbf")
    if hosts := [line + b"\n" for line in known.splitlines() if _KNOWN_HOST.match(line)]:
        source.add(".ssh/known_hosts", PART, b"".join(hosts), kind="lines")


def _config(source: Source, path: str, block: str, including: tuple[str, ...]) -> Iterator[str]:
    """With its includes put in place. `block` is the Host or Match line that is in force."""
    content = source.read_config(path, including)
    if not content or tokens.is_private_key(content):  # `Include *` matches the keys too
        return
    is_dropped = False
    for line in os.fsdecode(content).removeprefix("\ufeff").splitlines():
        if not (found := _LINE.fullmatch(line)):
            continue
        name, keyword, value = found[1], found[1].lower(), found[2]
        if keyword in ("host", "match"):
            if is_dropped := keyword == "match" and "exec" in value.lower():
                source.leave_out("ssh's Match exec", "its settings will not apply")
            else:
                yield (block := f"{name} {value}")
        elif is_dropped:
            continue
        elif keyword == "include":
            for included in _included(source, value):
                yield from _config(source, included, block, (*including, path))
                yield block
        elif keyword in _BROUGHT:
            yield f"    {name} {value}"
        elif keyword in _OF_KEYS:
            source.leave_out("ssh's keys", "they are never brought; --ssh-agent lends their use")
        else:
            source.leave_out(f"ssh's {name}", "it will not apply in sessions")


def _included(source: Source, patterns: str) -> Iterator[str]:
    for pattern in (word.strip('"') for word in re.findall(r'"[^"]*"|\S+', patterns)):
        folder = source.home if pattern.startswith("~/") else source.place(".ssh")
        for place in sorted(
            glob.glob(os.path.join(glob.escape(folder), pattern.removeprefix("~/")))
        ):
            yield source.path(place) or place
