"""What is mounted into a session's working folder: skills, and all of a Crew's runtime."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from agentd.confine.plan import CREW, Access, Bind, File, Mask, Step, Tmpfs
from agentd.errors import Conflict
from agentd.kernel.beneath import (
    AT_FDCWD,
    FOLDER,
    RESOLVE_NO_SYMLINKS,
    closing,
    make_folders,
    openat2,
    write_file,
)
from agentd.projects import tree
from agentd.projects.customs import Skills
from agentd.projects.folders import Opened
from agentd.projects.leases import Kind
from agentd.sessions.folder import crews, own_files
from agentd.sessions.folder.leasing import Leasing
from agentd.sessions.start import Start

MOST_SKILLS = 64


def project_skills(
    start: Start, skills: Skills, folders: Iterable[str], leasing: Leasing
) -> list[str]:
    """Mount each skill on a leased folder. Returns where, relative to the project."""
    assert start.workplace
    root, mounted = start.workplace.folder.descriptor, []
    offered = list(_offered(start, skills))
    for folder in dict.fromkeys(tree.resolve(root, folder).path for folder in folders):
        if folder is None or tree.under(folder, ".git"):
            start.notices.append(
                "the project's skills are left out: their place is a link that leads away"
            )
            continue
        for name, skill in offered:
            path = f"{folder}/{name}"
            is_free = leasing.of(start).made(path) and not tree.children(root, path)
            if tree.status(root, path) and not is_free:
                start.notices.append(
                    f"{path} is somebody's own, so that skill of the project is left out"
                )
                continue
            leasing.hold_folder(start, path, Kind.SKILL)
            start.steps.append(_bind(f"{start.workplace.target}/{path}", skill, skills))
            mounted.append(path)
    return mounted


def crew_runtime(start: Start, skills: Skills | None, folders: Iterable[str]) -> None:
    """The runtime keeps what the agent leaves in it. What we add exists only in this session."""
    why = "made for this session's mode"
    inner: dict[str, Step] = {}
    for path in start.profile.project.saves:
        if copy := own_files.kept(start, path, lambda path: None):
            why_kept = "your own copy, kept between sessions"
            inner[path] = Bind(f"{CREW}/{path}", start.open(copy), Access.WRITE, why_kept)
    composed = own_files.composed(start, lambda path: None) | {"AGENTS.md": f"{start.prompt}\n"}
    for path, content in composed.items():
        make = File if "/" in path else Mask
        inner[path] = make(target=f"{CREW}/{path}", content=content.encode(), why=why)
    for name, skill in _offered(start, skills) if skills else ():
        for path in (os.path.join(folder, name) for folder in folders):
            inner[path] = _bind(f"{CREW}/{path}", skill, skills)
    views = {path.partition("/")[0] for path in inner if "/" in path}
    start.steps += [*(Tmpfs(f"{CREW}/{view}", Access.READ, why) for view in views), *inner.values()]
    if not start.dry:
        needed = {"project", *views, *([".git"] if start.profile.project.needs_git else [])}
        _make_mount_points(start, needed, [path for path in inner if "/" not in path])


def _make_mount_points(start: Start, folders: Iterable[str], files: Iterable[str]) -> None:
    owner = start.person.uid, start.person.gid
    with closing(os.open(crews.runtime_of(start), FOLDER)) as runtime:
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


def _offered(start: Start, skills: Skills) -> Iterator[tuple[str, Opened]]:
    flags = os.O_PATH | os.O_DIRECTORY
    try:
        with closing(openat2(AT_FDCWD, skills.path, flags, resolve=RESOLVE_NO_SYMLINKS)) as folder:
            if os.fstat(folder).st_uid != skills.uid:
                raise PermissionError(0, "it has changed owner")
            names = [name for name, is_dir in tree.children(folder, "") if is_dir]
            names = [name for name in names if name.isprintable() and not name.startswith(".")]
            if len(names) > MOST_SKILLS:
                start.notices.append(
                    f"only the first {MOST_SKILLS} of the project's skills are offered"
                )
            for name in names[:MOST_SKILLS]:
                skill = start.resources.enter_context(closing(openat2(folder, name, flags)))
                yield name, Opened.of(skill)
    except OSError as error:
        start.notices.append(
            f"the project's skills in {skills.path} are left out: {error.strerror}"
        )


def _bind(target: str, skill: Opened, skills: Skills | None) -> Bind:
    is_owners = skills and skills.id_mapped and skill.info.st_uid == skills.uid
    mapped_from = skill.owner if is_owners else None
    return Bind(target, skill.source, Access.READ, "a skill of the project", mapped_from)
