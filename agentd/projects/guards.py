"""Which paths of a project a session may not change, and which it may not see."""

import os
import re
from collections.abc import Iterable

from agentd.errors import Invalid, TooLarge
from agentd.projects import tree

MAX_PATHS = 100
MAX_SECRETS = 200
MAX_SEARCHED = 150_000

_SECRETS = re.compile(r"\.env(\.(?!.*(example|sample|template|dist)$).+)?")
_NOT_SEARCHED = (".git", ".env", ".venv", "venv", "node_modules", "vendor", "__pycache__")
_SEARCH_DEPTH = 3
_COST_OF_A_FOLDER = 10


def checked(paths: Iterable[str]) -> tuple[str, ...]:
    """Paths as a person gave them, made normal. A final `/`, which means a folder, is kept."""
    normal = []
    for path in paths:
        clean = os.path.normpath(path)
        if not path.isprintable() or len(path) > 1000:
            cause = f"{path[:80]!r} is too long, or has a character that cannot be shown"
            raise Invalid("bad_path", cause, "name the folder that holds it")
        if os.path.isabs(clean) or clean == "." or ".." in path.split("/"):
            cause = f"{path!r} is not a path inside the project"
            raise Invalid("bad_path", cause, "write it from the project's top, as in docs/ or .env")
        normal.append(clean + "/" * path.endswith("/"))
    if len(normal) > MAX_PATHS:
        cause = f"{len(normal)} paths were named, and {MAX_PATHS} is the most"
        raise Invalid("bad_path", cause, "name the folders that hold them")
    return tuple(dict.fromkeys(normal))


def is_secrets_file(path: str) -> bool:
    return _SECRETS.fullmatch(os.path.basename(path)) is not None


def secrets_files(root: int) -> list[str]:
    """`.env` and its kin, such as `.env.local` and `apps/web/.env`, down to three folders deep."""
    found, folders, room = set(), [""], MAX_SEARCHED
    for folder in folders:
        entries = tree.children(root, folder, most=room)
        if (room := room - len(entries) - _COST_OF_A_FOLDER) <= 0:
            cause = "the project's top folders hold too much to search them for .env files"
            raise TooLarge("too_many_secrets", cause, "have its owner share a smaller folder")
        for path, is_dir in entries:
            if not is_dir and is_secrets_file(path):
                found.add(path)
            elif is_dir and _is_worth_searching(path):
                folders.append(path)
    if len(found) > MAX_SECRETS:
        cause = f"the project has over {MAX_SECRETS} .env files, too many to hide from a reader"
        raise TooLarge("too_many_secrets", cause, "have its owner remove some")
    return sorted(found)


def _is_worth_searching(folder: str) -> bool:
    return os.path.basename(folder) not in _NOT_SEARCHED and folder.count("/") < _SEARCH_DEPTH
