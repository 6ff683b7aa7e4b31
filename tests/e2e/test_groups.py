"""Groups hold roles and limits, and a session ends with the right that it rested on."""

import sqlite3
from contextlib import closing

import pytest

from agentd.errors import AgentdError
from agentd.protocol.defaults import Defaults
from agentd.protocol.grants import AddGrant
from agentd.protocol.groups import LIMITS, AddGroup, ChangeGroup, LimitInfo
from agentd.protocol.logins import AddAccount
from agentd.protocol.people import AddPerson, ChangePerson
from agentd.protocol.projects import AddProject, ChangeProject, Member, Role
from agentd.protocol.sessions import NO_ACCOUNT, StartSession
from tests.rig.daemon import TIMEOUT, unique
from tests.rig.folders import hold, sh

MIB = 2**20
REVOKED = "access_revoked"


@pytest.fixture
def group(team):
    """Makes groups, and returns each as `@name`. They and bob's limits go when the test ends."""
    root = team.client()

    def make(*members, **limits):
        return "@" + root.groups.add(AddGroup(unique("group"), members, limits)).name

    before = {each.name for each in root.groups.all()}
    yield make
    for name in {each.name for each in root.groups.all()} - before:
        root.groups.remove(name)
    root.people.change("bob", ChangePerson(limits=dict.fromkeys(LIMITS)))


def endings(daemon, *sessions):
    return [daemon.client().sessions.get(session.id).ended_by for session in sessions]


def refusal(call, *arguments, **options):
    with pytest.raises(AgentdError) as refused:
        call(*arguments, **options)
    return refused.value


def test_a_group_is_made_shared_with_changed_and_removed_from_the_command_line(team, group):
    name, project = unique("developers"), unique("shop")
    team.ctl("group", "add", name, "--member", "alice", "--member", "bob", "--timeout", "8h")
    added = team.ctl(
        *("project", "add", project, team.folder("alice")),
        *("--editor", f"@{name}", "--reader", "carol"),
        person="alice",
    )
    assert f"@{name} (bob)" in added.stdout and f"@{name} can now plant code" in added.stderr

    joined = team.ctl("group", "set", name, "--add", "carol", "--unset", "timeout", "--disk", "9G")
    assert f"carol can now plant code in {project}" in joined.stderr
    listed = team.ctl("group", "list").stdout
    assert all(text in listed for text in ("alice, bob, carol", f"{project} (editor)", "disk 9G"))
    assert f"@{name} (bob, carol)" in team.ctl("project", "list", person="carol").stdout
    shown = team.ctl("person", "show", "bob").stdout
    assert f"disk 9G (@{name})" in shown and "timeout" not in shown

    removed = team.ctl("group", "remove", name)
    assert f"carol still has the role reader in {project}, by name" in removed.stderr
    assert team.client().projects.get(project).editors == ()


def test_a_persons_role_is_the_strongest_of_their_own_and_their_groups(team, group):
    editors, readers = group("bob"), group("alice", "bob", "carol")
    project = team.add_project(editors=[editors], readers=["bob", readers])

    info = team.client("carol").projects.get(project.name)

    assert (info.owner, info.editors, info.readers) == ("alice", ("bob",), ("carol",))
    assert info.groups == {editors[1:]: Role.EDITOR, readers[1:]: Role.READER}
    assert info.members == (
        Member("bob", Role.EDITOR, Role.READER, tuple(sorted((editors[1:], readers[1:])))),
        Member("carol", Role.READER, None, (readers[1:],)),
    )
    script = "touch $USER 2>/dev/null; echo ran"
    assert [sh(team, who, project, script).stdout for who in ("bob", "carol")] == ["ran\n"] * 2
    assert [path.name for path in project.path.iterdir()] == ["bob"]


