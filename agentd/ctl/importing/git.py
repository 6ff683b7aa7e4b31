"""The git settings that a session does not get from the host at each start."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from agentd.ctl.importing import tokens
from agentd.ctl.importing.references import References
from agentd.ctl.importing.source import Source
from agentd.protocol.home_import import GIT_CONFIG

PART = "git"
CONFIGS = (".config/git/config", ".gitconfig")

_USER_IN_URL = re.compile(r"https?://[^/\s]*@", re.IGNORECASE)
"""Over HTTP, the user's name is often the token."""
_FILES = ("commit.template", "core.hookspath")
_ALSO = ("url.*.insteadof", "url.*.pushinsteadof", "core.editor", "core.pager", "sequence.editor")
_COMMANDS = (
    *("*.editor", "core.pager", "pager.*", "interactive.difffilter", "diff.external"),
    *("diff.*.command", "diff.*.textconv", "merge.*.driver", "*tool.*.cmd"),
)
_FILTERS = ("filter.*.clean", "filter.*.smudge", "filter.*.process")
_BOOLEANS = ("true", "false", "yes", "no", "on", "off", "1", "0")
_DESKTOP_EDITOR = re.compile(
    r"""(?:[^\s"']*/|["'][^"']*/|["'])?(code|code-insiders|codium|cursor|windsurf|zed|subl|atom"""
    r"""|gedit|gnome-text-editor|kate|gvim|idea|pycharm)(?:["'\s]|$)"""
)
_PATTERNS = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
_LOST = {
    "commit.gpgsign": "commits will not be signed, as a session has no keys",
    "tag.gpgsign": "tags will not be signed, as a session has no keys",
    "credential.*": "a push over HTTPS will ask for a password",
    "includeif.*": "what it sets for some repositories, such as an email, may not apply",
}


def collect(source: Source, passed_on: Sequence[str], *, is_live: bool) -> dict[str, str]:
    """Returns all the settings. If `is_live`, sessions get the keys in `passed_on` without us."""
    found = [entry for path in CONFIGS for entry in _read(source, path)]
    settings, references = dict(found), References(source, PART)
    lines, unknown = [], []
    for key, value in found:
        section, _, name = key.partition(".")
        shown = f"{section}.*.{name.rpartition('.')[2]}" if "." in name else key
        is_passed_on = _matches(key, passed_on)
        if lost := next((why for glob, why in _LOST.items() if fnmatchcase(key, glob)), None):
            if value != "false":
                source.leave_out(f"git's {shown}", lost)
        elif key in _FILES:
            if brought := _bring_files(source, references, key, value):
                lines.append(_line(key, brought))
        elif key.endswith(".editor") and (editor := _DESKTOP_EDITOR.match(value)):
            why = f"it runs {editor[1]}, which needs a desktop; sessions use git's default editor"
            source.leave_out(f"git's {shown}", why)
        elif _matches(key, _FILTERS):
            references.command(value, f"git's {shown}", "", runs=True)
        elif section in ("user", "include", "filter") or key in _PATTERNS:
            continue  # a session's git has its own way to each of these
        elif not (is_passed_on or _matches(key, _ALSO)):
            unknown.append(shown)
        elif tokens.is_private_key(os.fsencode(value)):
            source.leave_out(f"git's {shown}", "it holds a private key, which is never brought")
        elif _has_token(f"{key} {value}") and not source.with_tokens:
            source.leave_out(f"git's {shown}", tokens.MAY_HOLD_ONE)
        else:
            bang = "!" if section == "alias" and value.startswith("!") else ""
            runs = bool(bang) or (_matches(key, _COMMANDS) and value.lower() not in _BOOLEANS)
            command = value.removeprefix(bang)
            rewritten = bang + references.command(command, f"git's {shown}", "", runs=runs)
            if rewritten != value or not (is_live and is_passed_on):
                lines.append(_line(key, rewritten))
    for key, name in () if is_live else _PATTERNS.items():
        path = f".config/git/{name}"
        if content := source.read(path, _place(source, settings.get(key, source.place(path)))):
            source.add(path, PART, content, kind="lines")
    if unknown:
        source.leave_out(f"git's {', '.join(sorted(set(unknown)))}", "set them in a session")
    if lines:
        source.add(GIT_CONFIG, PART, os.fsencode("".join(lines)))
        source.add(".gitconfig", PART, f"[include] path = {GIT_CONFIG}\n".encode(), kind="lines")
    return settings


def _read(source: Source, path: str, including: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Git only parses. It is `source` that decides whether an included file may be read."""
    if not (content := source.read_config(path, including)):
        return
    argv = "git", "config", "--file", "-", "--no-includes", "--list", "-z"
    listed = subprocess.run(argv, input=content, capture_output=True, cwd="/")
    if listed.returncode:
        source.unread += [GIT_CONFIG, ".gitconfig"]
        return source.skip(path, f"git cannot parse it: {os.fsdecode(listed.stderr).strip()}")
    for entry in os.fsdecode(listed.stdout).split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        yield key, value if has_value else "true"
        if key == "include.path":
            place = os.path.join(os.path.dirname(source.place(path)), _place(source, value))
            yield from _read(source, source.path(place) or place, (*including, path))


def _bring_files(source: Source, references: References, key: str, value: str) -> str | None:
    """The value for sessions."""
    if not (place := _place(source, value)).startswith("/"):
        return value  # it is in each repository
    if (path := source.path(os.path.normpath(place))) in (None, "."):
        source.leave_out(f"git's {key}", f"it will not apply, as {place} is not in the home")
        return None
    assert path
    return f"~/{path}" if [each for each in source.walk(path) if references.bring(each)] else None


def _place(source: Source, value: str) -> str:
    return source.home + value[1:] if value.startswith("~/") else value


def _has_token(text: str) -> bool:
    return tokens.in_text(text) or bool(_USER_IN_URL.search(text))


def _matches(key: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(key, glob) for glob in globs)


def _line(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, has_subsection, name = rest.rpartition(".")
    header = f"{section} {_quoted(subsection)}" if has_subsection else section
    return f"[{header}]\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
