"""Who owns a project's files on disk. agentd never changes that, so it says how to."""

import shlex

from agentd.people import accounts
from agentd.people.slots import Person
from agentd.projects.registry import Project
from agentd.protocol.people import ProjectFiles


def after_removal(project: Project, removed: Person, owner: Person) -> ProjectFiles:
    """`owner` is the project's owner now."""
    account = accounts.by_uid(project.folder_uid)
    whose = f"uid {account.uid}" + ("" if account.name.isdecimal() else f" ({account.name})")
    text = f"{owner.name} owns {project.name}; its files in {project.path} belong to {whose}"
    commands: tuple[str, ...] = ()
    if account.uid == owner.login_uid:
        text += f", which is {owner.name}'s Unix account, so there is nothing to do"
    elif account.uid != removed.login_uid or account.uid == 0:
        text += ", and so will what sessions write there; that can stay as it is"
    else:
        text += f", so {removed.name}'s Unix account can still read and change them"
        if owner.login_uid is None:
            text += f"; {owner.name} has no Unix account to give them to, so lock that one"
        else:
            text += f"; to give them to {owner.name}, stop the project's sessions and run as root"
            commands = _commands(project, owner.login_uid)
    return ProjectFiles(project.name, project.path, owner.name, account.uid, text, commands)


def _commands(project: Project, uid: int) -> tuple[str, ...]:
    """A folder that has changed hands must be registered again."""
    name = accounts.by_uid(uid).name
    new = f"{uid}:{uid}" if name.isdecimal() else f"{name}:"  # with the account's own group
    return (
        shlex.join(["chown", "-R", f"--from={project.folder_uid}", new, project.path]),
        shlex.join(["agentctl", "project", "set", project.name, "--path", project.path]),
    )
