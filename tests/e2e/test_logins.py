"""Logins and shared accounts, with the real Claude Code and Codex and a mock of their providers."""

import hashlib
import json
import os
import re
import select
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPException
from pathlib import Path

import pytest

from agentd.agents.managed import ManagedInstall, ManagedInstalls, mount_point
from agentd.client.accounts import AccountCalls
from agentd.client.logins import LoginCalls
from agentd.errors import Forbidden, Invalid
from agentd.features.logins.token_cache import MARGIN
from agentd.protocol.logins import AddAccount, ImportLogin, OpenUsage
from tests.rig import clis, oauth
from tests.rig.bridge import add_crew, refusal
from tests.rig.daemon import LOGINS, eventually, give, unique
from tests.rig.gated import Shell
from tests.rig.provider import run, say
from tests.rig.viewer import Viewer

CREDENTIAL = {"claude": ".claude/.credentials.json", "codex": ".codex/auth.json"}
HISTORY = {"claude": ".claude/projects/*/*.jsonl", "codex": ".codex/sessions/**/*.jsonl"}
BORROWED = "$CLAUDE_CONFIG_DIR/.credentials.json"
both = pytest.mark.parametrize("agent", CREDENTIAL)


@pytest.fixture(scope="module")
def shared_bench():
    with oauth.subscription_bench() as bench:
        yield bench


@pytest.fixture
def bench(shared_bench):
    shared_bench.provider.grants.clear()
    yield shared_bench
    shared_bench.stop_all()
    for person in LOGINS:
        for path in CREDENTIAL.values():
            (shared_bench.daemon.home(person) / path).unlink(missing_ok=True)


def terminal(bench, agent, *arguments, person="alice"):
    argv = bench.daemon.command(*arguments, uid=LOGINS[person])
    return Viewer(argv, bench.daemon.env | {"PATH": clis.search_path(agent)}, size=(40, 900))


def drained(viewer):
    """All that has come so far and is not yet forgotten."""
    while select.select([viewer.master], [], [], 0)[0]:
        viewer.seen += os.read(viewer.master, 65536)
    return viewer.seen


def use_browser(viewer, agent):
    """Do what the provider's page would, once the CLI has shown its address."""
    if agent == "claude":
        viewer.expect("Paste code here")
        viewer.type(f"{oauth.CODE}#state\r")
    else:
        viewer.expect("state=")
        state = eventually(lambda: re.match(rb"([\w-]+)[^\w-]", drained(viewer)))[1].decode()
        callback = f"http://127.0.0.1:1455/auth/callback?code={oauth.CODE}&state={state}"
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError, HTTPException):  # the CLI may end before its last page has come
            browser.open(callback, timeout=60).close()


def give_login(bench, person, agent, account=None, lifetime=8 * 3600):
    credential = bench.provider.credential(agent, lifetime)
    request = ImportLogin(credential, {}, account, tuple(clis.search_path(agent).split(":")))
    LoginCalls(bench.daemon.client(person).connection).bring_in(agent, request)
    return credential


def add_account(bench, agent, users=(), **login):
    name = unique("account")
    AccountCalls(bench.daemon.client().connection).add(AddAccount(name, agent, ("alice",), users))
    give_login(bench, "alice", agent, name, **login)
    return name


def token_in(credential):
    return re.search(r'"access_?[tT]oken": ?"([^"]+)', credential)[1]


def last_token(bench):
    return bench.provider.requests[-1].headers["authorization"].removeprefix("Bearer ")


@both
def test_one_sign_in_serves_code_and_crew_sessions(bench, agent):
    with terminal(bench, agent, "login", agent) as viewer:
        use_browser(viewer, agent)
        viewer.expect(f"you are signed in to {agent}")
        assert viewer.finish() == 0
    assert bench.provider.grants[0] == "authorization_code"
    for project in (bench.daemon.add_project("alice"), add_crew(bench.daemon, "alice")):
        assert bench.ask(agent, project, say("signed")).stdout == "signed\n"
    assert not bench.daemon.json("login", agent, "--status", person="bob")["signed_in"]


def test_a_sign_in_that_fails_says_what_the_cli_said(bench):
    with terminal(bench, "claude", "login", "claude", "--", "--no-such-flag") as viewer:
        viewer.expect("claude saved no new login; it last said: error: unknown option")
        assert viewer.finish() == 1
    assert "--import" in bench.daemon.refused("login", "claude", person="alice")


