import pytest
from playwright.sync_api import expect

from agentd.errors import Unauthorized
from tests.e2e.console.team import agreeing, post, press

KEY = "dummy-key-of-mine"
STORED = "JSON.stringify([localStorage, sessionStorage])"


def test_a_token_is_shown_once_and_a_key_never(daemon, shop, tab_of):
    tab = tab_of(shop.reader, permissions=["clipboard-read", "clipboard-write"])
    page = agreeing(tab, "/me")
    page.get_by_label("API key").fill(KEY)
    assert KEY not in page.evaluate(STORED)
    page.keyboard.press("Enter")
    expect(page.locator("#secret-anthropic")).to_be_visible()
    expect(page.get_by_label("API key")).to_have_value("")
    assert [each.holder for each in daemon.client(shop.reader).secrets.all()] == [shop.reader]

    page.get_by_label("Name").fill("ci")
    page.get_by_label("Expires").select_option("1 day")
    page.get_by_text("Limit it to some projects").click()
    page.get_by_label(shop.name).check()
    press(page, "Create token")
    expect(page.locator("#tokens li")).to_contain_text(shop.name)
    press(page, "Copy")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    token = page.evaluate("navigator.clipboard.readText()")
    [info] = daemon.by_token(token).tokens.all()
    life = round(info.expires_at - info.created_at)
    assert (info.name, info.scope, info.projects, life) == ("ci", "read", (shop.name,), 86400)
    tab.check_looks("me")
    everything = tab.open("/me").content() + page.evaluate(STORED)
    assert token not in everything and KEY not in everything

    press(page, "Revoke")
    expect(page.locator("#tokens li")).to_have_count(0)
    with pytest.raises(Unauthorized):
        daemon.by_token(token).daemon.status()
    press(page, "Remove")
    expect(page.locator("#secret-anthropic")).to_have_count(0)


def test_one_browser_signs_another_out_and_then_itself(daemon, shop, tab_of):
    other = tab_of(shop.stranger).open("/me")
    page = agreeing(tab_of(shop.stranger), "/me")
    press(page.locator("#browsers"), "Sign out")
    expect(other.locator("h1")).to_have_text("Sign in to agentd")
    press(page.locator(".heading"), "Sign out")
    expect(page.locator("h1")).to_have_text("Sign in to agentd")
    assert daemon.client(shop.stranger).tokens.all() == []


def test_a_link_does_not_turn_a_browser_into_somebody_elses(console, daemon, shop, tab_of):
    page = tab_of(shop.owner).open("/")
    page.goto(console.link(shop.stranger, "/me"))
    expect(page.get_by_role("alert")).to_contain_text(f"signed in as {shop.owner}")
    expect(page.locator("nav .me")).to_contain_text(shop.owner)
    assert daemon.client(shop.stranger).tokens.all() == []


def test_an_address_sends_the_key_to_no_other_host(shop, tab_of):
    expect(tab_of(shop.owner).open("//example.org/me").locator("h1")).to_have_text("Not found")


def test_only_an_administrator_suspends(shop, tab_of):
    owners = tab_of(shop.owner).open("/people")
    expect(owners.locator(f"#person-{shop.reader}")).to_have_text(shop.reader)
    assert post(owners, "/people/suspend", person=shop.reader) == 403

    page = agreeing(tab := tab_of(shop.admin), "/me")
    expect(page.locator("#browsers li")).to_have_count(1)
    page.get_by_role("link", name="Projects").click()
    page.get_by_role("link", name="People").click()
    press(row := page.locator(f"#person-{shop.owner}"), "Suspend")
    expect(row).to_contain_text("suspended")
    expect(owners.get_by_role("alert")).to_contain_text("suspended")
    assert not shop.root.people.get(shop.reader).suspended
    tab.check_looks("people")
