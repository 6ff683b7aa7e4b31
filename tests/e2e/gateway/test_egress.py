import shlex
import threading
import time
from pathlib import Path

import pytest

from agentd.client.audit import AuditCalls
from agentd.client.network import NetworkCalls
from agentd.errors import AgentdError, Forbidden, NotFound
from agentd.features.network.egress import MAX_RULES
from agentd.protocol.sessions import StartSession
from tests.rig import gated, web
from tests.rig.daemon import LOGINS, TIMEOUT, eventually
from tests.rig.gated import CURL, Shell, sh


def test_a_host_is_refused_until_the_printed_command_allows_it(team, project, site):
    refused = team.sh("alice", project, f"{CURL} http://{site}/")
    assert f"{site} is not on this session's allowlist" in refused.stdout
    assert f"it was refused {site}" in refused.stderr
    allowed = team.sh("alice", project, f"{CURL} http://{site}/", "--allow-host", site)
    assert allowed.stdout == "hello"

    _, *command = shlex.split(refused.stderr.partition("from now on: ")[2])
    team.ctl(*command, person="alice")
    assert sh(team, "bob", project, f"{CURL} http://{site}/").stdout == "hello"
    assert "allowlist" in sh(team, "alice", team.add_project(), f"{CURL} http://{site}/").stdout


def test_allowing_and_revoking_take_effect_in_a_running_session(team, project, site):
    fetch = f"{CURL} -p http://{site}/"
    with Shell(team, "alice", project) as shell, Shell(team, "bob", project) as colleague:
        assert "403" in shell.run(fetch)
        [denial] = team.json("denials", shell.id, person="alice")
        assert (denial["host"], denial["count"], denial["reason"]) == (site, 1, "unlisted")
        assert site in team.ctl("denials", person="alice").stdout
        assert shell.id not in team.ctl("denials", person="bob").stdout

        team.ctl("allow", shell.id, site, person="alice")
        assert shell.run(fetch) == "hello" and "403" in colleague.run(fetch)
        team.ctl("allow", shell.id, "--revoke", site, person="alice")
        assert "403" in shell.run(fetch)

        team.ctl("allow", shell.id, "--save", site, person="alice")
        assert shell.run(fetch) == colleague.run(fetch) == "hello"
        saved = team.json("allow", "-p", project.name, person="carol")
        assert saved == [{"host": site, "source": "project"}]
        team.ctl("allow", "-p", project.name, "--revoke", site, person="alice")
        assert "403" in colleague.run(fetch)


def test_a_host_in_the_place_of_the_session_gets_the_whole_command(team, project):
    said = team.refused("allow", "--save", "*.example.org", person="alice")
    assert "agentctl allow -p PROJECT '*.example.org'" in said
    with Shell(team, "alice", project, name="v1.2"):
        assert team.json("allow", "v1.2", person="alice")


@pytest.mark.parametrize(
    ("person", "options", "code"),
    [
        ("alice", {"allow_hosts": ("www.example.org:22",)}, None),
        ("bob", {"allow_hosts": ("www.example.org",)}, "not_owner"),
        ("bob", {"allow_hosts": ("127.0.0.1:443",)}, None),
        ("carol", {"network": "none"}, None),
        ("alice", {"allow_hosts": ("example.net",)}, "over_ceiling"),
        ("alice", {"network": "public"}, "over_ceiling"),
        ("alice", {"allow_hosts": ("*",)}, "bad_host"),
        ("alice", {"allow_hosts": ("https://example.org/",)}, "bad_host"),
        ("alice", {"network": "wide"}, "bad_network"),
        ("alice", {"network": "none", "allow_hosts": ("example.org",)}, "bad_network"),
        ("bob", {"host_ports": (5432,)}, None),
        ("carol", {"host_ports": (5432,)}, "read_only"),
        ("alice", {"host_ports": (5433,)}, "over_ceiling"),
    ],
)
def test_widening_takes_the_owner_within_the_ceiling(team, project, person, options, code):
    refusal = None
    try:
        assert sh(team, person, project, "echo ran", **options).stdout == "ran\n"
    except AgentdError as error:
        refusal = error.code
    assert refusal == code


def test_only_an_administrator_widens_past_the_ceiling_or_in_anothers_session(team, project):
    alice, bob, root = (NetworkCalls(team.client(who).connection) for who in ("alice", "bob", None))
    with Shell(team, "bob", project) as shell:
        with pytest.raises(Forbidden):
            bob.allow(shell.id, ["example.org"])
        with pytest.raises(Forbidden):
            bob.allow(shell.id, ["example.org"], save=True)
        with pytest.raises(Forbidden) as refused:
            alice.allow(shell.id, ["example.org"])
        assert refused.value.code == "not_your_session"  # the project's owner knows of it
        with pytest.raises(NotFound):
            team.client("carol").network.allow(shell.id, ["example.org"])
        assert "example.net" in [entry.host for entry in root.allow(shell.id, ["example.net"])]


def test_a_session_with_no_network_has_no_proxy_and_policy_says_which_hosts(team, project):
    probe = "echo ${https_proxy-unset}; (: </dev/tcp/127.0.0.1/31280) 2>/dev/null; echo $?"
    assert sh(team, "bob", project, probe, network="none").stdout == "unset\n1\n"
    assert sh(team, "bob", project, probe).stdout == "http://127.0.0.1:31280\n0\n"
    request = StartSession(project.name, allow_hosts=("*.example.org",))
    assert (
        "*.example.org (request)" in team.client("alice").sessions.policy(request).terms["network"]
    )


