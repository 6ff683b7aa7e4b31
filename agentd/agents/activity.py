"""Tell what an agent is doing from its screen, its title and its last hook.

A session can forge all three, so the answer informs people and authorises nothing.
"""

from dataclasses import dataclass

from agentd.agents.profile import Activity, Dialog, Hook, Profile, Rule

# Input boxes and dialogs are at the bottom. The bounds also cap what a pattern can cost.
MAX_LINES = 60
MAX_COLUMNS = 500


@dataclass(frozen=True)
class Sight:
    title: str
    screen: str
    hook: Hook | None

    @classmethod
    def of(cls, title: str, capture: str, hook: Hook | None) -> "Sight":
        """Without empty lines and trailing blanks, a rule holds at any size of window."""
        lines = [line[:MAX_COLUMNS].rstrip() for line in capture.split("\n") if line.strip()]
        return cls(title[:MAX_COLUMNS], "\n".join(lines[-MAX_LINES:]), hook)


def activity(profile: Profile, sight: Sight) -> Activity:
    states = (rule.state for rule in profile.states if _holds(rule, sight))
    return next(states, Activity.UNKNOWN)


def dialog(profile: Profile, sight: Sight) -> Dialog | None:
    """The request for approval that is open, if it is of a kind that we can answer."""
    if activity(profile, sight) is not Activity.WAITING:
        return None
    return next((kind for kind in profile.typing.dialogs if kind.screen.search(sight.screen)), None)


def has_draft(profile: Profile, sight: Sight) -> bool:
    return bool(profile.typing.draft and profile.typing.draft.search(sight.screen))


def _holds(rule: Rule, sight: Sight) -> bool:
    if rule.hook and (sight.hook is None or rule.hook not in ("any", sight.hook)):
        return False
    if rule.title and not rule.title.search(sight.title):
        return False
    return not rule.screen or bool(rule.screen.search(sight.screen))
