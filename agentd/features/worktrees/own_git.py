"""A worktree is checked out with the git that the person would use, and with their filters."""

import os
from contextlib import ExitStack, suppress

from agentd.confine.plan import Access, File, Step
from agentd.errors import AgentdError
from agentd.people import toolchains
from agentd.people.callers import Caller
from agentd.people.slots import Person
from agentd.projects import git
from agentd.projects.git import entry_points
from agentd.projects.git.settings import HostSettings
from agentd.sessions.grants import Grants

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


def mounts(
    person: Person, host: HostSettings, grants: Grants, until: ExitStack
) -> tuple[list[Step], dict[str, str]]:
    """The steps and the variables for that. Nothing comes from the home, which sessions write."""
    steps: list[Step] = [
        File(f"{git.FOLDER}/{name}", os.fsencode(text), "the host's git settings")
        for name, text in entry_points.files(host, None).items()
    ]
    path, environment = [], {"GIT_CONFIG_NOSYSTEM": "0", "GIT_CONFIG_SYSTEM": entry_points.SYSTEM}
    for name in () if person.suspended else person.toolchains or ():
        with suppress(AgentdError):  # a session's start says why it is left out
            opened, bind = grants.check(Caller.of(person), name, Access.READ, "a toolchain", until)
            found = toolchains.inspect(opened.path, opened.descriptor, is_folder=opened.is_folder)
            steps.append(bind)
            path += found.path
            environment |= found.environment
    return steps, environment | {"PATH": ":".join((*path, *_SYSTEM_PATH))}