@pytest.mark.parametrize("how", ["leaves", "group removed", "unshared"])
def test_losing_a_groups_role_ends_the_sessions_that_depended_on_it_and_no_other(team, group, how):
    root, developers = team.client(), group("alice", "bob", "carol")
    shop = team.add_project(editors=[developers, "carol"])
    wiki = team.add_project(editors=[group("bob")])
    dependent = hold(team, "bob", shop)
    others = [hold(team, "alice", shop), hold(team, "carol", shop), hold(team, "bob", wiki)]

    if how == "leaves":
        answer = root.groups.change(developers, ChangeGroup(members=()))
    elif how == "group removed":
        answer = root.groups.remove(developers)
    else:
        answer = root.projects.unshare(shop.name, developers)

    assert answer.notices[-1] == f"this stopped 1 session: bob's {dependent.name} in {shop.name}"
    assert endings(team, dependent, *others) == [REVOKED, None, None, None]
    assert refusal(hold, team, "bob", shop).code == "no_such_project"


def test_who_falls_back_to_reader_keeps_only_what_they_began_as_one(team, group):
    developers = group()
    project = team.add_project(editors=[developers], readers=["bob"])
    as_reader = hold(team, "bob", project)
    team.client().groups.change(developers, ChangeGroup(add=("bob",)))
    as_editor, planning = hold(team, "bob", project), hold(team, "bob", project, plan=True)

    team.client().projects.share(project.name, developers, Role.READER)

    assert endings(team, as_reader, as_editor, planning) == [None, REVOKED, REVOKED]


def test_unsharing_somebody_whom_a_group_keeps_in_says_so_and_ends_nothing(team, group):
    developers = group("bob")
    project = team.add_project(editors=["bob", "carol", developers])
    bobs, carols = hold(team, "bob", project), hold(team, "carol", project)

    said = team.ctl("project", "unshare", project.name, "bob", "carol", person="alice").stderr

    kept = f"bob still has the role editor in {project.name}, through {developers}"
    stopped = f"this stopped 1 session: carol's {carols.name} in {project.name}"
    assert said == f"agentctl: {kept}\nagentctl: {stopped}\n"
    assert endings(team, bobs, carols) == [None, REVOKED]


def test_one_command_shares_with_all_or_none_and_warns_once(team, group):
    project, developers = team.add_project(), group()
    share = team.client("alice").projects.set_roles
    mistyped = {"bob": Role.EDITOR, "@nobody": Role.EDITOR}
    assert refusal(share, project.name, mistyped).code == "no_such_group"
    assert team.client().projects.get(project.name).members == ()

    sharing = ("project", "share", project.name, "bob", "carol", developers, "--role", "editor")
    [warning] = team.ctl(*sharing, person="alice").stderr.splitlines()

    assert f"bob, carol and {developers} can now plant code in {project.name}" in warning


def test_a_hand_over_ends_the_old_owners_grants_of_that_project(team, group):
    developers = group("alice", "carol")
    given, kept = team.add_project(editors=[developers]), team.add_project()
    as_owner, unrelated = hold(team, "alice", given), hold(team, "alice", kept)
    granted, granted_later = (
        hold(team, "alice", kept, read=(str(given.path),)),
        hold(team, "alice", kept),
    )
    team.client("alice").grants.add(granted_later.id, AddGrant(str(given.path)))
    carols = hold(team, "carol", given)

    info = team.client().projects.change(given.name, ChangeProject(owner="bob"))

    assert endings(team, as_owner, granted, granted_later) == [REVOKED] * 3
    assert endings(team, unrelated, carols) == [None, None]
    kept_role, stopped = info.notices
    assert kept_role == f"alice still has the role editor in {given.name}, through {developers}"
    assert stopped.startswith("this stopped 3 sessions: ")


def test_leaving_a_group_ends_the_use_of_its_account(team, project, group):
    root, name, users = team.client(), unique("account"), group("bob", "carol")
    root.accounts.add(AddAccount(name, managers=("alice",), users=(users,)))
    try:
        [info] = [each for each in team.client("bob").accounts.all() if each.name == name]
        assert (info.users, info.groups, info.everyone) == (("bob", "carol"), (users[1:],), False)
        using = [hold(team, who, project, account=name) for who in ("bob", "carol")]
        without = hold(team, "bob", project)

        root.groups.change(users, ChangeGroup(remove=("bob",)))

        assert endings(team, *using, without) == [REVOKED, None, None]
        assert refusal(hold, team, "bob", project, account=name).code == "no_such_account"
    finally:
        root.accounts.remove(name)