def test_import_takes_the_login_and_settings_and_overwrites_no_setting(bench):
    daemon, credential = bench.daemon, bench.provider.credential("claude")
    files = {
        "history.jsonl": "my history",
        "settings.json": '{"theme": "light"}',
        "CLAUDE.md": "outside",
    }
    moved = daemon.folder("bob", files | {".credentials.json": f"\ufeff{credential}\r\n"})
    project = daemon.add_project("bob")
    daemon.sh("bob", project, "mkdir -p ~/.claude; echo inside > ~/.claude/CLAUDE.md")

    env = {"CLAUDE_CONFIG_DIR": str(moved)}
    result = daemon.ctl("login", "claude", "--import", uid=LOGINS["bob"], env=env)

    assert "CLAUDE.md is left" in result.stderr
    shown = daemon.sh(
        "bob", project, "cd ~/.claude; cat CLAUDE.md settings.json history.jsonl; true"
    ).stdout
    assert shown.startswith('inside\n{"theme": "light"}') and "history" not in shown
    assert bench.ask("claude", project, say("imported"), person="bob").stdout == "imported\n"
    assert not daemon.ctl("audit", "--json").stdout.count(token_in(credential))


def test_import_refuses_what_is_not_that_persons_login(bench):
    daemon = bench.daemon
    assert "--from" in daemon.refused("login", "claude", "--import", person="bob")
    home = daemon.folder("bob", {".claude/real": bench.provider.credential("claude")})
    (home / CREDENTIAL["claude"]).symlink_to("real")
    assert "link" in daemon.refused(
        "login", "claude", "--from", give(home, LOGINS["bob"]), person="bob"
    )
    calls = LoginCalls(daemon.client("bob").connection)
    for bad in (ImportLogin("{}"), ImportLogin("[1"), ImportLogin('{"a": 1}', {".bashrc": "x"})):
        with pytest.raises(Invalid):
            calls.bring_in("claude", bad)
    assert not calls.get("claude").signed_in


def test_a_crew_follows_the_persons_login_and_no_channel_or_guest_gets_one(bench):
    crew, own = add_crew(bench.daemon, "alice"), give_login(bench, "alice", "claude", lifetime=200)
    session = bench.run("claude", crew)
    assert bench.provider.grants == ["refresh_token"]
    assert own != (bench.daemon.home("alice") / CREDENTIAL["claude"]).read_text()

    renewed = give_login(bench, "alice", "claude")
    (copy,) = (bench.daemon.runtime / "logins").iterdir()
    eventually(lambda: token_in(renewed) in copy.read_text())
    assert "hello" in bench.reply(session, say("hello"))
    assert last_token(bench) == token_in(renewed)

    refused = bench.ask("claude", crew, say("leak"), "--channel", check=False)
    assert refused.returncode == 1 and "no login is lent" in refused.stderr
    assert "secret set anthropic" in refused.stderr and "/login" not in refused.stderr
    shared = ("--channel", "--account", add_account(bench, "claude"))
    assert "no login is lent" in bench.ask("claude", crew, say("leak"), *shared, check=False).stderr
    caller = bench.daemon.add_project("alice")
    bench.daemon.ctl("guests", crew.name, "--add", caller.name)
    path = tuple(clis.search_path("claude").split(":"))
    with Shell(bench.daemon, "alice", caller, search_path=path) as shell:
        said = refusal(shell, "ask_crew", crew=crew.name, question=say("leak"), agent="claude")
    assert "secret set anthropic" in said and "/login" not in said
    assert not bench.provider.saw("leak")


@both
def test_an_account_shares_its_credential_and_nothing_else(bench, agent):
    daemon, name = bench.daemon, unique("team")
    daemon.ctl("account", "add", name, "-a", agent, "--manager", "alice")
    project = daemon.add_project("alice", editors=["bob"])
    own = give_login(bench, "bob", agent)
    early = bench.ask(agent, project, "x", "--account", name, person="bob", check=False)
    assert f"agentctl account login {name}" in early.stderr
    with terminal(bench, agent, "account", "login", name) as viewer:
        use_browser(viewer, agent)
        viewer.expect(f"{name} is signed in")
    secret = unique("SECRET")

    answer = bench.ask(agent, project, f"{secret} {say('one')}", "--account", name, person="bob")

    assert answer.stdout == "one\n" and last_token(bench) != token_in(own)
    history = {who: map(Path.read_text, daemon.home(who).glob(HISTORY[agent])) for who in LOGINS}
    assert [who for who in LOGINS if secret in "".join(history[who])] == ["bob"]
    assert not (daemon.home("alice") / CREDENTIAL[agent]).exists()
    bench.ask(agent, project, say("two"), "--continue", person="bob")
    assert last_token(bench) == token_in(own) and secret in bench.provider.requests[-1].body


