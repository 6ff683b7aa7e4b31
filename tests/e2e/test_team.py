"""A whole team comes from one file, wholly or not at all."""

import copy
import sqlite3
import tomllib
from contextlib import closing
from itertools import takewhile
from pathlib import Path

import pytest
import tomli_w

from agentd.errors import AgentdError
from agentd.protocol.groups import AddGroup, LimitInfo
from agentd.protocol.projects import AddProject, ChangeProject
from agentd.protocol.secrets import Scope
from agentd.protocol.team import BAD_FILE, MAX_FILE_SIZE
from tests.rig.company import GROUPS, OWNERS, PEOPLE, Company
from tests.rig.daemon import LOGINS, Daemon, eventually, unique
from tests.rig.folders import hold, sh
from tests.rig.scratch import scratch_as_root

EXAMPLE = Path(__file__).parents[2] / "etc" / "team.toml"


@pytest.fixture(scope="module")
def shared_company():
    with scratch_as_root() as path:
        company = Company(Daemon(path).start())
        try:
            company.apply()
            yield company
        finally:
            company.daemon.close()


@pytest.fixture
def company(shared_company):
    """A test may change its `tables`, and apply them. The team is pruned back afterwards."""
    tables = copy.deepcopy(shared_company.tables)
    yield shared_company
    shared_company.tables = tables
    sessions = shared_company.daemon.client().sessions
    for session in sessions.all():
        sessions.stop(session.id, grace=0)
    apply(shared_company, prune=True)


def apply(company, person=None, **options):
    """Quicker than the command."""
    return company.daemon.client(person).team.apply(tomli_w.dumps(company.tables), **options)


def keys(changes):
    return [f"{change.action} {change.key}" for change in changes]


def refusal(call, *arguments, **options):
    with pytest.raises(AgentdError) as refused:
        call(*arguments, **options)
    return refused.value


def stored(daemon):
    """Every row of the database, and the names of the homes."""
    with closing(sqlite3.connect(f"file:{daemon.state}/agentd.db?mode=ro", uri=True)) as database:
        return list(database.iterdump()), sorted(daemon.state.glob("homes/*"))


def events_until_now(daemon):
    root, marker = daemon.client(), unique("marker")
    root.groups.add(AddGroup(marker))
    root.groups.remove(marker)
    with closing(root.daemon.events(0)) as stream:
        events = takewhile(lambda event: event.data.get("group") != marker, stream)
        return [event for event in events if not str(event.data.get("group")).startswith("marker")]


def test_25_people_and_8_projects_come_from_one_file_in_one_command(make_daemon):
    company = Company(daemon := make_daemon().start())
    root, empty = daemon.client(), stored(daemon)

    foreseen = company.apply("--dry-run")
    assert stored(daemon) == empty
    made = company.apply()

    *changes, summary = made.stdout.splitlines()
    assert foreseen.stdout.splitlines() == [*changes, "38 changes to make; this was a dry run"]
    assert summary == "38 changes made" and "+ people.yusuf" in changes
    assert made.stderr.count("can now plant code in one or more of ") == 1
    assert sorted(person.name for person in root.people.all()) == sorted(PEOPLE)
    assert {each.name: each.owner for each in root.projects.all()} == OWNERS
    assert (len(PEOPLE), len(OWNERS)) == (25, 8)
    assert {each.name: each.members for each in root.groups.all()} == GROUPS
    shop = root.projects.get("shop")
    assert (shop.editors, shop.readers) == (GROUPS["developers"][1:], GROUPS["support"])
    assert shop.owner_reads and shop.prompts[""].startswith("Run the tests.\nNever")
    hosts = {each.host for each in root.network.project_hosts("shop")}
    assert hosts == {"api.example.org", "*.cdn.example.org"}
    assert root.people.get("yusuf").limits["sessions_per_person"] == LimitInfo(2, "@interns")
    assert root.people.get("carol").account == "company"
    budgets = {(each.holder, each.limit) for each in root.budgets.all()}
    assert budgets == {("bob", 300), ("company", 2000), ("shop", 500), ("shop", 50_000_000)}
    script = "touch $USER 2>/dev/null; echo ran $RAILS_ENV"
    ran = [sh(daemon, who, company.projects["shop"], script).stdout for who in ("omar", "priya")]
    assert ran == ["ran test\n", "ran\n"]
    assert {path.name for path in company.projects["shop"].path.iterdir()} == {"README", "omar"}
    assert len(root.audit.records(action="team.added")) == 38


def test_a_second_run_changes_nothing(company):
    events, before = events_until_now(company.daemon), stored(company.daemon)
    again = company.apply()
    assert (again.stdout, again.stderr) == ("no changes\n", "")
    assert apply(company, prune=True).changes == ()
    assert stored(company.daemon) == before and events_until_now(company.daemon) == events


