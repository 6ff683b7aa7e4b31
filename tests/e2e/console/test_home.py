from playwright.sync_api import expect


def test_home_follows_ones_sessions_across_a_restart_of_the_daemon(daemon, project, tab_of):
    tab = tab_of("alice")
    page = tab.open("/")
    daemon.run("alice", project, "sleep", "600", options=("-n", "first"))
    expect(page.get_by_role("link", name="first")).to_be_visible()
    daemon.restart()
    daemon.run("alice", project, "sleep", "600", options=("-n", "second"))
    expect(page.get_by_role("link", name="second")).to_be_visible()
    tab.check_looks("home")