def test_whoever_joins_or_leaves_hears_of_their_role(team, group):
    developers = group()
    project, root = team.add_project(editors=[developers]), team.client()
    with closing(team.client("bob").daemon.events()) as events:
        root.groups.change(developers, ChangeGroup(add=("bob",)))
        root.groups.change(developers, ChangeGroup(remove=("bob",)))
        shared = (event for event in events if event.project == project.name)
        assert [next(shared).data["role"] for _ in range(2)] == ["editor", None]


def test_a_removed_persons_namesake_inherits_no_group_and_no_limit(team, group):
    root = team.client()
    name = root.people.add(AddPerson(unique("leaver"))).name
    developers = group(name)
    project = team.add_project(editors=[developers])
    root.people.change(name, ChangePerson(limits={"tasks": 50}))
    root.people.remove(name)

    namesake = root.people.add(AddPerson(name))
    root.people.remove(name)

    assert namesake.groups == () and "tasks" not in namesake.limits
    assert root.groups.get(developers).members == root.projects.get(project.name).editors == ()


def test_only_administrators_change_groups_and_limits_and_others_see_only_their_own(team, group):
    developers, bob, carol = group("bob", tasks=50), team.client("bob"), team.client("carol")
    project = team.add_project(editors=[developers])
    for call, *arguments in (
        (bob.groups.add, AddGroup("mine")),
        (bob.groups.change, developers, ChangeGroup(add=("carol",))),
        (bob.groups.remove, developers),
        (bob.people.change, "bob", ChangePerson(limits={"tasks": 5000})),
    ):
        assert refusal(call, *arguments).code == "not_admin"

    inside, outside = bob.groups.get(developers), carol.groups.get(developers)
    assert (inside.roles, inside.limits) == ({project.name: Role.EDITOR}, {"tasks": 50})
    assert (outside.members, outside.roles, outside.limits) == (("bob",), {}, None)
    assert bob.people.get("bob").limits["tasks"] == LimitInfo(50, developers)
    assert carol.people.get("bob").limits is None


def test_a_mistake_is_refused_and_changes_nothing(team, project, group):
    root, developers = team.client(), group("bob")
    new, folder = unique("project"), str(team.folder("alice"))
    before = root.groups.all(), root.projects.all(), root.people.get("bob")
    for code, call, *arguments in (
        ("bad_name", root.groups.add, AddGroup("two words")),
        ("group_exists", root.groups.add, AddGroup(developers, ("carol",))),
        ("no_such_person", root.groups.add, AddGroup("nested", (developers,))),
        ("no_such_person", root.groups.change, developers, ChangeGroup(add=("carol", "nobody"))),
        ("bad_members", root.groups.change, developers, ChangeGroup(add=("bob",), remove=("bob",))),
        ("no_such_limit", root.groups.change, developers, ChangeGroup((), limits={"sessions": 1})),
        ("out_of_range", root.people.change, "bob", ChangePerson(git_name="B", limits={"cpu": 0})),
        ("no_such_group", root.groups.remove, "nobody"),
        ("bad_role", root.projects.share, project.name, developers, Role.OWNER),
        ("no_such_person", root.projects.add, AddProject(new, folder, developers)),
        ("no_such_group", root.projects.add, AddProject(new, folder, "alice", editors=("@no",))),
    ):
        assert refusal(call, *arguments).code == code, arguments
    assert (root.groups.all(), root.projects.all(), root.people.get("bob")) == before


def test_a_session_gets_its_persons_limit_and_not_even_an_owner_goes_above_it(team, group):
    interns, project = group("bob", tmp_size=2 * MIB), team.add_project("bob", editors=["carol"])
    size = "stat -f -c '%b %S' /tmp | awk '{print $1 * $2 / 2^20}'"
    assert [sh(team, who, project, size).stdout for who in ("bob", "carol")] == ["2\n", "4096\n"]
    assert sh(team, "bob", project, size, tmp_size=MIB).stdout == "1\n"

    refused = refusal(hold, team, "bob", project, tmp_size=3 * MIB)
    assert refused.code == "over_ceiling"
    assert refused.cause == f"3M is over the tmp_size limit of {interns}, which is 2M"
    assert f"`agentctl group set {interns[1:]} --tmp-size`" in refused.remedy

    team.ctl("person", "set", "bob", "--tmp-size", "5G")  # above the settings' too
    assert sh(team, "bob", project, size).stdout == "5120\n"
    team.ctl("person", "set", "bob", "--unset", "tmp-size")
    assert sh(team, "bob", project, size).stdout == "2\n"