def test_a_failure_half_way_leaves_nothing_changed(company):
    daemon, tables = company.daemon, company.tables
    session = hold(daemon, "dan", company.projects["shop"])
    tables["people"]["zoe"] = {"login": ""}
    tables["people"]["bob"]["budget"]["monthly"]["usd"] = 1
    tables["groups"]["developers"]["members"].remove("dan")
    tables["projects"]["shop"]["hosts"] = ["other.example.org"]
    tables["projects"]["annual"] = {"path": str(daemon.folder()), "owner": "zoe"}
    assert len(apply(company, prune=True, dry_run=True).changes) == 6
    # Only the host can tell that this is wrong, and all of the above is written by then.
    tables["projects"]["wiki"] = {"path": str(daemon.base / "missing"), "owner": "zoe"}
    events, before = events_until_now(daemon), stored(daemon)

    said = daemon.refused("apply", company.save(), "--prune")

    assert f"{company.file}: projects.wiki.path: " in said and "nothing was changed" in said
    assert stored(daemon) == before and events_until_now(daemon) == events
    assert daemon.client().sessions.get(session.id).ended_by is None
    assert sh(daemon, "dan", company.projects["shop"], "cat README").stdout == "shop"


def test_a_database_that_fails_half_way_leaves_nothing_changed(company):
    daemon = company.daemon
    company.tables["people"]["zoe"] = {"login": ""}
    company.tables["projects"]["data"]["budget"] = {"daily": {"usd": 5}}
    before, log = stored(daemon), daemon.log.read_text()
    with closing(sqlite3.connect(daemon.state / "agentd.db")) as database:
        fail = "SELECT raise(ROLLBACK, 'the disk broke')"
        database.execute(f"CREATE TRIGGER fails AFTER INSERT ON budgets BEGIN {fail}; END")
        try:
            refusal(apply, company)
        finally:
            database.execute("DROP TRIGGER fails")
    eventually(lambda: "the disk broke" in daemon.log.read_text())  # it follows the answer
    daemon.log.write_text(log)  # this traceback was expected
    assert stored(daemon) == before


def test_only_prune_takes_away_and_it_deletes_nobodys_data(company):
    daemon, whole, root = company.daemon, copy.deepcopy(company.tables), company.daemon.client()
    shop, data, tables = company.projects["shop"], company.projects["data"], company.tables
    (notes := daemon.home("yusuf") / "notes").write_text("mine")
    sessions = [
        hold(daemon, "yusuf", company.projects["website"]),
        *(hold(daemon, "dan", project) for project in (data, shop)),
    ]
    del tables["people"]["yusuf"], tables["projects"]["data"], tables["people"]["bob"]["budget"]
    tables["groups"]["interns"]["members"].remove("yusuf")
    tables["projects"]["shop"]["hosts"].remove("api.example.org")

    kept = apply(company)
    assert kept.changes == ()
    assert "people.yusuf.suspended: false -> true" in company.apply().stdout.partition("--prune")[2]
    ending = (
        f"2 sessions: dan's {sessions[1].name} in data and yusuf's {sessions[0].name} in website"
    )
    assert kept.notices == ()
    assert apply(company, prune=True, dry_run=True).notices == (f"this would stop {ending}",)
    assert len(root.sessions.all()) == 3

    pruned = apply(company, prune=True)
    assert (pruned.changes, pruned.notices) == (kept.kept, (f"this stopped {ending}",))
    assert keys(kept.kept) == [
        "remove people.bob.budget.monthly.usd",
        "change people.yusuf.suspended",
        "remove groups.interns.members",
        "remove projects.data.editors",
        "remove projects.data.readers",
        "remove projects.shop.hosts",
    ]
    assert [each.id for each in root.sessions.all()] == [sessions[2].id]
    assert "api.example.org" not in {each.host for each in root.network.hosts(sessions[2].id)}
    assert root.people.get("yusuf").suspended and notes.read_text() == "mine"
    assert sh(daemon, "bob", data, "cat README").stdout == "data"
    assert apply(company, prune=True).changes == ()

    company.tables = whole
    apply(company)
    assert sh(daemon, "yusuf", company.projects["website"], "cat ~/notes").stdout == "mine"
    assert "api.example.org" in {each.host for each in root.network.hosts(sessions[2].id)}


