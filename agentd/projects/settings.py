"""The settings that a project's owner has saved for all its sessions."""

import json
import re
import sqlite3
import time
from dataclasses import dataclass, field

from agentd.errors import Invalid, TooLarge
from agentd.projects.skills import Skills
from agentd.protocol import wire
from agentd.protocol.sharing import Mode, Route

# Private instructions may be passed as one argument, and Linux limits that to 128 KiB.
MAX_PROMPT = 100_000


def checked_prompt(text: str) -> str:
    if "\0" in text or re.search("[\ud800-\udfff]", text):
        raise Invalid("bad_prompt", "the prompt is not plain text", "save it as UTF-8")
    if len(text.encode()) > MAX_PROMPT:
        cause = f"the prompt is longer than {MAX_PROMPT} bytes"
        raise TooLarge("prompt_too_long", cause, "move the details into skills")
    return text.replace("\r\n", "\n").strip()


@dataclass(frozen=True)
class ProjectSettings:
    """Stored as JSON, so a field that is added later needs a default.

    Prompts and skills are by mode. The key "" serves every mode that has none of its own.
    """

    prompts: dict[str, str] = field(default_factory=dict)
    skills: dict[str, Skills] = field(default_factory=dict)
    instructions: Route | None = None
    protect: tuple[str, ...] = ()
    unprotect: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    owner_reads: bool = False

    def prompt_for(self, mode: Mode | None) -> str:
        return self.prompts.get(mode or "", self.prompts.get("", ""))

    def skills_for(self, mode: Mode | None) -> Skills | None:
        return self.skills.get(mode or "", self.skills.get(""))

    def route(self, *, private_daemon: bool) -> Route:
        """A private daemon defaults to PRIVATE: its user's own editor would show the block."""
        return self.instructions or (Route.PRIVATE if private_daemon else Route.BLOCK)


class ProjectSettingsStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def of(self, project: int) -> ProjectSettings:
        query = "SELECT record FROM project_customs WHERE project = ?"
        row = self._database.execute(query, (project,)).fetchone()
        return wire.decode(ProjectSettings, json.loads(row[0])) if row else ProjectSettings()

    def save(self, project: int, settings: ProjectSettings) -> None:
        with self._database:
            since = self.owner_reads_since(project) or time.time()
            self._database.execute(
                "INSERT OR REPLACE INTO project_customs VALUES (?, ?, ?)",
                (
                    project,
                    json.dumps(wire.encode(settings)),
                    since if settings.owner_reads else None,
                ),
            )

    def owner_reads_since(self, project: int) -> float | None:
        query = "SELECT owner_reads_since FROM project_customs WHERE project = ?"
        return next((since for (since,) in self._database.execute(query, (project,))), None)

    def owner_changed(self, project: int) -> None:
        """People were told that the last owner could read their sessions, and not this one."""
        with self._database:
            self._database.execute(
                "UPDATE project_customs SET owner_reads_since = ?"
                " WHERE project = ? AND owner_reads_since IS NOT NULL",
                (time.time(), project),
            )
