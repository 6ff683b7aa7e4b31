"""The installed service, under a real systemd in a container. The tests follow one host's life."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

from agentd.kernel import oom
from tests.rig import service_promises as promises
from tests.rig.cluster import Temporal
from tests.rig.machine import PREFIX, SITE, Container
from tests.rig.scratch import scratch_as_root

UNITS = "/etc/systemd/system/agentd*.s*"
SETTINGS = "/etc/agentd/agentd.toml"
FINGERPRINT = f"stat -c '%n %i %a %U %z' /etc/agentd /etc/agentd/* {UNITS} /usr/local/bin/*"


@pytest.fixture(scope="module")
def bare():
    with scratch_as_root() as base:
        container = Container(base)
        try:
            yield container.boot()
        finally:
            container.cut_power()


@pytest.fixture(scope="module")
def installed(bare):
    promises.set_up_team(bare)
    return bare


@pytest.fixture
def host(installed):
    yield installed
    for session in installed.json("ps"):
        installed.run("agentctl", "stop", "--grace", "0", session["id"])


@pytest.mark.parametrize(
    ("spoil", "mend", "cause"),
    [
        (f"chown alice {PREFIX}", f"chown root {PREFIX}", "others can change"),
        (f"chmod 700 {PREFIX}", f"chmod 755 {PREFIX}", "closed to them"),
        ("touch /usr/local/bin/agentd", "rm /usr/local/bin/agentd", "was not written by"),
        (f"mkdir /etc/agentd; echo 'typo = 1' >{SETTINGS}", "rm -r /etc/agentd", "setting typo"),
    ],
)
def test_an_install_that_is_refused_changes_nothing(bare, spoil, mend, cause):
    bare.sh(spoil)
    result = bare.run(PREFIX / "bin/agentctl", "install", check=False)
    bare.sh(mend)

    assert result.returncode == 1 and cause in result.stderr
    assert bare.sh("find /etc /usr/local/bin -name 'agent*'") == ""


def test_installing_again_changes_nothing(host):
    host.sh(f"chmod 750 /etc/agentd; chmod 640 {SETTINGS}; echo '# mine' >>{SETTINGS}")
    before = host.sh(FINGERPRINT), host.unit("MainPID")

    assert "nothing to change" in host.install()
    assert (host.sh(FINGERPRINT), host.unit("MainPID")) == before


def test_systemd_finds_no_fault_in_the_units(host):
    result = host.run("sh", "-c", f"systemd-analyze verify {UNITS}")
    assert (result.stdout, result.stderr) == ("", "")
    assert len(host.sh(f"ls {UNITS}").split()) == 5


@pytest.mark.slow
def test_the_documented_timer_and_path_units_ask_an_agent(host):
    page = (Path(__file__).parents[2] / "docs/agents.md").read_text()
    units = dict(re.findall(r"(?s)```ini\n# (\S+)\n(.*?)```", page))
    for path, text in units.items():
        host.write(path, text)
    verified = host.run("systemd-analyze", "verify", *units)
    assert (len(units), verified.stdout, verified.stderr) == (3, "", "")
    # It answers with the question, and is where a person's own install is, on no PATH.
    host.sh("mkdir -p ~/.local/bin /srv/shop/.git/refs/heads", user="alice")
    host.write(claude := "/home/alice/.local/bin/claude", '#!/bin/sh\necho "asked: $(cat)"\n')
    host.sh(f"chown alice: {claude}; chmod +x {claude}")

    def answers():
        return host.sh("journalctl -u shop-review").count("asked: Review yesterday's commits.")

    # A persistent timer makes up for the runs that it has missed since its stamp.
    host.sh("""
        mkdir -p /var/lib/systemd/timers
        touch -d '8 days ago' /var/lib/systemd/timers/stamp-shop-review.timer
        systemctl enable --now shop-review.timer shop-review.path
    """)
    host.eventually(lambda: answers() and host.unit("ActiveState", "shop-review") == "inactive")
    host.sh("systemctl disable --now shop-review.timer")
    before = answers()
    host.sh("cd /srv/shop/.git/refs/heads; echo 0 >main.lock; mv main.lock main", user="alice")
    host.eventually(lambda: answers() > before)

    host.sh("systemctl disable --now shop-review.path; systemctl stop shop-review")
    host.sh(f"rm -r /srv/shop/.git {claude} {' '.join(units)}")


def test_a_session_outlives_a_restart_and_a_sigkill_with_its_lease_counted(host):
    session = promises.session_outlives_restart_and_sigkill(host)

    host.run("agentctl", "stop", session["id"], user="alice")
    promises.assert_folder_is_as_it_was(host)


def test_a_session_outlives_an_upgrade_that_migrates_the_database(host):
    session = promises.start_shell(host)
    host.sh(f"""
        sed -i 's/^__version__ = .*/__version__ = "99.0"/' {SITE}/agentd/__init__.py
        echo 'CREATE TABLE later (id);' >{SITE}/agentd/store/migrations/9000_later.sql
    """)

    assert "restarted agentd.service" in host.install()

    assert host.json("status")["version"] == "99.0"
    promises.assert_answers(host, session)
    assert promises.lease_count(host) == 1


@pytest.mark.slow
def test_the_watchdog_replaces_a_daemon_that_hangs_and_only_such_a_one(host):
    session = promises.start_shell(host)
    drop_in = "/run/systemd/system/agentd.service.d"
    host.sh(f"""
        mkdir {drop_in}; printf '[Service]\\nWatchdogSec=6\\n' >{drop_in}/quick.conf
        systemctl daemon-reload; systemctl restart agentd
    """)
    signs_of_life = defaultdict(set)

    def has_reported_twice():  # a stalled host can cost a healthy daemon its place; then try on
        shown = host.sh("systemctl show agentd -p MainPID -p WatchdogTimestampMonotonic")
        values = dict(line.split("=") for line in shown.split())
        pid, moment = values["MainPID"], values["WatchdogTimestampMonotonic"]
        signs_of_life[pid].add(moment)
        return len(signs_of_life[pid] - {"0"}) > 1 and pid

    pid = host.eventually(has_reported_twice)

    host.sh(f"kill -STOP {pid}; rm -r {drop_in}; systemctl daemon-reload")
    host.eventually(lambda: host.unit("MainPID") not in (pid, "0"))

    promises.assert_answers(host, session)
    host.eventually(lambda: "Watchdog timeout" in host.sh("journalctl -u agentd"))


def test_a_call_starts_a_stopped_service_and_the_sessions_cannot_be_stopped_in_passing(host):
    session = promises.start_shell(host)
    host.run("systemctl", "stop", "agentd.service")

    assert host.run("systemctl", "restart", "agentd-sessions", check=False).returncode != 0
    promises.assert_answers(host, session)


def test_a_token_starts_the_service_and_finds_its_persons_own_install_of_an_agent(host):
    token = host.run("agentctl", "token", "create", "ci", user="alice").stdout.strip()
    host.sh("mkdir -p ~/.local/bin", user="alice")
    host.write(claude := "/home/alice/.local/bin/claude", '#!/bin/sh\necho "asked: $(cat)"\n')
    host.sh(f"chown alice: {claude}; chmod +x {claude}; systemctl stop agentd.service")
    script = f"""
