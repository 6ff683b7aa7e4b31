"""From the settings, through a session's calls, to what `usage` shows."""

import pytest

from tests.rig import gated, web
from tests.rig.daemon import eventually
from tests.rig.gated import Shell, reloaded, set_key, sh

pytestmark = pytest.mark.usefixtures("one_day")

USAGE = {"input_tokens": 1000, "output_tokens": 100, "input_tokens_details": {"cached_tokens": 400}}
PRICES = """
[prices]
gpt-5 = { input = 2, output = 20, cached = 1 }
"homemade-1.5" = { input = 9, output = 9 }
"openai/homemade-1.5" = { input = 1, output = 10 }
free = { input = 0, output = 0 }
"""


def call(model, more=""):
    token = '-H "Authorization: Bearer $OPENAI_API_KEY"'
    return f"""curl -sS {token} -d '{{"model": "{model}"{more}}}' $OPENAI_BASE_URL/responses"""


def answer(connection):
    """A background response has ended by the time that somebody asks about it."""
    _, body = web.read_request(connection)
    state = {"status": "queued"} if b"background" in body else {"usage": USAGE}
    connection.sendall(web.json_reply({"id": "resp_1"} | state))


@pytest.fixture
def settings(team, project, provider):
    """The daemon's, with `answer` as the provider."""
    set_key(team, project, name="openai")
    with web.Server(answer) as server:
        text = team.config.read_text().replace(provider.url, f"http://127.0.0.1:{server.port}")
        with reloaded(team, text):
            yield text


def costs(team, project):
    rows = team.json("usage", "--by", "model", "-p", project.name)
    return {row["model"]: row["cost"] for row in rows if row["calls"]}


def test_the_settings_override_a_price_and_an_unknown_one_is_not_zero(team, project, settings):
    models = ("gpt-5", "gpt-5-mini", "homemade-1.5", "free", "unheard-of")
    with reloaded(team, settings + PRICES):
        sh(team, "bob", project, "; ".join(map(call, models)))
    assert costs(team, project) == {
        "gpt-5": pytest.approx((600 * 2 + 400 * 1 + 100 * 20) / 1e6),
        "gpt-5-mini": pytest.approx((600 * 0.25 + 400 * 0.025 + 100 * 2) / 1e6),
        "homemade-1.5": pytest.approx((1000 * 1 + 100 * 10) / 1e6),
        "free": 0,
        "unheard-of": None,
    }


def test_a_new_price_lifts_a_refusal_at_once_and_leaves_the_past_alone(team, project, settings):
    with Shell(team, "bob", project) as shell:
        assert "resp_1" in shell.run(call("homemade-1.5"))
        team.ctl("budget", "set", "-p", project.name, "--daily", "--usd", "1")
        assert "unknown_price" in shell.run(call("homemade-1.5"))
        with reloaded(team, settings + PRICES):
            assert "resp_1" in shell.run(call("homemade-1.5"))
    usage = gated.usage_of(team, project)
    assert (usage.calls, usage.unpriced_calls, usage.cost) == (2, 1, None)
    assert usage.known_cost == pytest.approx(0.002)


def test_a_background_response_is_recorded_though_its_session_ends_at_once(team, project, settings):
    queued = sh(
        team, "bob", project, call("gpt-5", ', "background": true, "max_output_tokens": 100')
    )
    assert "queued" in queued.stdout
    eventually(lambda: gated.usage_of(team, project).calls)
    usage = gated.usage_of(team, project)
    # The last poll may be too slow on a busy machine. The estimate then comes to the same.
    assert (usage.calls, usage.output_tokens) == (1, 100)
