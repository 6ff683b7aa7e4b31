"""Tell what an agent is doing from its screen, its title and its last hook.

A session can forge all three, so the answer informs people and authorises nothing.
"""

import re
from dataclasses import dataclass

from agentd.agents.profile import Activity, ApprovalDialog, Hook, Profile, QuestionDialog, StateRule

# Input boxes and dialogs are at the bottom. The bounds also cap what a pattern can cost.
MAX_LINES = 60
MAX_COLUMNS = 500
_CHOICE = re.compile(r"(?m)^[^\w\n]*+([1-9])\. ++(?:\[(.)\] )?(.*)")


@dataclass(frozen=True)
class Observation:
    title: str
    screen: str
    hook: Hook | None

    @classmethod
    def of(cls, title: str, capture: str, hook: Hook | None) -> "Observation":
        """Without empty lines and trailing blanks, a rule holds at any size of window."""
        lines = [line[:MAX_COLUMNS].rstrip() for line in capture.split("\n") if line.strip()]
        return cls(title[:MAX_COLUMNS], "\n".join(lines[-MAX_LINES:]), hook)


@dataclass(frozen=True)
class Question:
    text: str
    choices: tuple[int, ...]
    ticked: tuple[int, ...]
    takes_several: bool
    is_review: bool
    keys: QuestionDialog


def activity(profile: Profile, observation: Observation) -> Activity:
    states = (rule.state for rule in profile.states if _holds(rule, observation))
    return next(states, Activity.UNKNOWN)


def dialog(profile: Profile, observation: Observation) -> ApprovalDialog | None:
    """The request for approval that is open, if it is of a kind that we can answer."""
    if activity(profile, observation) is not Activity.WAITING:
        return None
    return next(
        (kind for kind in profile.typing.dialogs if kind.screen.search(observation.screen)), None
    )


def question(profile: Profile, observation: Observation) -> Question | None:
    """The multiple-choice question that is open, without the choice that asks for free text."""
    if activity(profile, observation) is not Activity.WAITING or dialog(profile, observation):
        return None
    for kind in profile.typing.questions:
        if found := kind.screen.search(observation.screen):
            # The question's own text may hold a numbered list. The choices come after it.
            rows = {int(row[1]): row for row in _CHOICE.finditer(found[0])}
            is_review = bool(kind.review.search(found[0]))
            end = next((n for n in sorted(rows) if kind.own_answer.match(rows[n][3])), 10)
            boxes = {n: rows[n][2] for n in sorted(rows) if n < end and not is_review}
            ticked = tuple(n for n, box in boxes.items() if box and box != " ")
            return Question(found[0], tuple(boxes), ticked, any(boxes.values()), is_review, kind)
    return None


def has_draft(profile: Profile, observation: Observation) -> bool:
    return bool(profile.typing.draft and profile.typing.draft.search(observation.screen))


def _holds(rule: StateRule, observation: Observation) -> bool:
    if rule.hook and (observation.hook is None or rule.hook not in ("any", observation.hook)):
        return False
    if rule.title and not rule.title.search(observation.title):
        return False
    return not rule.screen or bool(rule.screen.search(observation.screen))
