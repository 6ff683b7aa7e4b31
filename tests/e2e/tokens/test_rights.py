"""What a token may do: its scope, its projects, the host, administrators and bots."""

import json
from dataclasses import replace
from functools import partial

import pytest

from agentd.protocol.budgets import Period, Unit
from agentd.protocol.conversations import StartConversation
from agentd.protocol.defaults import Defaults
from agentd.protocol.grants import AddGrant
from agentd.protocol.messages import Ask, Resume
from agentd.protocol.network import AddForward, Direction
from agentd.protocol.people import AddPerson, ChangePerson
from agentd.protocol.projects import ChangeProject, Role
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import StartSession
from agentd.protocol.suggestions import Suggest
from agentd.protocol.terminal import Attach
from agentd.protocol.tokens import CreateToken, TokenScope
from tests.rig.daemon import LOGINS, eventually, unique
from tests.rig.probes import called_by, outcomes, refusal_of
from tests.rig.scripted import Talk, install_in_home, text_of


def code_of(call, *arguments, **options):
    return refusal_of(call, *arguments, **options).code


def sleeper(client, project, **options):
    return client.sessions.start(StartSession(project.name, argv=("sleep", "600"), **options)).id


def chat(project, **options):
    return StartSession(project.name, agent="scripted", **options)


def reply(client, conversation, message):
    return text_of(client.conversations.follow(client.conversations.send(conversation, message)))


def as_alice(daemon, call):
    """From her own login, and not by --as."""
    return called_by(LOGINS["alice"], partial(call, daemon.client()))


def test_each_scope_allows_what_it_says_and_no_more(daemon, project):
    reads, chats, full = (daemon.token_client("bob", scope=scope) for scope in TokenScope)
    command = StartSession(project.name, argv=("echo", "ran"))

    assert reads.projects.get(project.name).owner == "alice"
    assert code_of(reads.conversations.start, StartConversation(chat(project))) == "token_scope"
    assert reply(chats, chats.conversations.start(StartConversation(chat(project))).id, "hello")
    assert code_of(chats.sessions.run, command) == "token_scope"
    assert full.sessions.run(command).stdout == "ran\n"
    assert code_of(daemon.by_token(None).daemon.status) == "bad_token"


def test_a_token_names_nothing_of_the_host_that_its_person_could(daemon, project):
    folder, token = str(daemon.folder("alice")), daemon.token_client("alice")
    start = StartSession(project.name, argv=("true",))
    options = dict.fromkeys(("read", "write", "list", "search_path"), (folder,))
    options |= {"host_ports": (5432,), "allow_hosts": ("127.0.0.1:5432",), "unprotect": (".git",)}
    for name, value in options.items():
        request = replace(start, **{name: value})
        assert daemon.client("alice").sessions.policy(request), name
        assert code_of(token.sessions.run, request) == "not_by_token", name

    session = sleeper(token, project)
    for call, *arguments in (
        (token.sessions.run, replace(start, ssh_agent=f"{folder}/agent")),
        (token.sessions.policy, start, folder),
        (token.messages.resume, session, Resume(options=StartSession(read=(folder,)))),
        (token.terminal.attach, session, Attach(ssh_agent=f"{folder}/agent")),
        (token.grants.add, session, AddGrant(folder)),
        (token.network.add_forward, session, AddForward(5432, Direction.TO_HOST)),
        (token.network.allow_in_project, project.name, ["127.0.0.1:5432"]),
        (token.projects.change, project.name, ChangeProject(path=folder)),
        (token.projects.change, project.name, ChangeProject(skills={"": folder})),
        (token.projects.set_defaults, project.name, Defaults(read=(folder,))),
        (token.agents.all, (folder,)),
    ):
        assert code_of(call, *arguments) == "not_by_token", call
    assert token.network.allow(session, ["example.org"])
    assert token.sessions.run(replace(start, env={"read": "x"})).session.exit_code == 0


