"""Tools that uv, pipx, mise, asdf and Volta have installed.

They hold their own paths, so they are not copied: sessions see their folders as toolchains. What is
brought are the links that put them on PATH, and the files that choose their versions.
"""

import os
from contextlib import suppress

from agentd.ctl.importing import tokens
from agentd.ctl.importing.source import Source
from agentd.protocol import settings_files

PART = "tools"

_BIN = ".local/bin"
_MISE = ".config/mise/config.toml"


def collect(source: Source) -> None:
    with suppress(OSError):
        for name in sorted(os.listdir(source.place(_BIN))):
            place = source.place(f"{_BIN}/{name}")
            target = os.path.normpath(os.path.join(os.path.dirname(place), _link(place)))
            if target != place and source.in_toolchain(target) and name.isprintable():
                source.add(f"{_BIN}/{name}", PART, os.fsencode(target), kind="link")
    if content := source.read(".tool-versions"):
        source.add(".tool-versions", PART, content)
    if content := source.read(_MISE, vetted=True):
        try:
            _mise(source, settings_files.parse(_MISE, content))
        except ValueError as error:
            source.skip(_MISE, f"mise will have no versions, as it cannot be parsed: {error}")


def _link(place: str) -> str:
    return os.readlink(place) if os.path.islink(place) else place


def _mise(source: Source, settings: settings_files.Settings) -> None:
    withheld = []
    for table in ("env", "settings"):
        values = settings[table] if isinstance(settings.get(table), dict) else {}
        for key, value in list(values.items()):
            if not source.with_tokens and tokens.is_token((table, key), str(value)):
                del values[key]
                withheld.append((table, key))
                what = f"{table}.{key} in ~/{_MISE}"
                source.leave_out(what, tokens.MAY_HOLD_ONE, (_MISE, table, key))
    content = settings_files.render(_MISE, settings)
    if why := source.objection(content, _MISE):
        source.skip(_MISE, why)
    else:
        source.add(_MISE, PART, content, kind="settings", withheld=tuple(withheld))
