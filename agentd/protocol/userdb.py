"""Finds the userdb drop-ins that agentd wrote, for the daemon and for `uninstall`."""

import json
from pathlib import Path

SERVICE = "agentd-supervisor"


def our_drop_ins(folder: Path) -> list[Path]:
    """Links come first: a link is recognised by its target, so it must be removed before that."""
    candidates = [*folder.glob("*.user"), *folder.glob("*.group")]
    return sorted(filter(_is_ours, candidates), key=Path.is_symlink, reverse=True)


def _is_ours(path: Path) -> bool:
    try:
        return bool(json.loads(path.read_bytes())["service"] == SERVICE)
    except (OSError, ValueError, LookupError, TypeError):
        return False
