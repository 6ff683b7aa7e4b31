"""pnpm's store, at the path where the host has it.

pnpm records its store's path in node_modules, and refuses to work there with any other. The session
keeps a store of its own in the person's home; this links to it from the host's path, so that the
host and sessions can take turns in one node_modules. The host's store itself stays out of reach.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import PurePath

import anyio

from agentd.confine.plan import HOME, Access, Bind, Descriptor, Link, Source
from agentd.kernel.beneath import FOLDER, closing, make_folders, openat2, read_file, write_file
from agentd.people import accounts
from agentd.projects.folders import Opened, is_system, within
from agentd.sessions.start import SandboxSpec, StartContext, Workspace

MAX_ENTRIES = 200
MAX_PACKAGES = 4
MAX_FILE_SIZE = 8 * 2**20

_NAME_MAX = 255
_STORE = ".local/share/pnpm/store"
_WHY = "the home's pnpm store, at the path of the host's"
_VARIABLE = "pnpm_config_store_dir"
# Up to version 10 pnpm reads only npm's variables, and npm warns of one that it does not know.
_RC, _RC_LINE = ".config/pnpm/rc", f"store-dir=${{{_VARIABLE}-{HOME}/{_STORE}}}\n".encode()
# The file is YAML up to version 9, and JSON since.
_RECORDED = re.compile(rb"""storeDir"?: ["']?(/.{1,1000})/v\d+["']?,?\r?$""", re.MULTILINE)


async def provide_store(ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> None:
    """Call it when every mount has been added: the project names the path, which may be hostile."""
    if ctx.namespaces and not ctx.read_only:
        await anyio.to_thread.run_sync(_provide, ctx, ws, spec)


def _provide(ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> None:
    if (store := _hosts_store(ws)) is None or is_system(store):
        return
    base = ctx.live.sandbox.base_mounts if ctx.live else ()
    taken = (ws.target, *(step.target for step in (*base, *spec.steps)))
    if any(within(path, store) for path in taken):
        return
    with suppress(OSError):  # something in the home is in the way, and pnpm will name the store
        own = _prepare_home(ctx, ws, spec) if ctx.live else Source(_STORE, Descriptor(-1))
        if not any(within(store, path) for path in taken):
            spec.steps.append(Link(store, f"{HOME}/{_STORE}", _WHY))
        elif _is_in_read_grant(store, spec.grants):  # as when pnpm's own folder is a toolchain
            spec.steps.append(Bind(store, own, Access.WRITE, _WHY))
        spec.environment[_VARIABLE] = store


def _is_in_read_grant(store: str, grants: Sequence[Bind]) -> bool:
    around = [grant for grant in grants if within(store, grant.target)]
    if not around or any(grant.access is not Access.READ for grant in around):
        return False
    # It has to be there, as the mount point.
    os.close(openat2(around[0].source.descriptor, os.path.relpath(store, around[0].target), FOLDER))
    return True


def _hosts_store(ws: Workspace) -> str | None:
    """The recorded store or, before the first install, the one that the folder's owner has."""
    project = ws.folder.descriptor
    packages = list(
        islice((it for it in _candidates(ws) if _has_lockfile(project, it)), MAX_PACKAGES)
    )
    if not packages:
        return None
    for package in packages:
        with suppress(OSError):
            text = read_file(project, f"{package}/node_modules/.modules.yaml", MAX_FILE_SIZE)
            recorded = _RECORDED.match(text, text.rfind(b"storeDir"))
            if recorded and _is_plain(store := os.fsdecode(recorded[1])):
                return store
    home = accounts.by_uid(ws.folder.owner.uid).home
    return os.path.normpath(f"{home}/{_STORE}") if home else None


def _has_lockfile(project: int, package: str) -> bool:
    with suppress(OSError):
        os.close(openat2(project, f"{package}/pnpm-lock.yaml", os.O_PATH))
        return True
    return False


def _candidates(ws: Workspace) -> Iterator[str]:
    """The working folder, those above it, and those in it, relative to the project."""
    cwd = PurePath(os.path.relpath(ws.cwd, ws.target))
    yield from map(str, (cwd, *cwd.parents))
    with (
        suppress(OSError),
        closing(openat2(ws.folder.descriptor, str(cwd), FOLDER)) as folder,
        os.scandir(folder) as entries,
    ):
        inner = [it.name for it in islice(entries, MAX_ENTRIES) if it.is_dir(follow_symlinks=False)]
        yield from (str(cwd / name) for name in sorted(inner))


def _is_plain(path: str) -> bool:
    parts = path.split("/")[1:]
    return path.isprintable() and all(
        it not in ("", ".", "..") and len(it.encode()) <= _NAME_MAX for it in parts
    )


def _prepare_home(ctx: StartContext, ws: Workspace, spec: SandboxSpec) -> Source:
    """Returns the home's store."""
    owner, settings = (ctx.person.uid, ctx.person.gid), b""
    with closing(os.open(ws.home, FOLDER)) as home:
        os.close(make_folders(home, os.path.dirname(_RC), owner))
        with suppress(FileNotFoundError):
            settings = read_file(home, _RC, MAX_FILE_SIZE)
        if b"store-dir" not in settings:
            write_file(home, _RC, (settings.rstrip() + b"\n" + _RC_LINE).lstrip(), owner)
        store = spec.resources.enter_context(closing(make_folders(home, _STORE, owner)))
    return Opened.of(store).source
