"""Everyday tools find in a session what they expect of a machine."""

import json
import os
import pwd
import subprocess
import tarfile
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentd.kernel import cgroups
from tests.rig import clis
from tests.rig.agents import new_bench
from tests.rig.daemon import LOGINS, Daemon, as_user, eventually, give
from tests.rig.modes import UIDS, alices, started
from tests.rig.scratch import scratch_as_root

ALICE = LOGINS["alice"]
GRANTABLE = f"[folders]\ngrantable = {json.dumps([str(clis.CACHE)])}\n"
HEAP = "java -XX:+PrintFlagsFinal -version 2>/dev/null | awk '$2 == \"MaxHeapSize\" {print $4}'"


@pytest.fixture(scope="module")
def delegate():
    """A wrapper that puts a command in cgroups which belong to alice's login."""
    own = cgroups.own()
    name = f"agentd-test-{uuid.uuid4().hex[:8]}"
    groups = [own[key] / name for key in (cgroups.UNIFIED, "memory") if key in own]
    for group in groups:
        group.mkdir()
        give(group, ALICE)
    joins = "".join(f"echo 0 >{group}/cgroup.procs && " for group in groups)
    yield ("sh", "-c", f'{joins}exec "$@"', "sh")
    for group in groups:
        eventually(lambda group=group: cgroups.remove(group))


@pytest.fixture(scope="module", params=UIDS)
def daemon(request, delegate):
    with scratch_as_root() as base:
        made = started(Daemon(base, GRANTABLE, uid=UIDS[request.param]), as_root=delegate)
        yield made
        made.close()


@pytest.fixture
def setting(daemon):
    return alices(daemon)


def installed(*names):
    """The options that give a session these programs of the tests' cache."""
    prefixes = [clis.node().parents[1], *(clis.command(name).parents[1] for name in names)]
    path = f"PATH={clis.search_path(*names)}"
    return ("--env", path, *(word for prefix in prefixes for word in ("--read", prefix)))


def test_lscpu_describes_the_hosts_processors(setting):
    command = "lscpu --parse=cpu,core,socket,node,cache"
    outside = subprocess.run(command, shell=True, check=True, capture_output=True, text=True)
    assert setting.sh(command).stdout == outside.stdout


def test_the_jvm_sizes_its_heap_by_the_memory_limit(setting):
    assert 0 < int(setting.sh(HEAP, "--memory", "400M").stdout) <= 200 * 2**20


def test_the_jvm_finds_its_limit_without_namespaces_too(make_daemon, delegate):
    daemon = started(make_daemon('isolation = "landlock"', uid=ALICE), as_root=delegate)
    assert 0 < int(alices(daemon).sh(HEAP, "--memory", "400M").stdout) <= 200 * 2**20


@pytest.mark.parametrize("limit", [(), ("--memory", "400M")], ids=["unlimited", "limited"])
def test_sys_has_the_topology_and_the_sessions_own_cgroup_and_no_more(setting, limit):
    daemon, person, project = setting
    daemon.run(person, project, "sleep", "600", options=limit)
    script = """
        find /sys -maxdepth 3 ! -path '/sys/fs/cgroup/*'; echo
        find /sys/fs -name cgroup.procs -exec sh -c 'grep -c ^0$ $0; grep -c ^1$ $0' {} \\; ; echo
        grep ' /sys/' /proc/mounts | cut -d' ' -f4 | cut -d, -f1 | sort -u
    """
    folders, groups, modes = setting.sh(script, *limit).stdout.split("\n\n")
    daemon.ctl("stop", daemon.json("ps")[0]["id"], "--grace", "0")

    assert {folder.removeprefix("/sys") for folder in folders.split()} - {
        "/devices/system/node"  # only where the kernel knows NUMA
    } == {"", "/devices", "/devices/system", "/devices/system/cpu", "/fs", "/fs/cgroup"}
    # Each group has this session's init, and no process of another pid namespace.
    assert groups.split() in (["0", "1"], ["0", "1"] * 2)
    assert modes == "ro\n"
    assert setting.sh("find /sys/devices -path '*/vulnerabilities/*'").stdout == ""


def test_the_callers_time_zone_and_locale_hold_and_no_other_variable(team, project, scratch):
    (scratch / "zone").symlink_to("/usr/share/zoneinfo/Asia/Tokyo")
    script = 'date -d @0 +%H:%M; echo "$LANG/$LC_CTYPE/$LC_TIME/$LC_TOKEN"'

    def seen(*options, **env):
        return team.sh("alice", project, script, *options, env=env).stdout.split()

    assert seen(TZ="Asia/Kolkata", LANG="C", LC_TIME="POSIX", LC_TOKEN="x") == [
        "05:30",
        "C//POSIX/",
    ]
    assert seen(TZ=f":{scratch}/zone") == ["09:00", "C.UTF-8///"]
    assert seen("--env", "TZ=UTC", TZ="Asia/Tokyo")[0] == "00:00"


def test_agent_browser_opens_a_page_with_no_flag(setting):
    (setting.project.path / "page.html").write_text("<title>confined</title>")
    script = "agent-browser open file://$PWD/page.html >&2 && agent-browser get title"
    options = ("--network", "none", *installed("agent-browser"))
    assert setting.sh(script, *options).stdout == "confined\n"