def test_a_persons_settings_apply_with_an_account(bench):
    project, name = bench.daemon.add_project("carol"), add_account(bench, "claude")
    settings = json.dumps({"env": {"MINE": "from-my-settings"}})
    bench.daemon.sh(
        "carol", project, f"mkdir -p ~/.claude; echo '{settings}' >~/.claude/settings.json"
    )
    session = bench.run("claude", project, "--account", name, person="carol")
    assert "hello" in bench.reply(session, say("hello"))
    assert (bench.daemon.home("carol") / ".agentd/claude/.claude.json").is_symlink()
    answer = bench.ask("claude", project, run("echo $MINE"), "--account", name, person="carol")
    assert "from-my-settings" in answer.stdout


def test_no_session_can_change_or_spend_an_accounts_login(bench):
    project, name = bench.daemon.add_project("bob"), add_account(bench, "claude")
    with Shell(bench.daemon, "bob", project, account=name) as shell:
        before = shell.run(f"cat {BORROWED}")
        assert json.loads(before)["claudeAiOauth"]["refreshToken"] == ""
        for attempt in ("echo x >", "rm", "chmod 666", "touch ~/x; mv ~/x"):
            assert re.search("Read-only|busy|denied", shell.run(f"{attempt} {BORROWED}"))
        assert shell.run(f"cat {BORROWED}") == before
    eventually(lambda: not list((bench.daemon.runtime / "logins").iterdir()))
    assert token_in(before) not in "".join(
        path.read_text(errors="replace")
        for path in bench.daemon.home("bob").rglob("*")
        if path.is_file()
    )


@both
def test_many_borrowers_cause_one_refresh(bench, agent):
    project = bench.daemon.add_project("alice", editors=["bob", "carol"])
    name = add_account(bench, agent, lifetime=1)

    def ask(person):
        return bench.ask(agent, project, say(person), "--account", name, person=person).stdout

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(ask, LOGINS)) == [f"{person}\n" for person in LOGINS]
    assert bench.provider.grants == ["refresh_token"]


def test_a_running_session_gets_the_refreshed_login_across_a_restart(bench):
    daemon, project = bench.daemon, bench.daemon.add_project("bob")
    name = add_account(bench, "claude")
    session = daemon.run("bob", project, "sh", options=("--account", name))
    daemon.restart()

    expiring = give_login(bench, "alice", "claude", name, lifetime=MARGIN + 2)

    (copy,) = (daemon.runtime / "logins").iterdir()
    eventually(lambda: bench.provider.grants and token_in(expiring) not in copy.read_text())
    daemon.ctl("send", session, f"sha256sum < {BORROWED}")
    daemon.screen_with(session, hashlib.sha256(copy.read_bytes()).hexdigest())
    assert bench.provider.honours(token_in(copy.read_text()))


def test_only_managers_manage_and_losing_an_account_ends_its_sessions(bench):
    daemon, name = bench.daemon, add_account(bench, "claude", users=("bob",))
    project = daemon.add_project("bob", editors=["carol"])
    assert "administrator" in daemon.refused("account", "add", "mine", person="alice")
    assert name not in daemon.ctl("account", "list", person="carol").stdout
    use = ("run", "-d", "-p", project.name, "--account", name)
    assert "no account" in daemon.refused(*use, person="carol")
    assert "neither a login nor" in daemon.refused(*use, "-a", "codex", person="bob")
    for arguments in (("set", name, "--everyone"), ("remove", name)):
        assert "ask alice" in daemon.refused("account", *arguments, person="bob")
    with pytest.raises(Forbidden):
        give_login(bench, "bob", "claude", name)
    with pytest.raises(Forbidden):
        AccountCalls(daemon.client("bob").connection).open_terminal(name, OpenUsage())

    bobs = daemon.run("bob", project, "sh", options=("--account", name))
    daemon.ctl("account", "set", name, "--user", "carol", person="alice")
    carols = daemon.run("carol", project, "sh", options=("--account", name))
    daemon.ctl("account", "remove", name, person="alice")
    for session in (bobs, carols):
        assert daemon.client().sessions.get(session).ended_by == "access_revoked"


