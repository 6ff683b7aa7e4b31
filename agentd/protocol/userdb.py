"""Telling our userdb drop-ins from everybody else's, for the daemon and for `uninstall`."""

import json
from pathlib import Path

SERVICE = "agentd-supervisor"


def our_drop_ins(folder: Path) -> list[Path]:
    """The links first, as they are known only by what they lead to."""
    candidates = [*folder.glob("*.user"), *folder.glob("*.group")]
    return sorted(filter(_is_ours, candidates), key=Path.is_symlink, reverse=True)


def _is_ours(path: Path) -> bool:
    try:
        return bool(json.loads(path.read_bytes())["service"] == SERVICE)
    except (OSError, ValueError, LookupError, TypeError):
        return False