def test_what_the_file_states_is_set_in_one_run_and_those_concerned_are_told(company):
    daemon, tables = company.daemon, company.tables
    seen = len(events_until_now(daemon))
    people, projects = tables["people"], tables["projects"]
    people["bob"]["login"], people["carol"]["login"] = people["carol"]["login"], LOGINS["bob"]
    people["bob"]["limits"]["timeout"] = "90m"
    tables["groups"]["interns"]["members"].append("priya")
    projects["shop"] |= {"owner": "dan"}
    projects["shop"]["defaults"] |= {"provider": "anthropic", "account": "company"}
    projects["infra"] |= {"editors": [], "readers": ["@developers"]}

    applied = apply(company)

    root = daemon.client()
    assert root.people.get("bob").login == str(LOGINS["carol"])
    assert root.people.get("bob").limits["timeout"].value == 5400
    assert (root.projects.get("shop").owner, root.projects.get("infra").editors) == ("dan", ())
    [warning] = applied.notices
    assert warning.startswith("priya can now plant code in website")
    events = events_until_now(daemon)[seen:]
    told = {(e.person, e.project, e.data["role"]) for e in events if e.type == "project.shared"}
    assert {("priya", "website", "editor"), ("erin", "infra", "reader")} <= told
    assert apply(company).changes == ()


def test_a_routine_run_does_not_lift_a_suspension_that_was_made_by_hand(company):
    people = company.daemon.client().people
    people.suspend("dan")
    applied = apply(company, prune=True)
    assert people.get("dan").suspended and "people.dan.suspended = false" in applied.notices[0]
    company.tables["people"]["dan"]["suspended"] = False
    apply(company)
    assert not people.get("dan").suspended


@pytest.mark.parametrize("key", ["path", "skills"])
def test_a_link_that_an_owner_plants_does_not_get_them_an_administrators_rights(company, key):
    daemon, bob = company.daemon, company.daemon.client("bob").projects
    name, named, private = unique("linked"), daemon.folder("bob") / "named", daemon.folder("carol")
    named.mkdir()
    table = {"path": str(daemon.folder("bob")), "owner": "bob", key: str(named)}
    file = tomli_w.dumps({"projects": {name: table}})
    daemon.client().team.apply(file)
    bob.change(name, ChangeProject(path=str(daemon.folder("bob")), skills={"": ""}))
    named.rmdir()
    named.symlink_to(private)

    refusals = [refusal(daemon.client().team.apply, file)]
    assert str(private) not in str(bob.remove(name))
    refusals.append(refusal(daemon.client().team.apply, file))

    for refused in refusals:
        assert refused.code == BAD_FILE and refused.cause.startswith(f"projects.{name}.{key}: ")
        assert f"leads through a link to {private}" in refused.cause


@pytest.mark.parametrize("owner", [{"owner": "carol"}, {}])
def test_who_takes_a_projects_name_first_does_not_get_the_files_folder(company, owner):
    daemon, bob, name = company.daemon, company.daemon.client("bob").projects, unique("payroll")
    own = bob.add(AddProject(name, str(daemon.folder("bob"))))
    file = tomli_w.dumps({"projects": {name: {"path": str(daemon.folder("carol")), **owner}}})

    refused = refusal(daemon.client().team.apply, file)

    assert refused.code == BAD_FILE and f"{name} is bob's project in {own.path}" in refused.cause
    assert bob.remove(name).path == own.path


def test_only_administrators_apply_and_export_and_none_locks_themselves_out(company):
    bob, alice = company.daemon.client("bob").team, company.daemon.client("alice").team
    refused = [refusal(bob.export), refusal(bob.apply, ""), refusal(bob.apply, "", dry_run=True)]
    assert {each.code for each in refused} == {"not_admin"}
    for key in ("admin = false", "suspended = true", "login = ''"):
        assert "lock yourself out" in refusal(alice.apply, f"[people.alice]\n{key}").cause
    assert refusal(alice.apply, "# nothing\n", prune=True).code == BAD_FILE
    pruned = keys(alice.apply("[people.bob]", prune=True, dry_run=True).changes)
    assert "change people.dan.suspended" in pruned
    assert not [key for key in pruned if "people.alice" in key]


def test_an_export_holds_no_secret_and_gives_the_same_team_here_and_elsewhere(company, make_daemon):
    daemon, root = company.daemon, company.daemon.client()
    root.secrets.set(Scope.PROJECT, "shop", "DEPLOY", "hunter2-secret")
    company.tables["projects"]["shop"]["defaults"]["env"]["DATABASE"] = "db://u:hunter2@db"
    shown = company.apply().stdout
    daemon.ctl("project", "defaults", "infra", "--idle", "1h", person="bob")

    exported = daemon.ctl("export")

    assert "DATABASE" in shown and "DATABASE" in exported.stderr
    assert "hunter2" not in shown + exported.stdout + str(root.audit.records(limit=10_000))
    assert tomllib.loads(exported.stdout)["projects"]["infra"]["defaults_by"] == {
        "bob": {"idle": "1h"}
    }
    assert daemon.ctl("apply", "-", "--prune", input=exported.stdout).stdout == "no changes\n"
    whole, other = root.team.export(env_values=True).toml, make_daemon().start().client().team
    other.apply(whole)
    assert other.export(env_values=True).toml == whole and "db://u:hunter2@db" in whole
    root.secrets.remove(Scope.PROJECT, "shop", "DEPLOY")