def test_a_saved_default_does_not_lift_a_persons_limit(team, project, group):
    interns = group("bob", memory=256 * MIB)
    team.client().projects.set_defaults(project.name, Defaults(memory=512 * MIB))
    request = StartSession(project.name, argv=("true",))

    alices, bobs = (team.client(who).sessions.policy(request) for who in ("alice", "bob"))

    assert (alices.limits["memory"], bobs.limits["memory"]) == (512 * MIB, 256 * MIB)
    assert any(f"the memory limit of {interns}" in notice for notice in bobs.notices)


def test_a_groups_number_of_sessions_is_for_each_member_and_its_refusal_names_it(
    team, project, group
):
    interns = group("bob", "carol", sessions_per_person=1)
    for person in ("bob", "carol", "alice", "alice"):
        hold(team, person, project)
    refused = refusal(hold, team, "bob", project)
    assert refused.code == "too_many_sessions" and interns in refused.cause


@pytest.mark.parametrize(
    ("name", "value", "script"),
    [
        ("disk", MIB, "echo ready; while sleep 0.1; do head -c 1M /dev/zero; done >~/big"),
        ("ptys", 3, "exec 3</dev/ptmx 4</dev/ptmx 5</dev/ptmx 6</dev/ptmx; echo ready; sleep 600"),
    ],
    ids=["disk", "ptys"],
)
def test_a_new_limit_on_a_person_reaches_their_running_sessions(team, name, value, script):
    root = team.client()
    person = root.people.add(AddPerson(unique("newcomer"))).name
    try:
        project = team.add_project(editors=[person])
        session = team.client(person).sessions.start(
            StartSession(project.name, argv=("sh", "-c", script))
        )
        team.screen_with(session.id, "ready")

        root.people.change(person, ChangePerson(limits={name: value}))

        ended = root.sessions.wait(session.id, timeout=TIMEOUT)
        assert ended.ended_by == name
        assert any(f"the {name} limit of {person}" in notice for notice in ended.notices)
    finally:
        root.people.remove(person)


def test_a_daemon_that_died_before_it_could_stop_a_session_stops_it_at_its_next_start(make_daemon):
    daemon = make_daemon().start().add_people()
    daemon.client().groups.add(AddGroup("developers", ("bob", "carol")))
    project = daemon.add_project(editors=["@developers"])
    bobs, carols = hold(daemon, "bob", project), hold(daemon, "carol", project)
    uid = daemon.client().people.get("bob").uid
    daemon.client().accounts.add(AddAccount("team", managers=("carol",), users=("@developers",)))
    own, handed_over = daemon.add_project("bob"), daemon.add_project("bob")
    daemon.client().people.add(AddPerson("boss", "root"))
    daemon.client().projects.share(own.name, "boss", Role.EDITOR)
    with_account = hold(daemon, "bob", own, account="team")
    with_grant = hold(daemon, "bob", own, read=(str(handed_over.path),))
    # Root may use any account, and so has lost nothing.
    kept = hold(daemon, None, own, account="team"), hold(daemon, "bob", own, account=NO_ACCOUNT)
    daemon.kill()
    with closing(sqlite3.connect(daemon.state / "agentd.db")) as database, database:
        database.execute("DELETE FROM group_members WHERE person = ?", (uid,))
        hand_over = "UPDATE projects SET owner = (SELECT uid FROM people WHERE name = 'carol')"
        database.execute(f"{hand_over} WHERE name = ?", (handed_over.name,))

    sessions = daemon.start().client().sessions
    for session in (bobs, with_account, with_grant):
        assert sessions.wait(session.id, timeout=TIMEOUT).ended_by == REVOKED

    assert endings(daemon, carols, *kept) == [None] * 3
