"""People of a test's own, who have spent nothing and are in no other project."""

from playwright.sync_api import expect

from agentd.protocol.people import AddPerson
from agentd.protocol.projects import ChangeProject
from tests.rig.daemon import unique

HOSTILE = "<b id=planted>\"'&amp;</textarea></title><img src=x>"


class Shop:
    def __init__(self, daemon):
        self.root = daemon.client()
        self.owner, self.reader, self.stranger, self.admin = (
            self.root.people.add(AddPerson(unique(stem), admin=stem == "ada")).name
            for stem in ("olga", "rita", "sam", "ada")
        )
        self.project = daemon.add_project("alice", readers=[self.reader])
        self.name = self.project.name
        self.root.projects.change(self.name, ChangeProject(owner=self.owner))

    def info(self):
        return self.root.projects.get(self.name)


def agreeing(tab, path):
    """The page, on which every question is answered with yes."""
    tab.page.on("dialog", lambda dialog: dialog.accept())
    return tab.open(path)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def expect_only_text(page):
    expect(page.locator("#main")).to_contain_text(HOSTILE)
    expect(page.locator("#planted, #main img, #main [style]")).to_have_count(0)


def post(page, address, **fields):
    """What a page that is out of date would send. Returns the status."""
    script = """async ([address, fields]) =>
        (await (await import("/static/connection.js")).request(address, fields)).status"""
    return page.evaluate(script, [address, [*map(list, fields.items())]])