def test_a_token_stops_a_session_that_has_something_of_the_host_and_cannot_use_it(daemon, project):
    folder, alice = str(daemon.folder("alice")), daemon.client("alice")
    token = daemon.token_client("alice")
    granted, forwarded = sleeper(alice, project), sleeper(alice, project)
    assert token.shell.run(granted, ["echo", "in"]).stdout == "in\n"
    alice.grants.add(granted, AddGrant(folder))
    alice.network.add_forward(forwarded, AddForward(5432, Direction.TO_HOST))
    talk = Talk(daemon, project, read=(folder,))
    alice.projects.set_defaults(project.name, Defaults(read=(folder,)))

    assert code_of(token.conversations.send, talk.id, "hello") == "not_by_token"
    for session in (granted, forwarded, talk.info.session, sleeper(alice, project)):
        assert code_of(token.shell.run, session, ["true"]) == "not_by_token"
        assert code_of(token.shell.copy_out, session, folder, folder) == "not_by_token"
        assert code_of(token.terminal.attach, session, Attach()) == "not_by_token"
        assert token.sessions.stop(session, grace=0).ended_by == "stop"
        assert code_of(token.messages.resume, session) == "not_by_token"


def test_a_token_cannot_use_a_port_that_only_its_persons_admin_rights_opened(daemon):
    project = daemon.add_project(editors=["ada"])
    ada, token = daemon.client("ada"), daemon.token_client("ada")
    ada.projects.set_defaults(project.name, Defaults(host_ports=(5433,)))
    on_host, by_token = sleeper(ada, project), sleeper(token, project)

    assert [len(ada.network.forwards(each)) for each in (on_host, by_token)] == [1, 0]
    assert code_of(token.shell.run, on_host, ["true"]) == "not_by_token"
    assert token.shell.run(by_token, ["echo", "in"]).stdout == "in\n"


def test_a_tokens_conversation_has_toolchains_and_wakes_with_no_host_account(daemon, project):
    private, tools = (daemon.folder("alice", {"file": "text"}) for _ in range(2))
    alice, token = daemon.client("alice"), daemon.token_client("alice")
    alice.projects.set_defaults(project.name, Defaults(read=(str(private),)))
    alice.people.change("alice", ChangePerson(toolchains=(str(tools),)))
    probe = f"py: import os; say(str([os.path.exists(p) for p in {[str(private), str(tools)]}]))"
    try:
        assert Talk(daemon, project).reply(probe) == "[True, True]"
        started = token.conversations.start(StartConversation(chat(project)))
        assert reply(token, started.id, probe) == "[False, True]"
        token.conversations.sleep(started.id)
        assert reply(token, started.id, probe) == "[False, True]"
    finally:
        alice.people.change("alice", ChangePerson(toolchains=()))


def test_a_tokens_message_does_not_run_in_a_session_that_woke_with_a_path(daemon, project):
    private, token = daemon.folder("alice"), daemon.token_client("alice")
    talk, probe = Talk(daemon, project), f"py: import os; say(str(os.path.exists('{private}')))"
    assert reply(token, talk.id, probe) == "False"
    token.conversations.sleep(talk.id)
    daemon.client("alice").projects.set_defaults(project.name, Defaults(read=(str(private),)))

    events = talk.rest(token.conversations.send(talk.id, probe))

    assert (text_of(events), events[-1].reason) == ("", "failed")
    assert "no token may act" in events[-1].cause
    assert talk.reply(probe) == "True"


def test_a_token_that_is_limited_to_a_project_has_a_home_of_its_own(daemon, project):
    alice, limited = daemon.client("alice"), daemon.token_client("alice", project)
    usual, planted = unique("history"), unique("planted")

    def in_home(client, script):
        return client.sessions.run(StartSession(project.name, argv=("sh", "-c", f"cd; {script}")))

    assert in_home(alice, f"touch {usual}; ls {usual}").stdout
    assert in_home(limited, f"touch {planted}; ls {usual} {planted}").stdout == f"{planted}\n"
    assert not (daemon.home("alice") / planted).exists()
    assert code_of(limited.shell.run, sleeper(alice, project), ["true"]) == "token_scope"
    assert code_of(limited.conversations.send, Talk(daemon, project).id, "hello") == "token_scope"
    assert limited.shell.run(sleeper(limited, project), ["echo", "in"]).stdout == "in\n"

    (top,) = daemon.home("alice").parent.glob(f"*-token/{planted}")
    install_in_home(daemon, "alice", top.parent)
    probe = f"py: import os; say(str({planted!r} in os.listdir(os.environ['HOME'])))"
    started = limited.conversations.start(StartConversation(chat(project))).id
    assert reply(limited, started, probe) == "True"
    limited.conversations.sleep(started)
    assert reply(limited, started, probe) == "True"
    # Its history is there, so it keeps that home when its person takes it over.
    alice.sessions.stop(alice.conversations.open_terminal(started).id, grace=0)
    assert reply(alice, started, probe) == "True"


