"""Doctor passes on a sound host, and fails on each wall that is broken on purpose."""

import json

import pyseccomp
import pytest

from agentd.features.doctor.escape import PROBES
from agentd.sessions import landlock_only
from tests.rig.daemon import LOGINS
from tests.rig.hosting import mounted, own_daemon

# Runs the daemon where one system call does nothing and reports success.
FEIGN = """
import pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
number, *first = map(int, "{call}".split())
rules.add_rule(pyseccomp.ERRNO(0), number, *(pyseccomp.Arg(0, pyseccomp.EQ, n) for n in first))
rules.set_attr(pyseccomp.Attr.CTL_NNP, 0)
rules.load()
"""
LANDLOCK_RESTRICT_SELF = 446
PRCTL = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "prctl")
PR_SET_SECCOMP = 22


def failures(daemon):
    result = daemon.ctl("doctor", "--json", check=False)
    report = json.loads(result.stdout)
    failed = {f["check"]: f for f in report["findings"] if f["verdict"] == "fail"}
    assert result.returncode == bool(failed) != report["healthy"]
    assert all(finding["remedy"] for finding in report["findings"] if finding["verdict"] != "ok")
    return failed


@pytest.fixture(scope="module")
def own():
    with own_daemon() as daemon:
        yield daemon


def test_a_sound_host_passes_every_probe_and_nothing_is_left(own):
    project = own.add_project()

    shown = own.ctl("doctor").stdout.splitlines()

    passed = {line.split()[1] for line in shown if line.startswith("ok ")}
    assert {f"walls.{probe.name}" for probe in PROBES} | {f"projects.{project.name}"} <= passed
    assert own.json("ps", "--all") == [] and not list(own.runtime.glob("doctor*"))
    assert not list(project.path.iterdir())


def test_the_report_holds_no_secret(own):
    own.ctl("secret", "set", "DEPLOY_TOKEN", input="hunter2-the-token", person="alice")
    own.config.write_text('[notify]\nwebhook = "https://example.org/hunter2"\n')
    own.ctl("reload")

    report = own.ctl("doctor", "--json").stdout

    assert json.loads(report)["host"]["agentd"] and "hunter2" not in report


def test_an_agent_that_everybody_gets_is_asked_its_version(own):
    (profiles := own.config.parent / "profiles").mkdir()
    (profiles / "fresh.toml").write_text('description = "A stand-in"\ncommand = "tar"\n')
    (profiles / "claude.toml").write_text('command = "tar"\n')
    own.ctl("reload")

    found = {finding["check"]: finding for finding in own.json("doctor")["findings"]}

    assert found["agents.fresh"]["detail"].startswith("version 1.")
    assert found["agents.claude"]["verdict"] == "warn" and "agents.shell" not in found


def test_only_an_administrator_may_ask(own):
    assert "administrator" in own.refused("doctor", uid=LOGINS["bob"])


def test_settings_that_show_the_daemons_folder_fail(own):
    own.config.write_text(f'[folders]\netc = ["{own.runtime}"]\n')
    own.ctl("reload")
    failed = failures(own)
    own.config.write_text("")
    own.ctl("reload")

    assert failed.keys() == {"walls.read", "walls.socket"}


def test_loose_modes_fail(own):
    own.state.chmod(0o755)
    own.config.chmod(0o666)
    failed = failures(own)
    own.state.chmod(0o700)
    own.config.chmod(0o644)

    assert failed.keys() == {"folders.state", "folders.settings"}


def test_a_missing_tmux_a_vanished_project_and_one_that_cannot_be_id_mapped_fail(own):
    vanished = own.add_project()
    vanished.path.rmdir()
    unmappable = own.add_project()
    (unmappable.path / "inner").mkdir()
    own.config.write_text('[terminal]\ntmux = "/nonexistent/tmux"\n')
    own.ctl("reload")

    with mounted("ramfs", unmappable.path / "inner"):
        failed = failures(own)

    assert failed.keys() == {
        "programs.tmux",
        *(f"projects.{p.name}" for p in (vanished, unmappable)),
    }
    assert "id-mapped" in failed[f"projects.{unmappable.name}"]["detail"]


@pytest.mark.parametrize(
    ("call", "broken"),
    [
        (f"{LANDLOCK_RESTRICT_SELF}", {"walls.landlock"}),
        (f"{PRCTL} {PR_SET_SECCOMP}", {"walls.setuid", "walls.namespaces"}),
    ],
    ids=["landlock", "seccomp"],
)
def test_a_protection_that_the_kernel_only_feigns_fails(make_daemon, call, broken):
    daemon = make_daemon().start(prelude=FEIGN.format(call=call))
    assert failures(daemon).keys() == broken


def test_a_daemon_without_root_is_examined_too(make_daemon):
    daemon = make_daemon(uid=LOGINS["alice"]).start()
    assert failures(daemon) == {}


@pytest.mark.parametrize("uid", [0, LOGINS["alice"]])
def test_without_namespaces_each_loss_is_named_and_the_other_walls_are_tried(make_daemon, uid):
    daemon = make_daemon('isolation = "landlock"', uid=uid).start()

    findings = daemon.json("doctor")["findings"]

    lost = [f["detail"] for f in findings if (f["check"], f["verdict"]) == ("isolation", "warn")]
    assert lost == landlock_only.losses(rootless=bool(uid))
    checks = {finding["check"] for finding in findings}
    assert {"walls.read", "walls.tmp", "walls.state"} <= checks and "walls.network" not in checks


def test_with_no_daemon_there_is_still_a_report(own):
    result = own.ctl("--socket", own.base / "none.sock", "doctor", "--json", check=False)
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.returncode, finding["check"], finding["verdict"]) == (1, "daemon", "fail")


def test_doctor_says_when_no_uid_is_left_for_the_bridge(make_daemon):
    daemon = make_daemon("[slots]\ngateway_uid = 83000\nfirst_uid = 83001\nlast_uid = 83001")
    daemon.start().ctl("person", "add", "alice")
    report = daemon.ctl("doctor", check=False).stdout
    assert "slots.bridge" in report and "raise slots.last_uid" in report
