"""The pages of jobs and schedules, in a real browser."""

from playwright.sync_api import expect

from tests.rig.console import button
from tests.rig.jobs import HELD, Desk, go, turn

HOSTILE = "<img src=x onerror=alert(1)>"


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def test_a_batch_is_submitted_followed_retried_and_cancelled(daemon, project, tab_of):
    other = daemon.add_project("bob", {"ok": "", "go": ""})
    tab = tab_of("bob")
    page = tab.open(f"/jobs?project={other.name}")
    expect(page.get_by_text("No job matches")).to_be_visible()
    link(page, "New jobs").click()
    page.get_by_label(project.name, exact=True).check()
    page.get_by_label("Run by").select_option("shell")
    page.get_by_label("Prompt or command").fill(f"echo '{HOSTILE}'\n{HELD}")
    page.get_by_label("Check", exact=True).fill("ls ok")
    page.get_by_label("Repositories").fill("ftp://example.org/shop.git")
    button(page, "Submit").click()
    expect(page.get_by_role("alert")).to_contain_text("https://")
    tab.check_looks("new-jobs")
    page.get_by_label("Repositories").clear()
    button(page, "Submit").click()

    batch = page.get_by_role("article")
    expect(batch).to_contain_text("1 running, 1 succeeded")
    tab.check_looks("jobs")
    [job] = daemon.client("bob").jobs.all(project=project.name)
    home = (second := tab_of("bob")).open("/").locator(f"#job-{job.id}")
    expect(home).to_contain_text("running")
    owners = tab_of("alice").open(f"/jobs?project={project.name}")
    owners.locator(f"#job-{job.id} a").click()
    expect(owners.get_by_text("This job is bob's")).to_be_visible()
    expect(owners.locator("main")).not_to_contain_text("echo")

    go(project)
    expect(home).to_contain_text("cannot access")
    second.check_looks("home-jobs")
    expect(batch).to_contain_text("1 succeeded, 1 failed")
    (project.path / "go").unlink()
    button(batch, "Retry 1").click()
    page.locator(f"#job-{job.id} a").click()
    expect(page.locator("#about")).to_contain_text("running")
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Cancel").click()
    expect(page.locator("#attempts .badge")).to_have_text(["cancelled", "failed"])
    expect(owners.locator("#about")).to_contain_text("cancelled")
    tab.check_looks("job")
    link(page, "Attempt 1").click()
    expect(page.locator("#output pre")).to_have_text(HOSTILE)
    expect(page.locator("#check")).to_contain_text("cannot access")


def test_a_turn_shows_its_reply_its_transcript_and_a_patch_to_apply(daemon, tab_of):
    project = daemon.add_project("alice", {"notes.txt": "old\n"})
    commit = (
        "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm a"
    )
    daemon.sh("alice", project, commit)
    reply = f"**Done** {HOSTILE}"
    text = f"py: Path('notes.txt').write_text('new\\n'); print({reply!r})"
    job = Desk(daemon).run(turn(daemon, project, text), project)
    tab = tab_of("alice")
    page = tab.open(f"/jobs/{job.id}")
    expect(page.locator("#reply strong")).to_have_text("Done")
    expect(page.locator("#reply")).to_contain_text(HOSTILE)
    tab.check_looks("job-reply")
    link(page, "Transcript").click()
    expect(page.get_by_role("log").locator("strong")).to_have_text("Done")
    tab.check_looks("job-transcript")
    link(page, "Patch").click()
    expect(page.locator("#patch .added")).to_have_text("+new")
    assert (project.path / "notes.txt").read_text() == "old\n"
    button(page, "Apply").click()
    expect(page.locator("#apply")).to_contain_text("Changed 1 file")
    tab.check_looks("job-patch")
    assert (project.path / "notes.txt").read_text() == "new\n"


def test_a_schedule_is_added_run_paused_and_removed(daemon, project, tab_of):
    tab = tab_of("bob")
    page = tab.open(f"/schedules/new?project={project.name}")
    page.get_by_label("Name").fill("nightly")
    page.get_by_label("Cron expression").fill("0 3 1 1 *")
    page.get_by_label("Time zone").fill("Mars/Olympus")
    page.get_by_label("Run by").select_option("shell")
    page.get_by_label("Prompt or command").fill(f"echo '{HOSTILE}'")
    button(page, "Add").click()
    expect(page.get_by_role("alert")).to_contain_text("Mars/Olympus")
    tab.check_looks("new-schedule")
    page.get_by_label("Time zone").fill("Europe/Paris")
    button(page, "Add").click()
    expect(page.locator("#facts time")).to_have_count(5)
    expect(page.locator("#facts")).to_contain_text(HOSTILE)
    tab.check_looks("schedule")
    assert "next: nightly in " in daemon.ctl("top", person="bob").stderr
    button(page, "Run now").click()
    expect(page.get_by_role("article")).to_contain_text("1 succeeded")

    link(page, "Schedules").click()
    row = page.locator("#schedules li")
    expect(row).to_contain_text("succeeded")
    tab.check_looks("schedules")
    owners = tab_of("alice").open(f"/schedules?project={project.name}").locator("#schedules li")
    expect(owners).not_to_contain_text("echo")
    button(owners, "Pause").click()
    button(row, "Resume").click()
    expect(row).to_contain_text("next")
    page.once("dialog", lambda dialog: dialog.accept())
    button(row, "Remove").click()
    expect(page.get_by_text("No schedules")).to_be_visible()