def test_an_administrators_token_oversees_and_does_no_more(daemon, project):
    session, token = sleeper(daemon.client("bob"), project), daemon.token_client("ada")
    bobs = daemon.client("bob").tokens.create(CreateToken(unique("token")))
    person = daemon.client().people.add(AddPerson(unique("person"))).name
    budget = Scope.PROJECT, project.name, Period.DAILY, Unit.USD

    assert session in [each.id for each in token.sessions.all()]
    assert token.terminal.screen(session) and token.audit.records() and token.service.metrics()
    assert token.budgets.set(*budget, 5).locked
    assert token.people.suspend(person).suspended
    for code, call, *arguments in (
        ("no_such_session", token.terminal.attach, session, Attach()),
        ("no_such_session", token.terminal.press, session, "Enter"),
        ("no_such_project", token.projects.share, project.name, "ada", Role.EDITOR),
        ("no_such_project", sleeper, token, project),
        ("no_such_token", token.tokens.revoke, bobs.info.id),
        ("not_admin", token.secrets.set, Scope.PERSON, "bob", "NAME", "value"),
        ("not_by_token", token.people.unsuspend, person),
        ("not_by_token", token.people.change, "bob", ChangePerson(admin=True)),
        ("not_by_token", token.service.reload),
        ("not_by_token", token.tokens.create_link),
        ("not_by_token", daemon.by_token(token.connection.token, act_as="bob").sessions.all),
    ):
        assert code_of(call, *arguments) == code, call
    assert token.sessions.stop(session, grace=0).stopped_by == "ada"


@pytest.mark.parametrize("person", ["alice", "ada"])
def test_a_token_that_is_limited_to_a_project_learns_of_no_other(daemon, project, person):
    other, alice = daemon.add_project("alice"), daemon.client("alice")
    limited, unlimited = daemon.token_client(person, project), daemon.token_client(person)
    streams = limited.daemon.events(), unlimited.daemon.events()
    talks = {}
    for each in (other, project):
        talks[each] = talk = Talk(daemon, each)
        curl = ["curl", "-s", "http://refused.example.org"]
        alice.shell.run(talk.info.session, curl)
        alice.secrets.set(Scope.PROJECT, each.name, "NAME", "a value of some length")
        alice.budgets.set(Scope.PROJECT, each.name, Period.DAILY, Unit.USD, 5)
        alice.suggestions.add(Suggest(each.name, "an idea"))
    hidden = talks[other]

    lists = "projects sessions conversations secrets budgets suggestions denials usage"
    for path in lists.split():
        texts = [json.dumps(get(client, path)) for client in (limited, unlimited)]
        seen = [[f'"{each.name}"' in text for each in (project, other)] for text in texts]
        assert seen == [[True, False], [True, True]], path
    assert other.name not in json.dumps(get(limited, "people/alice"))
    assert [each.session for each in limited.load.all()] == [talks[project].info.session]
    assert [projects_until_last(stream, project) for stream in streams] == [
        {project.name},
        {project.name, other.name},
    ]
    for code, call, *arguments in (
        ("no_such_project", limited.projects.get, other.name),
        ("no_such_project", sleeper, limited, other),
        ("no_such_project", limited.sessions.run, StartSession(cwd=str(other.path))),
        ("no_such_project", limited.budgets.remove, Scope.PROJECT, other.name, "daily", "usd"),
        ("no_such_session", limited.sessions.stop, hidden.info.session),
        ("no_such_session", limited.sessions.get, hidden.name),
        ("no_such_conversation", limited.conversations.get, hidden.id),
        ("no_such_conversation", limited.conversations.cancel, hidden.name),
        ("no_such_transcript", limited.conversations.transcript, hidden.id),
        ("no_such_token", limited.tokens.revoke, unlimited.tokens.all()[-1].id),
        ("token_scope", limited.secrets.set, Scope.PERSON, person, "NAME", "value"),
        ("token_scope", limited.budgets.set, Scope.PERSON, person, "daily", "usd", 5),
        ("token_scope", limited.audit.records),
    ):
        assert code_of(call, *arguments) == code, call


