from types import SimpleNamespace

import pytest

from agentd.errors import TimedOut
from agentd.features.logins.account_usage import UsageViews


async def test_a_cli_that_shows_no_prompt_is_not_started_again_at_once(monkeypatch):
    starts = []

    async def hang(_, account):
        starts.append(account)
        raise TimedOut("no_prompt", "it showed no prompt", "sign in again")

    monkeypatch.setattr(UsageViews, "_ask_cli", hang)
    views = UsageViews(shared=None, runner=None, lender=None, tasks=None)
    for _ in range(3):
        with pytest.raises(TimedOut, match="no prompt"):
            await views.collect(SimpleNamespace(id=1))
    assert len(starts) == 1