MISTAKES = {
    "[people.bob\n": ("not TOML", "line 1"),
    "[peple.zoe]": ("peple", "did you mean people?"),
    "people = ['zoe']": ("people", "must be a table"),
    "[people.'Zoe Z']": ('people."Zoe Z"', "name"),
    "[people.zoe]\nadmin = 'yes'": ("people.zoe.admin", "true or false"),
    "[people.zoe]\nlogin = 'no-such-login'": ("people.zoe.login", "no account called"),
    f"[people.zoe]\nlogin = {LOGINS['bob']}": ("people.zoe.login", "already bob's"),
    "[people.bob]\naccount = 'other'": ("people.bob.account", "other"),
    "[people.bob]\nlimits.memory = 'lots'": ("people.bob.limits.memory", "lots"),
    "[people.bob]\nbudget.daily = 5": ("people.bob.budget.daily", "{ usd = 200 }"),
    "[people.bob]\nbudget.daily.usd = -5": ("people.bob.budget.daily.usd", "0"),
    "default_account = 'other'": ("default_account", "other"),
    "[groups.all]\nmembers = ['alcie']": ("groups.all.members", "did you mean alice?"),
    "[groups.all]\nmembers = ['@interns']": ("groups.all.members", "only a person"),
    "[groups.all]\nmembers = 'bob'": ("groups.all.members", "a list"),
    "[accounts.other]": ("accounts.other", "managers = "),
    "[projects.wiki]\nowner = 'bob'": ("projects.wiki.path", "missing"),
    "[projects.shop]\neditors = ['@develpers']": ("projects.shop.editors", "@developers?"),
    "[projects.shop]\neditors = ['alice']": ("projects.shop.editors", "leave the owner out"),
    "[projects.shop]\neditors = ['sam']\nreaders = ['sam']": ("projects.shop.readers", "both"),
    "[projects.shop]\nowner = 'zoe'": ("projects.shop.owner", "add [people.zoe]"),
    "[projects.shop]\nkind = 'crew'": ("projects.shop.kind", "cannot change"),
    "[projects.shop]\nhosts = ['not a host']": ("projects.shop.hosts", "not a host"),
    "[projects.shop]\nrun.prompt = 'Hello'": ("projects.shop.run.prompt", "only a Crew"),
    "[projects.shop]\ndefaults.agent = 'hal'": ("projects.shop.defaults.agent", "hal"),
    "[projects.shop]\ndefaults.env.PATH = '/x'": ("projects.shop.defaults.env.PATH", "steer"),
}


def test_a_mistake_gets_its_key_and_its_cause(company):
    team = company.daemon.client().team
    for text, (key, cause) in MISTAKES.items():
        refused = refusal(team.apply, text)
        [line] = refused.cause.split("\n")
        assert refused.code == BAD_FILE and line.startswith(f"{key}: ") and cause in line, text
    several = "[people.zoe]\nadmn = true\n[groups.all]\nmembers = ['zoe', 'nobody']"
    lines = refusal(team.apply, several).cause.split("\n")
    assert [line.partition(":")[0] for line in lines] == ["people.zoe.admn", "groups.all.members"]
    assert refusal(team.apply, "#" * (MAX_FILE_SIZE + 1)).code == "team_file_too_large"


def test_changes_are_shown_on_a_terminal_that_lacks_a_letter(company):
    company.tables["people"]["dan"]["git_name"] = "Dan Zoë"
    shown = company.apply("--dry-run", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "~ people.dan.git_name: dan -> Dan Zo\\xeb\n" in shown


def test_the_example_gives_the_same_team_however_it_was_saved(make_daemon):
    daemon = make_daemon().start()
    clean = EXAMPLE.read_text()
    for name in ("shop", "handbook"):
        clean = clean.replace(f"/srv/{name}", str(daemon.folder()))
    file = daemon.base / "team.toml"
    file.write_text(clean.rstrip(), encoding="utf-8-sig", newline="\r\n")
    foreseen = daemon.client().team.apply(clean, dry_run=True).changes

    assert len(daemon.json("apply", file)["changes"]) == len(foreseen) == 10

    assert daemon.client().team.apply(clean, prune=True).changes == ()
