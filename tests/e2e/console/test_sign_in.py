"""Signing in through a real OpenID Connect provider."""

import socket
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from agentd.protocol.network import AddForward
from agentd.protocol.people import AddPerson, ChangePerson
from agentd.protocol.sign_in import CALLBACK_PATH, FinishSignIn
from tests.rig.console import Console, Tab
from tests.rig.daemon import Daemon, unique
from tests.rig.oidc import SECRET, log_in, oidc_provider
from tests.rig.probes import refusal_of
from tests.rig.scratch import scratch_as_root
from tests.rig.web import certify_as_a_company


@dataclass
class Site:
    daemon: Daemon
    console: Console
    issuer: str

    def configure(self, client_id="confidential", secret=f"\ufeff{SECRET}\r\n", issuer=None):
        settings = f'console_url = "{self.console.url}"\n[oidc]\n'
        settings += f'issuer = "{issuer or self.issuer}"\nclient_id = "{client_id}"\n'
        if secret:
            (file := self.daemon.base / "secret").write_text(secret)
            settings += f'client_secret_file = "{file}"\n'
        self.daemon.config.write_text(settings)
        self.daemon.client().service.reload()

    @property
    def anybody(self):
        return self.daemon.by_token(None).tokens

    def invite(self):
        name = unique("dana")
        self.daemon.client().people.add(AddPerson(name, email=f"{name.upper()}@example.org"))
        return name


@pytest.fixture(scope="module")
def running():
    with scratch_as_root() as base, ExitStack() as stack:
        authority, _ = certify_as_a_company(base)
        daemon = Daemon(base, env={"SSL_CERT_FILE": str(authority)}).start()
        stack.callback(daemon.close)
        console = stack.enter_context(Console(daemon.add_people()))
        yield Site(daemon, console, stack.enter_context(oidc_provider(base, console.url)))


@pytest.fixture
def site(running):
    running.configure()
    return running


@pytest.fixture
def new_tab(browser, site):
    with ExitStack() as tabs:
        yield lambda: tabs.enter_context(Tab(browser, site.console, ignore_https_errors=True))


def sign_in(tab, login, path="/"):
    page = tab.open(path)
    page.keyboard.press("Enter")
    log_in(page, login)
    page.wait_for_url(tab.console.url + path)
    return page


def grant_for(site, tab, login):
    """What a browser would come back with."""
    begun = site.anybody.begin_oidc()
    tab.page.goto(begun.url)
    with tab.page.expect_request(f"**{CALLBACK_PATH}*") as back:
        log_in(tab.page, login)
    [code] = parse_qs(urlsplit(back.value.url).query)["code"]
    return FinishSignIn(code, begun.nonce, begun.code_verifier)


def test_an_invited_person_signs_in_and_arrives_where_they_were_going(site, new_tab):
    name, tab = site.invite(), new_tab()
    tab.open("/")
    tab.check_looks("sign-in")

    page = sign_in(tab, name, "/?from=a-notification")

    expect(page.get_by_role("heading", name="Home")).to_be_visible()
    root = site.daemon.client()
    assert (root.people.get(name).subject, root.people.get(name).login) == (name, None)
    assert site.daemon.client("bob").people.get(name).email is None
    [record] = site.daemon.json("audit", "--action", "sign_in", "--person", name)
    assert record["details"]["issuer"] == site.issuer

    # The address was a mistake, and whoever used it has to go.
    session = site.daemon.run(name, site.daemon.add_project(editors=[name]), "sleep", "600")
    root.people.change(name, ChangePerson(email="another@example.org"))
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert root.sessions.get(session).ended_by == "access_revoked"


def test_a_stranger_is_refused_by_name_until_an_administrator_knows_them(site, new_tab):
    name, tab = site.invite(), new_tab()
    page = sign_in(tab, login := f"{name}+unverified")

    expect(page.get_by_role("alert")).to_contain_text(f"{name}@example.org (subject {login})")
    expect(page.get_by_role("alert")).to_contain_text("has not verified")
    tab.check_looks("stranger")
    assert site.daemon.json("audit", "--action", "refused")[-1]["details"]["subject"] == login

    assert "administrator" in site.daemon.refused(
        "person", "set", name, "--subject", login, person=name
    )
    site.daemon.ctl("person", "set", name, "--subject", login)
    page.get_by_role("button", name="Continue with").click()
    expect(page.get_by_role("heading", name="Home")).to_be_visible()


