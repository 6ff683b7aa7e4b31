"""Who may ask for more than the settings give: the owner up to a ceiling, or an administrator."""

from agentd.errors import Forbidden
from agentd.people.callers import Caller
from agentd.projects.registry import Project


def require_right_to(
    action: str, caller: Caller, project: Project | None, *, within_ceiling: bool, setting: str
) -> None:
    """`setting` names the ceiling, for whoever finds it in the way."""
    if caller.admin:
        return
    if not within_ceiling:
        cause = f"only an administrator may {action}: it is beyond {setting} in the settings"
        raise Forbidden("over_ceiling", cause, f"ask one to do it, or to raise {setting}")
    if project is None or project.owner != caller.uid:
        cause = f"only the project's owner or an administrator may {action}"
        raise Forbidden(
            "not_owner", cause, "ask one of them; `agentctl project show` names the owner"
        )
