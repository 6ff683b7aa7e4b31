"""The registered projects, and who has a role in them. People are known by their slot's uid."""

import json
import os
import sqlite3
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

from agentd.errors import Conflict, Invalid, NotFound
from agentd.kernel.beneath import AT_FDCWD, RESOLVE_NO_SYMLINKS, closing, openat2
from agentd.projects.folders import Opened, within
from agentd.projects.settings import ProjectSettingsStore
from agentd.protocol.projects import Kind, Role
from agentd.protocol.text import as_name, check_name


@dataclass(frozen=True)
class GroupRole:
    role: Role
    members: frozenset[int]


@dataclass(frozen=True)
class Project:
    id: int
    name: str
    kind: Kind
    owner: int
    path: str
    folder_inode: int
    folder_uid: int
    own_roles: Mapping[int, Role]
    """Those that people were given by name."""
    group_roles: Mapping[str, GroupRole]
    """By the group's name."""
    clone_of: str | None = None
    """The URL, if it is a job's clone. That is found by name, but is in no list."""

    @property
    def members(self) -> dict[int, Role]:
        """Everybody but the owner who has a role, by name or through a group."""
        uids = set(self.own_roles).union(*(held.members for held in self.group_roles.values()))
        return {uid: role for uid in uids - {self.owner} if (role := self.role_of(uid))}

    def role_of(self, uid: int | None) -> Role | None:
        """The strongest of their own and their groups'."""
        if uid is None:
            return None
        if uid == self.owner:
            return Role.OWNER
        roles = filter(None, (self.own_roles.get(uid), *self.groups_of(uid).values()))
        return max(roles, key=lambda role: role.strength, default=None)

    def groups_of(self, uid: int) -> dict[str, Role]:
        return {name: held.role for name, held in self.group_roles.items() if uid in held.members}

    def open(self, until: ExitStack) -> Opened:
        """Open the folder, provided that it is still the one that was registered."""
        remedy = (
            f"put it back, or have its owner run `agentctl project set {self.name} --path PATH`"
        )
        flags = os.O_PATH | os.O_DIRECTORY
        try:
            descriptor = openat2(AT_FDCWD, self.path, flags, resolve=RESOLVE_NO_SYMLINKS)
        except OSError as error:
            cause = f"cannot open {self.path}, the folder of {self.name}: {error.strerror}"
            raise Conflict("folder_missing", cause, remedy) from error
        opened = Opened.of(until.enter_context(closing(descriptor)))
        # Not the device number: that may change with a reboot.
        if (opened.info.st_ino, opened.info.st_uid) != (self.folder_inode, self.folder_uid):
            cause = f"{self.path} was replaced or given away since it was registered as {self.name}"
            raise Conflict("folder_changed", cause, remedy)
        return opened


class Viewer(Protocol):
    """A caller."""

    @property
    def uid(self) -> int | None: ...
    @property
    def admin(self) -> bool: ...
    def reaches(self, project_id: int) -> bool: ...