def get(client, path):
    return client.connection.call(object, "GET", f"/{path}")


def projects_until_last(events, project):
    named = set()
    for event in events:
        named.add(event.project)
        if (event.type, event.project) == ("suggestion.added", project.name):
            return named
    return None


def test_a_bot_speaks_for_listed_people_in_channel_turns_only(daemon, project):
    other, own = daemon.add_project("alice"), Talk(daemon, project)
    request = CreateToken(unique("bot"), projects=(project.name,), speaks_for=("alice",))
    assert code_of(as_alice, daemon, lambda client: client.tokens.create(request)) == "not_admin"
    assert code_of(daemon.token_client("ada").tokens.create, request) == "not_by_token"
    made = daemon.client("carol").tokens.create(request)
    bot, for_bob = (daemon.by_token(made.token, speak_for=name) for name in ("alice", "bob"))
    in_channel = partial(StartConversation, channel=True)
    shared = Talk(daemon, project, channel=True)
    (home,) = daemon.home("alice").parent.glob("*-channel")
    install_in_home(daemon, "alice", home)

    started = bot.conversations.start(in_channel(chat(project)))
    assert (started.person, started.read_only) == ("alice", True)
    assert reply(bot, started.id, "py: say('here')") == "here"
    bot.conversations.sleep(started.id)
    assert reply(bot, started.id, "py: say('again')") == "again"
    assert bot.messages.ask(Ask(chat(project), "hello", channel=True)).session.read_only
    assert [each.id for each in bot.conversations.all()] == [shared.id, started.id]
    impostor = daemon.by_token(daemon.token_client("ada").connection.token, speak_for="alice")
    for code, call, *arguments in (
        ("channel_only", bot.conversations.start, StartConversation(chat(project))),
        ("channel_only", bot.messages.ask, Ask(chat(project), "hello")),
        ("channel_only", bot.conversations.start, in_channel(chat(project, secrets=("NAME",)))),
        ("channel_only", bot.sessions.all),
        ("no_such_project", bot.conversations.start, in_channel(chat(other))),
        ("no_such_conversation", bot.conversations.send, own.id, "hello"),
        ("no_such_transcript", bot.conversations.transcript, own.name),
        ("not_spoken_for", for_bob.conversations.all),
        ("not_spoken_for", impostor.conversations.all),
    ):
        assert code_of(call, *arguments) == code, call
    record = daemon.client().audit.records(session=started.id, action="send_turn")[0]
    assert (record.actor, record.acting_as) == ("carol", "alice")
    assert record.details["by_token"] == made.info.id


def test_the_audit_log_names_the_token_of_each_request_refusal_and_session(daemon, project):
    made = daemon.client("bob").tokens.create(CreateToken(unique("token")))
    token = daemon.by_token(made.token)
    token.sessions.run(StartSession(project.name, argv=("true",)))
    assert code_of(token.service.reload) == "not_by_token"

    def actions():
        records = daemon.client().audit.records(person="bob")
        assert made.token not in str(records)
        return {each.action for each in records if each.details.get("by_token") == made.info.id}

    eventually(lambda: actions() >= {"run_command", "session.started", "session.exited", "refused"})


def test_no_session_reaches_the_token_socket(daemon, project):
    probes = {"token socket": f"connect('{daemon.runtime}/tokens/api.sock')"}
    token, slot = daemon.token_client("alice"), daemon.client().people.get("alice").uid

    assert outcomes(daemon, "alice", project, probes) == {"token socket": "ENOENT"}
    assert called_by(LOGINS["bob"], token.daemon.status).person == "alice"
    assert code_of(called_by, slot, token.daemon.status) == "from_session"
