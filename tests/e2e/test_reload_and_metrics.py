import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from agentd.client.service import ServiceCalls
from tests.rig.daemon import LOGINS, eventually
from tests.rig.gated import sh
from tests.rig.hosting import own_daemon

DASH = '[sessions]\nshell = "/bin/dash"\n'


@pytest.fixture(scope="module")
def daemon():
    with own_daemon() as running:
        (running.config.parent / "profiles").mkdir()
        yield running


@pytest.fixture
def own(daemon):
    """With the default settings again, and no profile of its own."""
    daemon.config.write_text("")
    (daemon.config.parent / "profiles/plain.toml").unlink(missing_ok=True)
    ServiceCalls(daemon.client().connection).reload()
    return daemon


def shell(daemon):
    return sh(daemon, "alice", daemon.add_project(), "echo $SHELL").stdout.strip()


def test_a_reload_takes_new_settings_and_profiles_as_people_save_them(own):
    own.config.write_bytes(b"\xef\xbb\xbf" + DASH.strip().replace("\n", "\r\n").encode())
    (own.config.parent / "profiles/plain.toml").write_text('description = "A plain shell"\n')

    assert own.json("reload") == {"changed": ["sessions.shell"]}

    assert shell(own) == "/bin/dash"
    assert sh(own, "alice", own.add_project(), "echo ran", agent="plain").stdout == "ran\n"


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("agentd.toml", "[sessions", "not valid TOML"),
        ("agentd.toml", "[sessions]\nshel = 1", "unknown setting sessions.shel"),
        ("agentd.toml", 'backend = "asyncio"', "backend cannot change"),
        ("profiles/plain.toml", "comand = 1", "plain.toml cannot be used"),
    ],
)
def test_a_refused_reload_changes_nothing(own, file, text, cause):
    own.config.write_text(DASH)
    (own.config.parent / file).write_text(text)

    assert cause in own.refused("reload")
    assert shell(own) == "/bin/bash"


def test_a_hangup_reloads_and_a_bad_file_does_not_end_the_daemon(own):
    own.config.write_text("[sessions")
    refusals = own.log.read_text().count("reload_refused")
    own.process.send_signal(signal.SIGHUP)
    eventually(lambda: own.log.read_text().count("reload_refused") > refusals)

    own.config.write_text(DASH)
    own.process.send_signal(signal.SIGHUP)
    eventually(lambda: shell(own) == "/bin/dash")


@pytest.mark.parametrize("command", ["reload", "metrics"])
def test_only_an_administrator_may(own, command):
    assert "administrator" in own.refused(command, uid=LOGINS["bob"])


def test_metrics_count_live_and_ended_sessions(own):
    def value(name, **labels):
        families = text_string_to_metric_families(ServiceCalls(own.client().connection).metrics())
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    project = own.add_project()
    sessions = [own.run("alice", project, "sleep", "600") for _ in range(2)]
    assert value("agentd_sessions", person="alice", project=project.name, state="running") == 2
    assert value("agentd_sessions_cpu_seconds", project=project.name) > 0

    own.client().sessions.stop(sessions[0], grace=0)

    assert value("agentd_sessions", project=project.name) == 1
    eventually(lambda: value("agentd_sessions_ended_total", cause="stop") == 1)
    assert value("agentd_people") == 3 and value("agentd_process_resident_memory_bytes") > 0
    assert 'agentd_tokens_today{person="bob"} 0.0' in own.ctl("metrics").stdout
