"""Which account pays when nobody names one."""

from contextlib import ExitStack

import pytest

from agentd.client.guests import GuestCalls
from agentd.errors import AgentdError
from agentd.protocol.defaults import Defaults
from agentd.protocol.logins import AddAccount, ChangeAccount, ImportLogin
from agentd.protocol.messages import Ask
from agentd.protocol.people import ChangePerson
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import NO_ACCOUNT
from tests.rig.bridge import add_crew, use
from tests.rig.daemon import LOGINS, unique
from tests.rig.gated import CALL, Shell, set_key, sh
from tests.rig.scripted import Talk, session_for

CALLING = f"py: os.system({CALL + ' >/dev/null'!r}); print('done', file=sys.stderr)"


@pytest.fixture
def account(team):
    """Adds accounts of alice's, each with its own name as its key. No default outlasts the test."""
    client = team.client()

    def add(*, key="anthropic", **fields):
        name = client.accounts.add(AddAccount(unique("team"), managers=("alice",), **fields)).name
        if key:
            client.secrets.set(Scope.ACCOUNT, name, key, name)
        return name

    yield add
    for each in client.accounts.all():
        client.accounts.remove(each.name)
    for person in LOGINS:
        client.people.change(person, ChangePerson(account=""))


def plan(team, project, person="bob", **options):
    return team.client(person).sessions.policy(session_for(team, project, **options))


def chosen(*arguments, **options):
    return plan(*arguments, **options).terms.get("account", "none").replace(";", ",").split(",")[0]


def save(team, person, project, account):
    team.client(person).projects.set_defaults(project.name, Defaults(account=account))


def test_the_narrowest_default_is_used_and_policy_says_whose(team, project, account):
    daemons, projects, persons, own, named = (account() for _ in range(5))
    assert "account" not in plan(team, project).terms
    team.ctl("account", "set", daemons, "--default")
    assert plan(team, project).terms["account"] == f"{daemons}, the daemon's default"
    save(team, "alice", project, projects)
    assert plan(team, project).terms["account"] == f"{projects}, a default that alice saved"
    assert chosen(team, project, defaults=False) == daemons
    team.ctl("person", "set", "bob", "--account", persons, person="bob")
    assert plan(team, project).terms["account"] == f"{persons}, the default of bob"
    save(team, "bob", project, own)
    assert (chosen(team, project), chosen(team, project, "carol")) == (own, projects)
    assert chosen(team, project, account=named) == named

    rows = {row.split()[0]: row for row in team.ctl("account", "list").stdout.splitlines()}
    assert rows[daemons].endswith("the daemon") and rows[persons].endswith("bob")
    assert team.client("carol").accounts.get(persons).default_for == ()


def test_every_kind_of_start_is_paid_for_by_the_default(team, project, provider, account):
    name = account(default=True)
    crew, caller = add_crew(team, "alice"), add_crew(team, "bob")
    GuestCalls(team.client().connection).add(crew.name, caller.name)

    def payer():
        [call] = provider.requests
        provider.requests.clear()
        return call.headers["x-api-key"]

    for person in ("bob", "carol"):  # an editor, and a reader
        sh(team, person, project, CALL)
        assert payer() == name
    team.client().sessions.wait(team.run("bob", project, "sh", "-c", CALL))
    assert payer() == name
    team.ctl("ask", project.name, CALLING, "-a", "scripted", "--channel", person="bob")
    assert payer() == name
    Talk(team, project, "bob").reply(CALLING)
    assert payer() == name

    save(team, "bob", caller, of_caller := account())
    with Shell(team, "bob", caller, search_path=(str(team.programs),)) as shell:
        use(shell, "ask_crew", crew=crew.name, question=CALLING, agent="scripted")
    assert payer() == of_caller


def test_a_conversation_that_wakes_gets_the_default_of_that_day(team, project, provider, account):
    first, second = account(default=True), account()
    talk = Talk(team, project, "bob")
    talk.reply(CALLING)
    team.client().accounts.change(second, ChangeAccount(default=True))
    team.client().sessions.stop(talk.info.session, grace=0)
    talk.reply(CALLING)
    assert [call.headers["x-api-key"] for call in provider.requests] == [first, second]