def test_the_public_network_is_logged_and_is_no_way_into_the_server(team_with, site, serve):
    settings = f'[network]\npublic = true\nallow = ["{site}"]\n{gated.pinned_hosts()}'
    daemon = team_with(settings)
    other = serve(web.mirror)
    named = site.replace("127.0.0.1", "example.org")
    script = f"{CURL} http://{named}/; {CURL} http://example.org:{other.port}/"
    result = sh(daemon, "alice", daemon.add_project(), script, network="public")
    assert result.stdout.startswith("hello") and "(loopback address)" in result.stdout
    assert other.connections == 0
    [reached] = AuditCalls(daemon.client().connection).records(action="network.reached")
    assert (reached.details["host"], reached.acting_as) == (named, "alice")


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_egress_survives_the_death_of_either_process_and_of_both(
    team, make_daemon, site, provider, backend
):
    settings = f'backend = "{backend}"\n{gated.providers_at(provider.url)}'
    daemon = team if backend == "trio" else make_daemon(settings).start().add_people()
    project, root = daemon.add_project(), daemon.client().connection
    gated.set_key(daemon, project)
    with Shell(daemon, "alice", project) as shell:
        NetworkCalls(root).allow(shell.id, [site])

        def works():
            return shell.run(f"{CURL} http://{site}/; {gated.CALL}").startswith('hello{"id"')

        def has_counted(calls):
            return eventually(lambda: gated.usage_of(daemon, project).calls == calls)

        assert works()
        first = gated.gateway_pid(daemon)
        assert Path(f"/proc/{first}/status").read_text().count("\t70000") >= 8
        daemon.kill()
        assert works() and "allowlist" in shell.run(f"{CURL} http://example.org/")
        daemon.start()
        assert works() and gated.gateway_pid(daemon) == first
        assert [tried.host for tried in NetworkCalls(root).denials(shell.id)] == ["example.org:80"]
        assert has_counted(3)

        gated.kill_gateway(daemon)
        assert works() and has_counted(4)
        if backend == "trio":  # The rest takes another restart, and nothing new of the backend.
            daemon.kill()
            gated.kill_gateway(daemon)
            daemon.start()
            assert works() and has_counted(5)


def test_a_model_call_that_is_under_way_outlasts_a_restart_of_the_daemon(team_with, serve):
    asked, restarted = threading.Event(), threading.Event()

    def think(connection):
        web.read_request(connection)
        asked.set()
        restarted.wait(TIMEOUT)
        connection.sendall(web.reply(b'{"usage": {"output_tokens": 7}}'))

    daemon = team_with(gated.providers_at(f"http://127.0.0.1:{serve(think).port}"))
    project = daemon.add_project()
    gated.set_key(daemon, project)
    with Shell(daemon, "alice", project) as shell:
        shell.run(f"{gated.CALL} >/tmp/reply &")
        assert asked.wait(TIMEOUT)
        NetworkCalls(daemon.restart().client().connection).denials(shell.id)
        restarted.set()
        assert "output_tokens" in shell.run("wait; cat /tmp/reply")
        eventually(lambda: gated.usage_of(daemon, project).tokens == 7)


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_reply_that_is_silent_for_minutes_arrives(team, project, serve):
    def ponder(connection):
        web.read_request(connection)
        time.sleep(150)
        connection.sendall(web.reply(b"hello", headers="Connection: close\r\n"))

    place = f"127.0.0.1:{serve(ponder).port}"
    curl = f"curl -sS --noproxy '' http://{place}/"
    result = sh(team, "alice", project, f"{curl} & {curl} -p; wait", allow_hosts=(place,))
    assert result.stdout == "hellohello"


def test_without_namespaces_there_is_no_gateway_and_asking_for_it_is_refused(make_daemon, provider):
    settings = f'isolation = "landlock"\n{gated.providers_at(provider.url)}'
    daemon = make_daemon(settings, uid=LOGINS["alice"]).start()
    folder = daemon.folder("alice")
    daemon.ctl("secret", "set", "anthropic", input="dummy-real-key")
    variables = daemon.ctl("exec", "--", "env", cwd=folder).stdout
    assert "PATH=" in variables and "proxy" not in variables and "ANTHROPIC" not in variables
    daemon.ctl("run", "-d", "-n", "plain", "--", "cat", cwd=folder)
    for command, what in (("allow", "example.org"), ("forward", 3000), ("grant", folder)):
        assert "needs namespaces" in daemon.refused(command, "plain", what)


def test_a_host_asked_for_beneath_a_saved_wildcard_goes_when_that_is_revoked(team, project):
    calls = NetworkCalls(team.client("alice").connection)
    calls.allow_in_project(project.name, ["*.example.org"])
    with Shell(team, "bob", project, allow_hosts=("www.example.org",)) as shell:
        calls.revoke_in_project(project.name, ["*.example.org"])
        assert "allowlist" in shell.run(f"{CURL} http://www.example.org/")


def test_a_session_whose_list_is_full_does_not_stop_the_owner_saving_a_host(team, project):
    calls = NetworkCalls(team.client().connection)
    with Shell(team, "bob", project) as shell:
        room = MAX_RULES - len(calls.hosts(shell.id))
        calls.allow(shell.id, [f"n{number}.example.org" for number in range(room)])
        saved = calls.allow_in_project(project.name, ["example.org"])
        assert [entry.host for entry in saved] == ["example.org"]
        assert len(calls.hosts(shell.id)) == MAX_RULES