def test_a_former_managers_install_is_never_given_the_credential(bench):
    daemon, name = bench.daemon, add_account(bench, "claude")
    daemon.ctl("account", "set", name, "--manager", "bob", person="alice")
    assert "no `claude` was found" in daemon.refused("account", "usage", name, person="bob")


def test_an_account_is_refreshed_while_its_keeper_is_suspended_but_not_with_their_install(bench):
    daemon, name = bench.daemon, add_account(bench, "claude", lifetime=1)
    project = daemon.add_project("bob")
    with ExitStack() as cleanup:
        cleanup.callback(daemon.client().people.unsuspend, "alice")
        assert "agent install claude" in daemon.ctl("person", "suspend", "alice").stderr
        assert "no `claude` was found" in daemon.refused("account", "usage", name, person="bob")
        copies = ManagedInstalls(daemon.state)
        folder = copies.new_folder("claude")
        shutil.copy(clis.command("claude"), copies.path(folder) / "claude")
        argv = (f"{mount_point('claude')}/claude",)
        copies.switch_to("claude", ManagedInstall(folder, clis.PINS["claude"].version, argv))
        cleanup.callback(copies.forget, "claude")
        assert (
            bench.ask("claude", project, say("on"), "--account", name, person="bob").stdout
            == "on\n"
        )
    assert bench.provider.grants == ["refresh_token"]


def test_an_account_may_hold_a_key_instead(bench):
    daemon, name, project = bench.daemon, unique("keys"), bench.daemon.add_project("bob")
    daemon.ctl("account", "add", name, "--manager", "alice")
    key = bench.provider.issue()["access_token"]
    setting = ("secret", "set", "openai", "--account", name)
    assert "manager" in daemon.refused(*setting, input=key, person="bob")
    daemon.ctl(*setting, input=key, person="alice")
    show = "echo ${OPENAI_BASE_URL:-none}"
    assert daemon.sh("bob", project, show).stdout == "none\n"
    assert daemon.sh("bob", project, show, "--account", name).stdout.startswith("http://127")


@pytest.mark.parametrize(("agent", "figure"), [("claude", "37% used"), ("codex", "63% left")])
def test_everyone_else_gets_the_usage_as_text_collected_once(bench, agent, figure):
    name = add_account(bench, agent)
    with terminal(bench, agent, "account", "usage", name, person="bob") as viewer:
        assert viewer.finish() == 0 and figure.encode() in viewer.seen, viewer.seen.decode()
    asked = len(bench.provider.paths)
    assert figure in bench.daemon.json("account", "usage", name, person="carol")["text"]
    assert len(bench.provider.paths) == asked


def test_a_managers_terminal_lets_only_the_usage_command_through(bench):
    daemon, name = bench.daemon, add_account(bench, "claude")
    calls = len(bench.provider.requests)
    with terminal(bench, "claude", "account", "usage", name) as viewer:
        viewer.expect("Type /usage")
        viewer.type("/usage\r")
        viewer.expect("37% used")
        for keys, line in (
            ("/logout\r", "/logout"),
            ("/\x1b[B\x1b[B\t\r", "/."),  # the menu
            ("\x1b[A\x12x\r", "x"),  # the history
            ("\x1b[200~!touch /tmp/x\x1b[201~\r", "!touch"),
            ("/usage /exit\r", "/usage /exit"),
        ):
            viewer.type(keys)
            viewer.expect(f"Erased: {line}")
        assert daemon.client().sessions.all() == []
        viewer.type("/usagx\x7fe\r")
        viewer.expect("Type /usage")
        (home,) = (daemon.state / "spare-homes").iterdir()
        history = home / ".claude/history.jsonl"
        eventually(lambda: drained(viewer) and history.exists() and history.read_text())
        typed = {json.loads(line)["display"].strip() for line in history.read_text().splitlines()}
        assert typed == {"/usage"}
        viewer.type("\x03")
        assert viewer.finish() == 0
    assert not [r for r in bench.provider.requests[calls:] if "touch" in r.body]
    eventually(lambda: not home.exists())
