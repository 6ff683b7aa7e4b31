import tomllib
from pathlib import Path

import pytest

from agentd.agents.activity import Observation, activity, dialog, has_draft
from agentd.agents.catalog import Catalog
from agentd.agents.profile import Activity, Hook

CATALOG = Catalog(Path("/nonexistent"))
SCREENS = {
    (path.stem, moment): saved
    for path in sorted(Path(__file__).with_name("screens").glob("*.toml"))
    for moment, saved in tomllib.loads(path.read_text()).items()
}
AGENTS = sorted({agent for agent, _ in SCREENS})


def observe(saved, above=""):
    hook = Hook(saved["hook"]) if "hook" in saved else None
    return Observation.of(saved["title"], above + saved["screen"], hook)


def verdict(agent, observation):
    profile = CATALOG.get(agent)
    state = activity(profile, observation)
    if state is Activity.IDLE and has_draft(profile, observation):
        return "idle draft"
    return "waiting dialog" if dialog(profile, observation) else state


@pytest.mark.parametrize(("agent", "moment"), SCREENS)
def test_a_saved_screen_is_read_rightly(agent, moment):
    saved = SCREENS[agent, moment]
    assert verdict(agent, observe(saved)) == saved["expect"]


@pytest.mark.parametrize("agent", [agent for agent in AGENTS if (agent, "dialog") in SCREENS])
def test_a_dialog_or_input_box_further_up_the_conversation_does_not_count(agent):
    idle, asking = SCREENS[agent, "idle"], SCREENS[agent, "dialog"]
    assert verdict(agent, observe(idle, above=asking["screen"])) == "idle"
    assert verdict(agent, observe(asking, above=idle["screen"])) == "waiting dialog"


@pytest.mark.parametrize("agent", AGENTS)
def test_a_screen_that_no_rule_knows_is_never_idle(agent):
    observation = Observation.of("", "Something new.\nContinue? [y/n]", Hook.FINISHED)
    assert verdict(agent, observation) is Activity.UNKNOWN


@pytest.mark.timeout(10)  # a thousand times what it takes, and a part of what backtracking would
@pytest.mark.parametrize("agent", AGENTS)
def test_a_screen_that_almost_fits_a_rule_everywhere_is_judged(agent):
    block = ["╹" + "▀" * 499, *["ctrl+p" * 83] * 2, *["x" * 500] * 7]
    assert verdict(agent, Observation.of("", "\n".join(block * 6), None)) is Activity.UNKNOWN
