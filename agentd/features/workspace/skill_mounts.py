"""What is mounted into a session's working folder: skills, and all of a Crew's runtime."""

import itertools
import os
from collections.abc import Iterable
from contextlib import suppress

from agentd.agents.instructions import Prompt
from agentd.agents.profile import Profile
from agentd.confine.plan import CREW, Access, Bind, File, Mask, Step, Tmpfs
from agentd.errors import Conflict
from agentd.features.workspace import crews, private_files
from agentd.features.workspace.leases import SessionLeases
from agentd.kernel.beneath import FOLDER, closing, make_folders, write_file
from agentd.projects import tree
from agentd.projects.held.stand_ins import nothing_for
from agentd.projects.leases import LeaseKind
from agentd.projects.skills import Skills
from agentd.sessions.start import Command, SandboxSpec, StartContext, Workspace

MAX_SKILLS = 64


def project_skills(
    ctx: StartContext,
    ws: Workspace,
    spec: SandboxSpec,
    skills: Skills,
    folders: Iterable[str],
    leases: SessionLeases,
) -> list[str]:
    """Lease a folder to mount each skill on. Returns their paths in the project."""
    root, mounted = ws.folder.descriptor, []
    offered = _offered(spec, skills)
    for folder in dict.fromkeys(tree.resolve(root, folder).path for folder in folders):
        if folder is None or tree.under(folder, ".git"):
            spec.notices.append(
                "the project's skills are left out: their folder is a link that leads away"
            )
            continue
        for name in offered:
            path = f"{folder}/{name}"
            is_free = leases.of(ws).made(path) and not tree.children(root, path)
            if tree.status(root, path) and not is_free:
                spec.notices.append(
                    f"{path} is somebody's own, so that skill of the project is left out"
                )
                continue
            leases.hold_folder(ctx, ws, path, LeaseKind.SKILL)
            mounted.append(path)
    return mounted


def crew_runtime(
    ctx: StartContext,
    ws: Workspace,
    spec: SandboxSpec,
    command: Command,
    prompt: Prompt,
    skills: Skills | None,
    folders: Iterable[str],
    profiles: Iterable[Profile],
) -> None:
    """The runtime keeps what the agent leaves in it. What we add exists only in this session."""
    why = "made for this session's mode"
    inner: dict[str, Step] = {}
    for path in ctx.profile.project.saves:
        if copy := private_files.kept(ctx, ws, path, lambda path: None):
            why_kept = "your own copy, kept between sessions"
            access = Access.READ if ctx.read_only else Access.WRITE
            inner[path] = Bind(f"{CREW}/{path}", spec.open(copy), access, why_kept)
    composed = private_files.composed(command.project_files, lambda path: None, spec.notices)
    composed["AGENTS.md"] = f"{prompt.text}\n"
    for path, content in composed.items():
        make = File if "/" in path else Mask
        inner[path] = make(target=f"{CREW}/{path}", content=content.encode(), why=why)
    if skills:
        for folder, name in itertools.product(folders, _offered(spec, skills)):
            path = os.path.join(folder, name)
            inner[path] = skills.bind(f"{CREW}/{path}", spec.resources)
    views = {path.partition("/")[0] for path in inner if "/" in path}
    spec.steps += [*(Tmpfs(f"{CREW}/{view}", Access.READ, why) for view in views), *inner.values()]
    if ctx.read_only:
        spec.steps += [
            Mask(f"{CREW}/{name}", "an earlier read-only session may have written it", content)
            for name, content in _agents_files(profiles).items()
            if name not in views and name not in inner
        ]
    if ctx.live:
        needed = {"project", *views, *([".git"] if ctx.profile.project.needs_git else [])}
        _make_mount_points(ctx, ws, needed, [path for path in inner if "/" not in path])


def _agents_files(profiles: Iterable[Profile]) -> dict[str, bytes]:
    """What an agent would load from its working folder, each with a content that says nothing."""
    paths = (path for one in profiles for path in (*one.project.guard, *one.instructions.hidden_by))
    names = {".env", "GEMINI.md", *(path.partition("/")[0] for path in paths)}
    return {name: nothing_for(name) for name in sorted(names)}


def _make_mount_points(
    ctx: StartContext, ws: Workspace, folders: Iterable[str], files: Iterable[str]
) -> None:
    owner = ctx.person.uid, ctx.person.gid
    with closing(os.open(crews.runtime_of(ws), FOLDER)) as runtime:
        for name in folders:
            try:
                os.close(make_folders(runtime, name, owner))
            except OSError as error:
                cause = f"cannot use {CREW}/{name} as a folder: {error.strerror}"
                remedy = f"move it away, as in `agentctl exec -- mv {name} {name}.old`"
                raise Conflict("runtime_in_the_way", cause, remedy) from error
        for name in files:
            if tree.status(runtime, name) is None:
                with suppress(FileExistsError):
                    write_file(runtime, name, b"", owner, replace=False)


def _offered(spec: SandboxSpec, skills: Skills) -> list[str]:
    try:
        names = skills.names()
    except OSError as error:
        spec.notices.append(f"the skills in {skills.path} are left out: {error.strerror}")
        return []
    if len(names) > MAX_SKILLS:
        spec.notices.append(f"only the first {MAX_SKILLS} skills in {skills.path} are offered")
    return names[:MAX_SKILLS]