class Projects:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.settings = ProjectSettingsStore(database)

    def all(self) -> list[Project]:
        return self._select("WHERE clone_of IS NULL ORDER BY name")

    def by_id(self, project: int) -> Project | None:
        return next(iter(self._select("WHERE id = ?", project)), None)

    def named(self, name: str) -> Project | None:
        return next(iter(self._select("WHERE name = ?", name)), None)

    def get(self, name: str, uid: int | None, *, admin: bool = False) -> Project:
        """The project, if that person may know of it."""
        for project in self._select("WHERE name = ?", name):
            if admin or project.role_of(uid):
                return project
        raise _not_found(name)

    def find(self, viewer: Viewer, name: str) -> Project:
        """The project, if this caller may know of it."""
        project = self.get(name, viewer.uid, admin=viewer.admin)
        if not viewer.reaches(project.id):
            raise _not_found(name)
        return project

    def visible_to(self, viewer: Viewer) -> list[Project]:
        reached = (project for project in self.all() if viewer.reaches(project.id))
        return [project for project in reached if viewer.admin or project.role_of(viewer.uid)]

    def holding(self, path: str) -> list[Project]:
        """The projects that `path` lies in, innermost first."""
        prefix = "substr(? || '/', 1, length(path) + 1) = path || '/'"
        return self._select(f"WHERE {prefix} ORDER BY length(path) DESC", path)

    def beneath(self, path: str) -> list[Project]:
        """The projects whose folders lie strictly inside `path`."""
        folder = path.rstrip("/")
        return self._select("WHERE path > ? AND path < ?", f"{folder}/", f"{folder}0")

    def add(
        self, name: str, kind: Kind, owner: int, folder: Opened, clone_of: str | None = None
    ) -> Project:
        """Register a folder. Repeating the same request changes nothing."""
        check_name(name, "project")
        for existing in self._select("WHERE name = ?", name):
            if (existing.path, existing.owner, existing.kind) == (folder.path, owner, kind):
                return existing
            cause = f"there is already a project called {name}"
            raise Conflict("project_exists", cause, "choose another name")
        self._check_folder(folder, owner, None)
        inode, uid = str(folder.info.st_ino), folder.info.st_uid
        with self._database:
            self._database.execute(
                "INSERT INTO projects (name, kind, owner, path, folder_inode, folder_uid, clone_of)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                (name, kind, owner, folder.path, inode, uid, clone_of),
            )
        return self.get(name, owner)

    def unused_name(self, path: str) -> str:
        stem = as_name(os.path.basename(path))
        taken = {project.name for project in self.all()}
        candidates = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
        return next(name for name in candidates if name not in taken)

    def move(self, project: Project, folder: Opened) -> None:
        self._check_folder(folder, project.owner, project)
        with self._database:
            self._database.execute(
                "UPDATE projects SET path = ?, folder_inode = ?, folder_uid = ? WHERE id = ?",
                (folder.path, str(folder.info.st_ino), folder.info.st_uid, project.id),
            )

    def hand_over(self, project: Project, owner: int) -> None:
        with self._database:
            self._database.execute(
                "UPDATE projects SET owner = ? WHERE id = ?", (owner, project.id)
            )
            self.settings.owner_changed(project.id)
        self.set_role(project, owner, None)

    def set_role(self, project: Project, uid: int, role: Role | None) -> None:
        with self._database:
            key = project.id, uid
            self._database.execute("DELETE FROM members WHERE project = ? AND person = ?", key)
            if role:
                self._database.execute("INSERT INTO members VALUES (?, ?, ?)", (*key, role))

    def set_group_role(self, project: Project, group_id: int, role: Role | None) -> None:
        with self._database as database:
            key = project.id, group_id
            database.execute("DELETE FROM group_roles WHERE project = ? AND group_id = ?", key)
            if role:
                database.execute("INSERT INTO group_roles VALUES (?, ?, ?)", (*key, role))

    def remove(self, project: Project) -> None:
        with self._database:
            self._database.execute("DELETE FROM projects WHERE id = ?", (project.id,))

    def _check_folder(self, folder: Opened, owner: int, itself: Project | None) -> None:
        if not folder.is_folder:
            raise Invalid("bad_path", f"{folder.path} is not a folder", "name the project's folder")
        for other in (*self.holding(folder.path), *self.beneath(folder.path)):
            if itself and other.id == itself.id:
                continue
            if other.path == folder.path:
                cause = f"{folder.path} is already registered"
                raise Conflict("folder_taken", cause, "use that project, or ask to have it shared")
            if other.owner != owner:
                relation = "lies in" if within(folder.path, other.path) else "holds"
                cause = f"{folder.path} {relation} somebody else's project"
                raise Conflict("folder_taken", cause, "register a folder of its own")

    def _select(self, condition: str, *values: object) -> list[Project]:
        rows = self._database.execute(f"SELECT * FROM projects {condition}", values).fetchall()
        return [self._project(row) for row in rows]

    def _project(self, row: sqlite3.Row) -> Project:
        own = "SELECT person, role FROM members WHERE project = ?"
        of_groups = """
            SELECT name, role, (
                SELECT json_group_array(person) FROM group_members WHERE group_id = groups.id
            )
            FROM group_roles JOIN groups ON id = group_id WHERE project = ? ORDER BY name
        """
        return Project(
            id=row["id"],
            name=row["name"],
            kind=Kind(row["kind"]),
            owner=row["owner"],
            path=row["path"],
            folder_inode=int(row["folder_inode"]),
            folder_uid=row["folder_uid"],
            clone_of=row["clone_of"],
            own_roles={uid: Role(role) for uid, role in self._database.execute(own, (row["id"],))},
            group_roles={
                name: GroupRole(Role(role), frozenset(json.loads(members)))
                for name, role, members in self._database.execute(of_groups, (row["id"],))
            },
        )


def _not_found(name: str) -> NotFound:
    return NotFound(
        "no_such_project",
        f"there is no project {name!r} that is shared with you",
        "see `agentctl project list`, or ask its owner to run `agentctl project share`",
    )