from agentd.client import Client
from agentd.protocol.messages import Ask, StartSession
client = Client("/run/agentd/tokens/api.sock", token="{token}")
print(client.messages.ask(Ask(StartSession("shop"), "hello")).reply)
"""
    answer = host.run(PREFIX / "bin/python", "-c", script).stdout
    host.sh(f"rm {claude}")

    assert "asked: hello" in answer


@pytest.mark.slow
def test_a_caller_waits_through_a_restart_but_not_for_a_daemon_that_cannot_start(host):
    before = host.unit("MainPID")
    host.run("systemctl", "restart", "--no-block", "agentd")
    host.eventually(lambda: host.unit("MainPID") != before)
    assert host.json("status")["pid"] != int(before)

    host.write(SETTINGS, "typo = 1")
    host.run("systemctl", "restart", "agentd", check=False)
    result = host.run("agentctl", "doctor", check=False)
    host.write(SETTINGS, "")
    host.run("systemctl", "restart", "agentd")

    assert result.returncode == 1 and "journalctl -u agentd" in result.stdout


def test_a_reload_with_bad_settings_fails_and_the_old_ones_stay(host):
    shell = ("agentctl", "exec", "-p", "shop", "--", "printenv", "SHELL")
    host.write(SETTINGS, '[sessions]\nshell = "/bin/dash"\n')
    host.run("systemctl", "reload", "agentd")
    pid = host.unit("MainPID")

    host.write(SETTINGS, '[sessions]\nshell = "/bin/sh"\nshel = 1\n')
    refused = host.run("systemctl", "reload", "agentd", check=False)
    host.write(SETTINGS, "")

    assert refused.returncode != 0
    host.eventually(lambda: "unknown setting sessions.shel" in host.journal())
    assert (host.run(*shell, user="alice").stdout, host.unit("MainPID")) == ("/bin/dash\n", pid)


def test_slots_have_names_in_ps_and_ls_until_they_are_removed(host):
    session = promises.start_shell(host)
    host.write("/run/userdb/other.user", '{"userName": "other", "uid": 5000}')
    uid = host.json("person", "add", "bob")["uid"]
    known = f"getent group {uid} && getent passwd {uid} && getent passwd bob-agent"
    host.eventually(lambda: host.run("sh", "-c", known, check=False).returncode == 0)

    assert host.sh(f"ps -o user:20= -p {session['pid']}").strip() == "alice-agent"
    assert "bob-agent bob-agent" in host.sh("ls -l /var/lib/agentd/homes/bob-*")
    assert host.sh("getent passwd bob-agent").endswith("/usr/sbin/nologin\n")

    host.run("agentctl", "person", "remove", "bob")
    host.eventually(lambda: "bob" not in host.sh("ls -l /run/userdb"))
    assert host.sh("id -u other; id -un 70001") == "5000\nalice-agent\n"


def test_the_journal_can_be_searched_by_session(host):
    session = promises.start_shell(host)
    search = f"journalctl -o json AGENTD_SESSION={session['id']} AGENTD_EVENT=session.started"

    entry = json.loads(host.eventually(lambda: host.sh(search)))

    assert (entry["AGENTD_PERSON"], entry["AGENTD_PROJECT"]) == ("alice", "shop")
    assert (entry["PRIORITY"], entry["_SYSTEMD_UNIT"]) == ("6", "agentd.service")


def test_the_hardened_service_keeps_every_promise(host):
    findings = promises.doctor_finds_every_wall_standing(host)
    # The container has only the controllers and capabilities that this host can give it.
    excused = {"cgroups.limits"} | (set() if oom.can_bind() else {"kernel.oom"})
    assert {check for check in findings if findings[check]["verdict"] != "ok"} <= excused
    fetch = "curl -sp --noproxy '' -o /dev/null -w '%{http_connect}' http://denied.invalid; true"
    assert (
        host.run("agentctl", "exec", "-p", "shop", "--", "sh", "-c", fetch, user="alice").stdout
        == "403"
    )


def test_the_teams_console_serves_without_root_through_an_upgrade(host):
    unit = "agentd-console"
    assert host.unit("UnitFileState", unit) == "disabled"
    host.sh(f"systemctl enable --now {unit}")
    before = host.unit("MainPID", unit)
    host.sh(f"echo '/* new */' >>{SITE}/agentd/console/static/base.css")

    assert f"restarted {unit}.service" in host.install()

    url, _, token = host.sh("agentctl web --link", user="alice").strip().partition("/#link=")
    assert "key" in json.loads(
        host.sh(f"curl -fs -X POST -H 'Agentd-Key: {token}' {url}/sign-in/link")
    )
    assert host.sh(f"curl -fs {url}/static/base.css").endswith("/* new */\n")
    assert "Terminal" in host.sh(f"curl -fs {url}/vendor/xterm.mjs")
    assert (pid := host.unit("MainPID", unit)) != before
    assert int(host.sh(f"ps -o uid= -p {pid}")) > 70000


@pytest.mark.slow
def test_the_clusters_worker_runs_jobs_without_root_through_an_upgrade(host):
    unit, before = "agentd-worker", host.sh(f"cat {SETTINGS}")
    assert host.unit("UnitFileState", unit) == "disabled"
    temporal = Temporal(host.root.parent).start()
    try:
        host.write(
            SETTINGS, before.replace("[cluster]", f'[cluster]\nserver = "{temporal.address}"')
        )
        host.sh(f"systemctl restart agentd; systemctl enable --now {unit}")
        host.sh(f"echo '/* worker */' >>{SITE}/agentd/console/static/base.css")

        assert f"restarted {unit}.service" in host.install()

        host.sh("agentctl job wait $(agentctl job submit -p shop -- true)", user="alice")
        assert int(host.sh(f"ps -o uid= -p {host.unit('MainPID', unit)}")) > 70000
    finally:
        host.write(SETTINGS, before)
        host.sh(f"systemctl disable --now {unit}; systemctl restart agentd")
        temporal.kill()


def test_the_hardened_service_restores_a_backup_without_a_restart(host):
    pid = host.unit("MainPID")
    host.sh("agentctl backup /srv/backup.tar.gz; agentctl person add carol")

    host.run("agentctl", "restore", "/srv/backup.tar.gz")

    assert [person["name"] for person in host.json("person", "list")] == ["alice"]
    assert host.unit("MainPID") == pid


def test_doctor_fails_when_an_account_takes_a_slots_uid(host):
    host.sh("echo 'mallory:*:70001:70001::/:/bin/sh' >>/etc/passwd")
    result = host.run("agentctl", "doctor", check=False)
    host.sh("sed -i /^mallory/d /etc/passwd")

    assert result.returncode == 1 and "mallory (70001)" in result.stdout


def test_a_reboot_releases_leases(host):
    promises.reboot_releases_leases(host, host.reboot)


@pytest.mark.slow
def test_a_power_cut_releases_leases(host):
    promises.reboot_releases_leases(host, lambda: (host.cut_power(), host.boot()))


def test_uninstalling_keeps_the_data_for_the_next_install(host):
    promises.start_shell(host)
    host.run("agentctl", "exec", "-p", "shop", "--", "touch", "/agent/home/kept", user="alice")
    refused = host.run("agentctl", "uninstall", check=False)
    assert refused.returncode == 1 and "--stop-sessions" in refused.stderr

    host.run("agentctl", "uninstall", "--stop-sessions")

    assert host.sh("find /etc/systemd /usr/local/bin /run/userdb -name '*agent*'") == ""
    host.eventually(lambda: host.sh("systemctl list-units --all --no-legend 'agentd*'") == "")
    host.eventually(lambda: all(int(uid) < 70000 for uid in host.sh("ps -e -o uid=").split()))
    assert host.sh("cat /srv/shop/AGENTS.md") == promises.OWN_TEXT
    assert "nothing to change" in host.run(PREFIX / "bin/agentctl", "uninstall").stdout

    host.install()
    host.run("agentctl", "exec", "-p", "shop", "--", "ls", "/agent/home/kept", user="alice")
