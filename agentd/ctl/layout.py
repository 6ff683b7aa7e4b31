"""The files of an installed service, and bringing them to their declared state.

Each function returns what it changed, and touches nothing that is already right.
"""

import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import agentd
from agentd.errors import Conflict, Forbidden
from agentd.kernel.beneath import FOLDER, closing, write_file
from agentd.kernel.path_trust import changeable_by_others, closed_to_others
from agentd.protocol.locations import SYSTEM
from agentd.protocol.userdb import our_drop_ins

SERVICE, SOCKET, SESSIONS_UNIT, CONSOLE_UNIT, WORKER_UNIT = UNITS = (
    "agentd.service",
    "agentd.socket",
    "agentd-sessions.service",
    "agentd-console.service",
    "agentd-worker.service",
)
PROGRAMS = Path(sysconfig.get_path("scripts"))

_COMMANDS = ("agentd", "agentctl")
_PACKAGE = Path(agentd.__file__).parent
_UNIT_FOLDER = Path(SYSTEM.service).parent
_LINK_FOLDER = Path("/usr/local/bin")
_USERDB = Path("/run/userdb")
_SIGNATURE = "# Written by `agentctl install`"
_REINSTALL = "install it for the whole host: `sudo make install` puts it in /opt/agentd"


def check() -> None:
    """Refuse before anything is changed."""
    python = Path(sys.executable), Path(sysconfig.get_path("stdlib"))
    for path in (_PACKAGE, *(PROGRAMS / name for name in _COMMANDS), *python):
        if not path.exists():
            raise Conflict("bad_install", f"{path} is missing", _REINSTALL)
        if folder := changeable_by_others(path):
            cause = f"root would run {path}, which others can change through {folder}"
            raise Forbidden("bad_install", cause, _REINSTALL)
        if folder := closed_to_others(path):
            cause = f"people could not run {path}, as {folder} is closed to them"
            raise Forbidden("bad_install", cause, _REINSTALL)
    taken = [unit for unit in _units() if os.path.lexists(unit) and not _is_signed(unit)]
    taken += [link for link in _links() if os.path.lexists(link) and not _is_our_command(link)]
    if taken:
        cause = f"{taken[0]} was not written by `agentctl install`"
        raise Conflict("not_ours", cause, "move it away; `systemctl edit agentd` adjusts our unit")


def install() -> Iterator[str]:
    config = Path(SYSTEM.config)
    for folder in (config.parent, config.parent / "profiles", _LINK_FOLDER, _UNIT_FOLDER):
        if not folder.is_dir():
            folder.mkdir(0o755, parents=True)
            yield f"made {folder}"
    if not os.path.lexists(config):
        # It may come to hold a proxy's password.
        yield _write(config, _shipped("etc", config.name), 0o600)
    for link in _links():
        if link.resolve() != (program := PROGRAMS / link.name).resolve():
            link.unlink(missing_ok=True)
            link.symlink_to(program)
            yield f"linked {link}"
    for unit in _units():
        # With the code's digest in it, the service's unit differs whenever a restart is due.
        build = f" for agentd {agentd.__version__} ({_digest()})" if unit.name == SERVICE else ""
        head = f"{_SIGNATURE}{build}. Change it with `systemctl edit`.\n\n"
        content = head.encode() + _shipped("systemd", unit.name)
        if not unit.exists() or unit.read_bytes() != content:
            yield _write(unit, content, 0o644)


def is_installed() -> bool:
    return any(map(_is_signed, _units()))


def uninstall() -> Iterator[str]:
    links = [link for link in _links() if link.is_symlink() and _is_our_command(link)]
    for path in (*links, *filter(_is_signed, _units()), *our_drop_ins(_USERDB)):
        path.unlink()
        yield f"removed {path}"


def _units() -> list[Path]:
    return [_UNIT_FOLDER / name for name in UNITS]


def _links() -> list[Path]:
    return [_LINK_FOLDER / name for name in _COMMANDS]


def _is_signed(unit: Path) -> bool:
    return unit.is_file() and unit.read_bytes().startswith(_SIGNATURE.encode())


def _is_our_command(link: Path) -> bool:
    """This install's program, or the link that an earlier install made to its own."""
    if link.resolve() == (PROGRAMS / link.name).resolve():
        return True
    return link.is_symlink() and link.readlink().name == link.name and is_installed()


def _shipped(folder: str, name: str) -> bytes:
    """From the wheel's own share/, or else from the checkout."""
    top = _PACKAGE / "share" if (_PACKAGE / "share").is_dir() else _PACKAGE.parent
    return (top / folder / name).read_bytes()


def _digest() -> str:
    digest = hashlib.sha256(os.fsencode(_PACKAGE))
    for path in sorted(_PACKAGE.rglob("*")):
        if path.is_file() and path.suffix != ".pyc":
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _write(path: Path, content: bytes, mode: int) -> str:
    with closing(os.open(path.parent, FOLDER)) as folder:
        write_file(folder, path.name, content, (0, 0), mode)
    return f"wrote {path}"
