from playwright.sync_api import expect

from agentd.console.pages.audit import PAGE
from agentd.protocol.projects import ChangeProject, Role
from tests.e2e.console.team import HOSTILE, expect_only_text, press


def test_an_owner_pages_through_their_projects_records_and_misses_none(daemon, shop, tab_of):
    for _ in range(PAGE + 5):
        daemon.client(shop.owner).projects.share(shop.name, shop.reader, Role.READER)
    wanted = shop.root.audit.records(project=shop.name, person=shop.owner, action="share")
    page = (tab := tab_of(shop.owner)).open("/audit")
    page.get_by_label("Person").fill(shop.owner)
    page.get_by_label("Action").fill("share")
    page.get_by_label("From").fill("1h")
    press(page, "Filter")
    expect(page.get_by_role("link", name="Older records")).to_have_attribute(
        "href",
        f"/audit?person={shop.owner}&project={shop.name}&action=share&since=1h"
        f"&before={wanted[5].number}",
    )
    shown = page.locator(".log li").evaluate_all("all => all.map(each => each.id)")
    page.get_by_role("link", name="Older records").click()
    expect(page.locator(".log li")).to_have_count(5)
    shown += page.locator(".log li").evaluate_all("all => all.map(each => each.id)")
    assert shown == [f"record-{each.number}" for each in reversed(wanted)]
    expect(page.get_by_role("link", name="Older records")).to_have_count(0)

    page.get_by_label("From").fill("the other day")
    press(page, "Filter")
    expect(page.get_by_role("alert")).to_contain_text("is not a day or a time")
    expect(page.get_by_label("From")).to_have_value("the other day")
    expect(tab.open("/audit?until=2001-01-01").locator("#main")).to_contain_text("No record")


def test_an_administrator_reads_all_as_text_and_others_nothing(shop, tab_of):
    shop.root.projects.change(shop.name, ChangeProject(hide=(HOSTILE,)))
    page = (tab := tab_of(shop.admin)).open("/audit")
    page.locator("summary", has_text="change_project").first.click()
    expect(page.locator("[open]")).to_contain_text("</textarea></title><img src=x>")
    expect(page.locator("#planted, #main img")).to_have_count(0)
    press(page, "Verify the log")
    expect(page.locator("#verify")).to_contain_text("The log is intact")
    tab.check_looks("audit")
    page.locator("[open]").get_by_role("link", name=shop.name).click()
    expect(page.get_by_label("Project")).to_have_value(shop.name)
    expect_only_text(tab.open(f"/audit?session={HOSTILE.replace('&', '%26')}"))

    for person, refusal in ((shop.reader, "Not allowed"), (shop.stranger, "Not found")):
        tab = tab_of(person)
        expect(tab.open("/audit").locator("#main")).to_contain_text("You own no project")
        expect(tab.open(f"/audit?project={shop.name}").locator("h1")).to_have_text(refusal)
