import pytest
from playwright.sync_api import expect

from agentd.protocol.groups import AddGroup
from agentd.protocol.projects import AddProject, ChangeProject, Kind
from agentd.protocol.sessions import StartSession
from tests.e2e.console.team import HOSTILE, agreeing, expect_only_text, post, press
from tests.rig import gated
from tests.rig.daemon import unique


def test_an_owner_stops_a_session_measures_the_disk_and_shares(daemon, shop, tab_of):
    (shop.project.path / "big").write_bytes(b"x" * 3 * 2**20)
    group = shop.root.groups.add(AddGroup(unique("support"), (shop.reader, "bob"))).name
    request = StartSession(shop.name, argv=("sleep", "600"), name="review")
    session = daemon.client(shop.reader).sessions.start(request)
    page = agreeing(tab := tab_of(shop.owner), "/projects")
    expect(page.get_by_role("listitem")).to_contain_text(["1 live"])
    tab.check_looks("projects")
    page.get_by_role("link", name=shop.name).click()
    press(page, "Measure")
    expect(page.locator("#disk")).to_contain_text("Folder3.0 MiB")
    tab.check_looks("project")
    press(page, "Stop")
    expect(page.locator("#sessions")).to_contain_text("stopped")
    assert shop.root.sessions.get(session.id).stopped_by == shop.owner

    page.get_by_role("link", name="Members").click()
    page.get_by_label("Person or @group").fill(HOSTILE)
    press(page, "Share")
    expect(page.get_by_role("alert").locator("code")).to_contain_text("agentctl person")
    expect(page.locator("#planted")).to_have_count(0)
    page.get_by_label("Person or @group").fill(f"@{group}")
    page.get_by_label("Role").select_option("editor")
    press(page, "Share")
    expect(page.locator("#share")).to_contain_text("can now plant code")
    expect(page.locator("#member-bob")).to_contain_text(f"Through @{group}")
    assert shop.info().editors == ("bob", shop.reader)
    tab.check_looks("members")
    press(page.locator(f"#member-{shop.reader}"), "Remove")
    expect(page.locator("#toast")).to_contain_text("still has the role editor")
    press(page.locator(f"#group-{group}"), "Make reader")
    expect(page.locator("#member-bob .badge")).to_have_text("reader")
    press(page.locator(f"#group-{group}"), "Remove")
    expect(page.get_by_role("listitem")).to_have_count(1)
    assert shop.info().members == ()


def test_an_owner_changes_settings_that_a_reader_only_sees(daemon, shop, tab_of):
    address, unedited = f"/projects/{shop.name}/settings", "left\u202e as it is"
    shop.root.projects.change(shop.name, ChangeProject(prompts={"": unedited}))
    page = agreeing(tab := tab_of(shop.owner), address)
    ceiling = '\n[network]\nceiling = ["*.example.org"]\n'
    with gated.reloaded(daemon, daemon.config.read_text() + ceiling):
        page.get_by_label("Host", exact=True).fill("a.example.org, b.example.org")
        press(page, "Allow")
        press(page.locator('[id="host-a.example.org"]'), "Remove")
        expect(page.locator("#hosts li")).to_contain_text(["b.example.org"])
        expect(page.locator("#hosts li")).to_have_count(1)
    press(page, "Let me read")
    expect(page.locator("#privacy")).to_contain_text("The owner can read")
    page.get_by_label("It reaches them").select_option("private")
    press(page, "Save prompt")
    expect(page.locator("#prompts")).to_contain_text("Saved")
    assert (shop.info().instructions, shop.info().prompts) == ("private", {"": unedited})
    expect(page.locator("form[aria-busy]")).to_have_count(0)

    page.get_by_label("What agents are told").fill(HOSTILE)
    page.get_by_label("Hidden").fill("../outside")
    press(page, "Save paths")
    expect(page.get_by_role("alert")).to_contain_text("not a path inside the project")
    page.get_by_label("Hidden").fill(f" .env \n\n{HOSTILE}")
    press(page, "Save paths")
    expect(page.locator("#guards")).to_contain_text("Saved")
    with page.expect_response(f"**/{shop.name}/prompts"):
        press(page, "Save prompt")
    info = shop.info()
    assert (info.prompts, info.hide, info.owner_reads) == ({"": HOSTILE}, (".env", HOSTILE), True)
    page.get_by_label("API key").fill("dummy-project-key")
    press(page, "Save key")
    expect(page.locator("#secret-anthropic")).to_be_visible()
    expect_only_text(page)
    tab.check_looks("settings")

    page = (tab := tab_of(shop.reader)).open(address)
    expect_only_text(page)
    tab.check_looks("settings-of-a-reader")
    for name in ("Settings", "Members", "Overview"):
        page.get_by_role("link", name=name).click()
        expect(page.locator(".tabs [aria-current]")).to_have_text(name)
        expect(page.locator("#main form")).to_have_count(0)
    assert post(page, f"/projects/{shop.name}/members", member=shop.reader, role="editor") == 403
    assert post(page, f"/projects/{shop.name}/guards") == 403
    assert shop.info() == info


@pytest.mark.slow
def test_a_crew_has_guests_and_a_prompt_for_each_mode(daemon, shop, tab_of):
    request = AddProject(unique("crew"), str(daemon.folder()), shop.owner, Kind.CREW)
    crew = shop.root.projects.add(request).name
    page = tab_of(shop.owner).open(f"/projects/{crew}/members")
    page.get_by_role("textbox", name="Project").fill(shop.name)
    press(page, "Add guest")
    press(page.locator(f"#guest-{shop.name}"), "Remove")
    expect(page.locator("#guests li")).to_have_count(0)
    page.get_by_role("link", name="Settings").click()
    page.get_by_label("in the mode run").fill("Be brief.")
    press(page, "Save prompt")
    expect(page.locator("#prompts")).to_contain_text("Saved")
    assert shop.root.projects.get(crew).prompts == {"run": "Be brief."}


def test_a_stranger_finds_no_project(shop, tab_of):
    page = (tab := tab_of(shop.stranger)).open("/projects")
    expect(page.locator("#main")).to_contain_text("You are in no project yet")
    for part in ("", "/members", "/settings"):
        expect(tab.open(f"/projects/{shop.name}{part}").locator("h1")).to_have_text("Not found")
    tab.check_looks("no-project")