def test_an_invitation_and_a_code_work_once_and_only_for_the_browser_that_asked(site, new_tab):
    site.configure("public", secret=None)
    name, finish = site.invite(), site.anybody.finish_oidc

    assert finish(grant := grant_for(site, new_tab(), name)).info.person == name

    assert refusal_of(finish, grant).code == "not_verified"
    assert refusal_of(finish, grant_for(site, new_tab(), f"{name}+2")).code == "unknown_identity"
    grant = grant_for(site, new_tab(), name)
    assert refusal_of(finish, replace(grant, code_verifier="x" * 48)).code == "not_verified"
    assert refusal_of(finish, replace(grant, nonce="")).code == "bad_grant"
    assert "nonce" in refusal_of(finish, replace(grant, nonce="x" * 20)).cause
    site.daemon.client().people.suspend(name)
    assert refusal_of(finish, grant_for(site, new_tab(), name)).code == "suspended"


def test_a_browser_takes_no_code_that_it_did_not_ask_for(site, new_tab):
    grant, tab = grant_for(site, new_tab(), site.invite()), new_tab()
    page = tab.open(f"{CALLBACK_PATH}?code={grant.code}&state=planted")
    expect(page.get_by_role("alert")).to_contain_text("did not begin here")
    assert site.anybody.finish_oidc(grant).token


def test_the_provider_is_spoken_to_by_a_confined_process_and_its_faults_are_named(site, new_tab):
    site.configure(secret="wrong")
    grant = grant_for(site, new_tab(), "alice")
    assert "invalid_client" in refusal_of(site.anybody.finish_oidc, grant).cause
    site.configure(issuer=site.issuer + "/")
    assert "does not match" in refusal_of(site.anybody.begin_oidc).cause
    site.configure(issuer=site.issuer.replace("127.0.0.1", "localhost"))
    assert "CERTIFICATE_VERIFY_FAILED" in refusal_of(site.anybody.begin_oidc).cause

    helpers = Path(site.daemon.client().daemon.status().cgroup, "helpers/cgroup.procs")
    processes = [Path("/proc", pid) for pid in helpers.read_text().split()]
    [helper] = [each for each in processes if "gateway.oidc" in (each / "cmdline").read_text()]
    status = dict(line.split(":", 1) for line in (helper / "status").read_text().splitlines())
    assert "0" not in status["Uid"].split() and status["Seccomp"].strip() == "2"


def test_no_two_people_have_one_address_and_a_removed_person_frees_theirs(site):
    name, people = site.invite(), site.daemon.client().people
    other = AddPerson(unique("erin"), email=f"{name}@example.org")
    assert refusal_of(people.add, other).code == "identity_taken"
    assert refusal_of(people.add, replace(other, email="erin")).code == "bad_email"
    assert refusal_of(people.get, other.name).code == "no_such_person"
    people.remove(name)
    assert people.add(other).email == other.email


@pytest.mark.slow
def test_the_teams_file_invites_and_signs_out_only_when_the_address_changes(site, new_tab):
    name, file = unique("fay"), site.daemon.base / "team.toml"
    file.write_text(f'[people.{name}]\nemail = "{name}@example.org"\n')
    site.daemon.ctl("apply", file)
    token = site.anybody.finish_oidc(grant_for(site, new_tab(), name)).token

    session = site.daemon.run(name, site.daemon.add_project(editors=[name]), "sleep", "600")
    file.write_text(file.read_text() + 'git_name = "Fay"\n')

    site.daemon.ctl("apply", file)

    assert site.daemon.by_token(token).tokens.all()
    assert f'email = "{name}@example.org"' in site.daemon.ctl("export").stdout
    assert site.daemon.client().sessions.get(session).ended_by is None

    file.write_text(file.read_text().replace("@", "+other@"))
    site.daemon.ctl("apply", file)

    assert refusal_of(site.daemon.by_token(token).tokens.all).code == "bad_token"
    assert site.daemon.client().sessions.get(session).ended_by == "access_revoked"


def test_no_session_takes_the_port_of_a_provider_that_is_down(site):
    with socket.create_server(("127.0.0.1", 0)) as provider:
        port = provider.getsockname()[1]
    site.configure(issuer=f"http://127.0.0.1:{port}")
    session = site.daemon.run("alice", site.daemon.add_project("alice"), "sleep", "600")
    forward = site.daemon.client("alice").network.add_forward

    assert refusal_of(forward, session, AddForward(3000, listen=port)).code == "port_taken"
