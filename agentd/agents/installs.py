"""Find a CLI on the host, and the paths that a session needs in order to run it.

Nothing here is trusted: a person controls their PATH and their links. Whoever uses an `Install`
checks each of its paths as a grant.
"""

import fnmatch
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentd.agents.profile import Profile
from agentd.kernel import paths
from agentd.kernel.beneath import closing

SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/bin")
USUAL_PLACES = (".local/bin", "bin", ".npm-global/bin", ".bun/bin")
_MAX_NODES = 100
_MAX_BESIDE = 32


@dataclass(frozen=True)
class Install:
    # The command as it was found, and what to run for it: a Node script comes after its Node.
    command: str
    argv: tuple[str, ...]
    # What to show read-only, at the same paths. /usr is always in view.
    paths: tuple[str, ...] = ()


def usual_places(profile: Profile, home: Path) -> list[str]:
    """Where installers put a command, for callers whose PATH lacks it, such as a timer."""
    places = [str(home / place) for place in (*profile.install.places, *USUAL_PLACES)]
    return places + nvm_folders(str(home))


def nvm_folders(home: str) -> list[str]:
    versions = f"{home}/.nvm/versions/node"
    names = sorted(paths.names_in(versions), reverse=True)[:_MAX_NODES]
    return [f"{versions}/{name}/bin" for name in names if name.startswith("v")]


def find(profile: Profile, folders: Iterable[str]) -> Iterator[Install]:
    """Every distinct copy in `folders`, in their order."""
    folders = [folder for folder in folders if os.path.isabs(folder)]
    seen = set()
    for command in _commands(profile.command or "", folders):
        program = Path(paths.real(command))
        if program not in seen:
            seen.add(program)
            yield _install(profile, command, program, folders)


def _commands(name: str, folders: Iterable[str]) -> Iterator[str]:
    for folder in folders:
        command = os.path.join(folder, name)
        if paths.is_executable(command):
            yield command


def _install(profile: Profile, command: str, program: Path, folders: list[str]) -> Install:
    argv, needed = [program], [_root(profile, program)]
    for pattern in profile.install.beside:
        names = sorted(fnmatch.filter(paths.names_in(program.parent), pattern))
        needed += [program.with_name(name) for name in names[-_MAX_BESIDE:]]
    if _is_node_script(program):
        # The Node beside the command is the one that it was installed for, as under nvm.
        nodes = _commands("node", [os.path.dirname(command), *folders, *SYSTEM_FOLDERS])
        if node := next(nodes, None):
            argv.insert(0, Path(paths.real(node)))
            needed += _node_paths(argv[0])
    elif paths.status(needed[0] / "pyvenv.cfg"):
        python = Path(paths.real(needed[0] / "bin/python"))
        if not python.is_relative_to(needed[0]):
            needed += [python.parent, python.parent.parent / "lib"]
    outside = [str(path) for path in needed if not path.is_relative_to("/usr")]
    return Install(command, tuple(map(str, argv)), tuple(outside))


def _root(profile: Profile, program: Path) -> Path:
    """The package tree that the program is part of, or else only the program itself."""
    for folder in reversed(program.parents):
        if any(folder.match(root) for root in ("node_modules", *profile.install.roots)):
            return folder
    environment = program.parent.parent
    return environment if paths.status(environment / "pyvenv.cfg") else program


def _node_paths(node: Path) -> list[Path]:
    libraries = node.parent.parent / "lib"
    if any(name.startswith("libnode.so") for name in paths.names_in(libraries)):
        return [node, libraries]  # conda's Node is not one static program
    return [node]


def _is_node_script(program: Path) -> bool:
    with suppress(OSError), closing(paths.open_path(program)) as handle:
        path = f"/proc/self/fd/{handle}"
        if os.path.isfile(path):
            with closing(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as file:
                first_line = os.read(file, 128).partition(b"\n")[0]
            return first_line.startswith(b"#!") and first_line.rstrip().endswith(b"node")
    return False
