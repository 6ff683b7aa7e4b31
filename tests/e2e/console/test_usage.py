import csv
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from agentd.gateway.messages import Spent
from agentd.gateway.usage_store import Payer, UsageStore
from agentd.protocol.budgets import Period, Unit
from agentd.protocol.secrets import Scope
from agentd.store.database import FILE_NAME, open_database
from tests.e2e.console.team import HOSTILE, agreeing, expect_only_text, post, press
from tests.rig import gated


def spend_in_the_past(daemon, shop):
    """$1 to $20 on as many days up to yesterday, and two calls that have no price."""
    uid, today = shop.root.people.get(shop.owner).uid, datetime.now(UTC).date()
    payer = Payer(shop.name, uid, shop.owner, 0, shop.name, None, None)
    calls = [(ago, f"model-{n}", ago / 2) for ago in range(1, 21) for n in (0, 1 + ago % 7)]
    with closing(open_database(daemon.state / FILE_NAME)) as database:
        for ago, model, cost in (*calls, (3, HOSTILE, 0), (25, "=1+1", 0)):
            day = (today - timedelta(ago)).isoformat()
            counts = {"calls": 1, "priced": int(cost > 0), "input": 1000, "cost": cost}
            spent = Spent(session=shop.name, provider="openai", day=day, **counts)
            spent = spent.model_copy(update={"model": model})  # which the gateway would not pass
            UsageStore(database).enter_calls(payer, "run", spent)


def test_spend_is_charted_and_downloaded_and_an_unknown_price_is_not_zero(daemon, shop, tab_of):
    spend_in_the_past(daemon, shop)
    page = (tab := tab_of(shop.owner)).open("/usage")
    expect(page.get_by_role("img", name="by project: $210.00 + unknown in all")).to_be_visible()
    page.get_by_role("table", name="By project").get_by_role("link", name=shop.name).click()
    expect(page.get_by_role("row", name="=1+1").get_by_role("cell").first).to_have_text("unknown")
    expect(page.locator("svg .unknown")).to_have_count(2)
    expect_only_text(page)
    tab.check_looks("usage")
    page.get_by_text("Show as a table").click()
    days = page.get_by_role("table", name="By day")
    expect(days.get_by_role("cell", name="$3.00 + unknown")).to_be_visible()

    with page.expect_download() as download:
        press(page, "Download CSV")
    rows = [*csv.DictReader(download.value.path().read_text().splitlines())]
    assert {row["model"] for row in rows if not row["cost"]} == {f"'{HOSTILE}", "'=1+1"}
    assert sum(float(row["known_cost"]) for row in rows) == 210

    page.get_by_role("link", name="90 days").click()
    page.get_by_role("link", name="Tokens").click()
    expect(page.get_by_role("img", name="Tokens for each week")).to_be_visible()
    tab.check_looks("usage-by-week")
    page.get_by_label("First day").fill("2999-01-01")
    press(page, "Show")
    expect(page.get_by_role("alert")).to_contain_text("after its last day")

    for person in (shop.reader, shop.stranger):
        page = tab_of(person).open(f"/usage?project={shop.name}")
        expect(page.locator("#main")).to_contain_text("Nothing was used")


@pytest.mark.slow
def test_a_budget_shows_real_calls_and_only_who_may_changes_it(daemon, shop, provider, tab_of):
    page = agreeing(tab := tab_of(shop.owner), f"/usage?project={shop.name}&unit=tokens")
    with gated.reloaded(daemon, daemon.config.read_text() + gated.providers_at(provider.url)):
        gated.set_key(daemon, shop.project)
        gated.sh(daemon, shop.reader, shop.project, gated.CALL)
    used = gated.usage_of(daemon, shop.project).tokens
    form = page.get_by_role("form", name="Set a budget")
    form.locator("[name=holder]").select_option(f"project:{shop.name}")
    form.locator("[name=unit]").select_option("tokens")
    form.locator("[name=period]").select_option("daily")
    form.get_by_label("Limit").fill("plenty")
    press(form, "Set budget")
    expect(form.get_by_role("alert")).to_contain_text("is not a number of tokens")
    form.get_by_label("Limit").fill(str(2 * used))
    press(form, "Set budget")
    expect(page.locator("figcaption")).to_contain_text(f"Budget of {2 * used} tokens a day")
    # Read after the page was, so that a midnight in between changes nothing.
    [budget] = daemon.client(shop.owner).budgets.all()
    expect(page.get_by_role("meter")).to_have_js_property("value", budget.used / (2 * used))

    shop.root.budgets.set(Scope.PERSON, shop.owner, Period.MONTHLY, Unit.USD, 0)
    locked = page.get_by_role("listitem").filter(has_text="set by an administrator")
    expect(locked).to_contain_text("spent")
    expect(locked.get_by_role("button")).to_have_count(0)
    page.locator("#budgets").scroll_into_view_if_needed()
    tab.check_looks("budgets")

    readers = tab_of(shop.reader).open(f"/projects/{shop.name}")
    expect(readers.get_by_role("meter")).to_have_count(1)
    expect(readers.get_by_role("button")).to_have_count(0)
    named = {"holder": f"project:{shop.name}", "period": "daily", "unit": "tokens"}
    assert post(readers, "/budgets/remove", **named) == 403
    press(page, "Remove")
    expect(page.get_by_role("meter")).to_have_count(1)
