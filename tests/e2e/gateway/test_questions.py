"""An administrator's three questions about a team from one file, each answered by one command."""

import time

import pytest

from agentd.protocol.secrets import Scope
from tests.rig import gated
from tests.rig.company import OWNERS, PEOPLE, Company
from tests.rig.provider import INPUT_TOKENS, OUTPUT_TOKENS

CALL = gated.CALL.replace('{"messages"', '{"model": "claude-sonnet-4-5", "messages"')
COST = (3 * INPUT_TOKENS + 15 * OUTPUT_TOKENS) / 1e6


def test_who_spent_what_what_happened_in_shop_and_who_uses_the_disk(make_daemon, provider, one_day):
    daemon = make_daemon(gated.providers_at(provider.url)).start()
    company = Company(daemon)
    company.apply()
    daemon.client().secrets.set(Scope.ACCOUNT, "company", "anthropic", "dummy-key")
    shop, website = company.projects["shop"], company.projects["website"]
    weekday = time.strftime("%A").lower()
    gated.sh(daemon, "dan", shop, f"{CALL}; {CALL}; head -c 3M /dev/zero >dump")
    gated.sh(daemon, "wen", website, f"{CALL}; head -c 5M /dev/zero >~/download")
    daemon.ctl("project", "share", "shop", "wen", "--role", "reader")

    spent = daemon.json("usage", "--by", "person", "--by", "project", "--by", "account")
    happened = daemon.json("audit", "--project", "shop", "--since", weekday, "--until", weekday)
    disk = daemon.json("disk")

    assert {(row["person"], row["project"], row["account"]): row["cost"] for row in spent} == {
        ("dan", "shop", "company"): pytest.approx(2 * COST),
        ("wen", "website", "company"): pytest.approx(COST),
    }
    story = [(record["action"], record["acting_as"]) for record in happened]
    assert story[-1] == ("share_project", None) and "wen" not in dict(story).values()
    assert story.index(("session.started", "dan")) < story.index(("session.exited", "dan"))
    assert (len(disk["people"]), len(disk["projects"])) == (len(PEOPLE), len(OWNERS))
    assert (disk["people"][0]["name"], disk["projects"][0]["name"]) == ("wen", "shop")
    assert disk["people"][0]["size"] >= 5 * 2**20 > disk["projects"][0]["size"] >= 3 * 2**20