def test_the_daemons_default_gives_way_to_a_key_or_login_and_a_chosen_one_does_not(team, account):
    name, project = account(default=True), team.add_project("carol")
    assert chosen(team, project, "carol", env={"GITHUB_TOKEN": "x"}) == name
    assert chosen(team, project, "carol", env={"ANTHROPIC_API_KEY": "x"}) == "none"
    with ExitStack() as cleanup:
        team.client("carol").logins.bring_in("scripted", ImportLogin('{"token": "dummy"}'))
        cleanup.callback((team.home("carol") / ".scripted-login/credential.json").unlink)
        assert "own login comes first" in plan(team, project, "carol").terms["account"]
    set_key(team, project)
    assert "project's own key comes first" in plan(team, project, "carol").terms["account"]
    save(team, "carol", project, name)
    assert chosen(team, project, "carol") == name


def test_a_start_a_person_or_a_project_can_opt_out(team, project, provider, account):
    name = account(default=True)
    team.ctl("project", "defaults", project.name, "--no-account", person="alice")
    assert chosen(team, project) == "none"
    save(team, "alice", project, name)
    team.ctl("person", "set", "bob", "--no-account", person="bob")
    assert (chosen(team, project), chosen(team, project, account=name)) == ("none", name)
    assert team.client("bob").people.get("bob").account == NO_ACCOUNT

    team.client().people.change("bob", ChangePerson(account=name))
    set_key(team, project, "dummy-of-project")
    for options in ((), ("--no-account",)):
        team.sh("bob", project, CALL, *options)
    assert [call.headers["x-api-key"] for call in provider.requests] == [name, "dummy-of-project"]


def test_a_default_that_cannot_serve_is_passed_over_and_stops_no_start(team, project, account):
    def notices():
        return " ".join(plan(team, project).notices)

    empty = account(key=None, default=True)
    with pytest.raises(AgentdError) as failure:
        team.client("bob").messages.ask(Ask(session_for(team, project), "py: os._exit(1)"))
    assert f"{empty}, the daemon's default, is left out: it has no key" in failure.value.remedy
    assert "left out" not in " ".join(plan(team, project, provider="local").notices)
    daemons = account(default=True)
    save(team, "alice", project, account(key="openai"))
    assert chosen(team, project) == daemons and "left out" not in notices()
    assert chosen(team, project, network="none") == "none"
    save(team, "alice", project, account(users=("carol",)))
    assert chosen(team, project) == daemons and "shared with you" in notices()
    save(team, "alice", project, subscription := account(key=None, agent="scripted"))
    assert chosen(team, project) == daemons and "not signed in" in notices()
    login = ImportLogin('{"token": "dummy"}', account=subscription)
    team.client("alice").logins.bring_in("scripted", login)
    assert subscription in plan(team, project).terms["login"]
    assert chosen(team, project, provider="anthropic") == daemons


def test_a_default_goes_with_its_account_and_does_not_return_with_the_name(team, project, account):
    name, client = account(default=True), team.client()
    save(team, "alice", project, name)
    client.people.change("bob", ChangePerson(account=name))
    client.accounts.remove(name)
    again = client.accounts.add(AddAccount(name, managers=("alice",)))
    assert (again.default, again.default_for) == (False, ())
    assert client.projects.defaults(project.name) == []


def test_only_those_entitled_choose_a_default(team, account):
    name, alice, bob = account(users=("carol",)), team.client("alice"), team.client("bob")
    for call, arguments, code in (
        (alice.accounts.change, (name, ChangeAccount(default=True)), "not_admin"),
        (alice.people.change, ("carol", ChangePerson(account=name)), "not_admin"),
        (bob.people.change, ("bob", ChangePerson(account=name)), "no_such_account"),
    ):
        with pytest.raises(AgentdError) as refusal:
            call(*arguments)
        assert refusal.value.code == code
    assert team.client().people.change("carol", ChangePerson(account=name)).account == name
    assert bob.people.get("carol").account is None
