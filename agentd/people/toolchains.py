"""What a toolchain folder adds to a session's environment."""

import os
import re
from dataclasses import dataclass, field

from agentd.kernel.beneath import FOLDER, closing, openat2, read_file

_VERSION = re.compile(r"v(\d{1,6})\.(\d{1,6})\.(\d{1,6})")
_VARIABLES = {
    ".asdf": "ASDF_DATA_DIR",
    ".pyenv": "PYENV_ROOT",
    ".rustup": "RUSTUP_HOME",
    ".volta": "VOLTA_HOME",
    "mise": "MISE_DATA_DIR",
}
_MAX_ALIASES = 8


@dataclass(frozen=True)
class Toolchain:
    path: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def inspect(path: str, handle: int, *, is_folder: bool) -> Toolchain:
    """Look into the opened toolchain that sessions will see at `path`."""
    if not is_folder:
        return Toolchain([os.path.dirname(path)])
    name = os.path.basename(path)
    environment = {_VARIABLES[name]: path} if name in _VARIABLES else {}
    if name == "bin":
        return Toolchain([path])
    if node := default_node(handle, "."):
        return Toolchain([os.path.normpath(f"{path}/{node}")])
    folders = [f"{path}/{inner}" for inner in ("shims", "bin") if _has_folder(handle, inner)]
    return Toolchain(folders, environment)


def default_node(folder: int, nvm: str) -> str | None:
    """The `bin` of the Node that `nvm use default` would choose, relative to `folder`.

    nvm is a shell function that only ~/.bashrc loads, so `sh -c` would never see that Node.
    """
    try:
        with closing(openat2(folder, f"{nvm}/versions/node", FOLDER)) as versions:
            installed = [
                match for name in os.listdir(versions) if (match := _VERSION.fullmatch(name))
            ]
    except OSError:
        return None
    wanted = _follow_aliases(folder, nvm)
    if wanted not in ("default", "node", "stable"):
        prefix = f"v{wanted.removeprefix('v')}."
        installed = [match for match in installed if f"{match[0]}.".startswith(prefix)]
    if not installed:
        return None
    newest = max(installed, key=lambda match: [int(number) for number in match.groups()])
    return f"{nvm}/versions/node/{newest[0]}/bin"


def _follow_aliases(folder: int, nvm: str) -> str:
    name = "default"
    for _ in range(_MAX_ALIASES):
        try:
            name = read_file(folder, f"{nvm}/alias/{name}", 256).decode("utf-8-sig").strip()
        except (OSError, ValueError):
            break
    return name


def _has_folder(folder: int, name: str) -> bool:
    try:
        os.close(openat2(folder, name, os.O_PATH | os.O_DIRECTORY))
    except OSError:
        return False
    return True