def test_live_sessions_differ_in_host_name_and_pid_and_a_free_name_is_used_again(setting):
    daemon, person, project = setting
    script = "echo $(hostname) $(getent hosts $(hostname)) $$ shown"
    first = daemon.run(person, project, "sh", "-c", f"{script}; sleep 600")
    name, _, _, pid, _ = daemon.screen_with(first, "shown").split()
    *second, second_pid, _ = setting.sh(script).stdout.split()
    daemon.client().sessions.stop(first, grace=0)
    third, _, _, third_pid, _ = setting.sh(script).stdout.split()

    assert name == third == project.name
    assert second == [f"{name}-2", "127.0.1.1", f"{name}-2"]
    assert len({pid, second_pid, third_pid}) > 1


@pytest.mark.slow
def test_claude_codes_of_one_person_do_not_take_each_other_for_crashed():
    with new_bench() as bench:
        project, home = bench.daemon.add_project(), bench.daemon.home("alice")
        sessions = [bench.run("claude", project)]
        with ThreadPoolExecutor() as pool:
            sessions += pool.map(lambda _: bench.run("claude", project), range(2))

        screens = [bench.daemon.client().terminal.logs(session) for session in sessions]
        assert not any("last time" in screen for screen in screens)
        assert "fullscreenBootStrikes" not in (home / ".claude.json").read_text()
        eventually(lambda: len(list(home.glob(".claude/sessions/*.json"))) == 3)


def add_packages(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / "package.json").write_text(json.dumps({"name": name, "version": "1.0.0"}))
        with tarfile.open(folder / f"{name}.tgz", "w:gz") as archive:
            archive.add(folder / "package.json", "package/package.json")
    (folder / "package.json").write_text("{}")


@pytest.mark.parametrize(
    ("pnpm", "package", "granted"),
    [("pnpm", ".", False), ("pnpm9", "web", False), ("pnpm", ".", True)],
    ids=["at the top", "version 9 in a subfolder", "its folder is granted"],
)
def test_the_host_and_a_session_take_turns_with_pnpm(setting, pnpm, package, granted):
    folder, home = setting.project.path / package, setting.daemon.folder("alice")
    add_packages(folder, "one", "two", "three")
    give(setting.project.path, ALICE)

    def on_the_host(name):
        argv = as_user(ALICE, [clis.command(pnpm), "add", "--offline", f"./{name}.tgz"])
        env = {"HOME": str(home), "PATH": clis.search_path()}
        result = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    on_the_host("one")
    store = home / ".local/share/pnpm/store"
    (store / "private").touch()
    grant = ("--read", store.parent) if granted else ()
    script = f"cd {package} && {pnpm} add --offline ./two.tgz && test ! -e {store}/private"
    setting.sh(script, "--network", "none", *grant, *installed(pnpm))
    on_the_host("three")

    assert {path.name for path in folder.glob("node_modules/[!.]*")} == {"one", "two", "three"}
    assert not list(setting.project.path.rglob(".pnpm-store"))


def test_npm_installs_a_command_into_the_home_as_the_manual_says(setting):
    script = """mkdir /tmp/a; cd /tmp/a; echo '#!/bin/echo' > a
        echo '{"name": "from-npm", "version": "1.0.0", "bin": "a"}' > package.json
        npm install -g --offline --prefix ~/.local $(npm pack) >&2"""
    setting.sh(script, *installed())
    assert setting.sh("from-npm").stdout == "/agent/home/.local/bin/from-npm\n"


def test_a_first_install_in_a_session_names_the_store_of_the_folders_owner(team):
    folder = team.folder("alice", {"pnpm-lock.yaml": ""})
    os.chown(folder, 0, 0)
    project = team.add_project(path=folder)
    store = team.sh("alice", project, "cd $pnpm_config_store_dir && pwd && pwd -P").stdout.split()
    homes = (pwd.getpwuid(0).pw_dir, "/agent/home")
    assert store == [f"{home}/.local/share/pnpm/store" for home in homes]
    policy = team.json("policy", "-p", project.name, person="alice")
    assert policy["environment"]["pnpm_config_store_dir"] == store[0]


def test_a_project_cannot_have_the_store_replace_anything(team, project):
    (project.path / "node_modules").mkdir()
    (project.path / "pnpm-lock.yaml").touch()
    for store in ("/usr/bin", "/etc/x", "/agent", "/tmp", "/x/../etc", project.path.parent):
        (project.path / "node_modules/.modules.yaml").write_text(f"storeDir: {store}/v3\n")
        assert team.sh("alice", project, 'echo "$pnpm_config_store_dir"').stdout == "\n"


@pytest.mark.slow
def test_a_python_without_pidfd_and_memfd_functions_runs_the_daemon(make_daemon):
    """As conda-forge's builds are. The launcher ignores this patch, so ruff bans the three too."""
    daemon = make_daemon()
    site = daemon.base / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(
        "import os, signal\ndel os.pidfd_open, os.memfd_create, signal.pidfd_send_signal"
    )
    daemon.env["PYTHONPATH"] = str(site)
    setting = alices(started(daemon))
    session = daemon.run("alice", setting.project, "sleep", "600")
    daemon.restart()

    assert setting.sh("echo ran").stdout == "ran\n"
    assert daemon.client().sessions.stop(session).exit_code == 143
