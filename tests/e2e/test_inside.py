"""Ordinary work goes on inside a session as it does outside."""

import os
import shutil
import subprocess

import pytest

from tests.rig.daemon import LOGINS, eventually, give

POOL = "import multiprocessing as m; print(sum(m.Pool(2).map(abs, [-1, -2])))"
WORK = {
    "compile": ("echo 'int main(){return 7;}' >a.c && cc a.c -o a; ./a; echo $?", "7"),
    "venv": ("python3 -m venv v && v/bin/python -m pip --version | cut -c1-3", "pip"),
    "commit": (
        "git init -q . && echo a >a && git add a && git commit -qm m && git log --format=%an",
        "bob",
    ),
    "process pool": (f"python3 -c '{POOL}'", "3"),
    "new pty": ("script -qc tty /dev/null", "/dev/pts/0"),
    "dev stdout": ("echo out >/dev/stdout; echo err >/dev/stderr", "out"),
    "gdb": ("gdb -q -batch -ex run /bin/true 2>&1 | grep -o 'exited normally'", "exited normally"),
    "strace": ("strace -e exit_group true 2>&1 | tail -1", "+++ exited with 0 +++"),
    "ssh": ("ssh -G example.org | grep '^user '", "user bob"),
    "id": ("id -un; id -gn", "bob\nbob"),
    "localhost": ("getent ahostsv4 localhost | head -c 9", "127.0.0.1"),
    "copy and move": (
        "mkdir -p d/e && cp -a d f && mv f/e g && ln -s g h && tar c . | tar t | wc -l",
        "6",
    ),
    "maven": ("mvn -B -v | grep -o 'Apache Maven'", "Apache Maven"),
    "locks": ("flock lock echo held", "held"),
}


@pytest.mark.parametrize("work", WORK)
def test_ordinary_work(team, project, work):
    script, expected = WORK[work]
    assert team.sh("bob", project, script).stdout.strip() == expected


def test_everyone_sees_the_files_as_their_own_and_on_disk_they_stay_the_owners(team, project):
    (project.path / "old").write_text("one\n")
    os.chown(project.path / "old", LOGINS["alice"], 4)  # not the folder's group

    listed = team.sh("bob", project, "echo two >>old; mkdir new; stat -c %U . old new").stdout

    assert listed.split() == ["bob"] * 3
    assert {path.stat().st_uid for path in project.path.iterdir()} == {LOGINS["alice"]}
    assert project.path.stat().st_mode & 0o7777 == 0o700


def test_what_is_installed_in_the_home_is_there_next_time_in_sh_too(team):
    team.ctl("person", "add", "installer")
    project = team.add_project(editors=["installer"])
    install = """
        set -e; test -f ~/.bashrc
        mkdir ~/.tool.lock; echo new >~/.rc.tmp; mv ~/.rc.tmp ~/.bashrc
        put() { mkdir -p "${1%/*}"; printf '#!/bin/sh\\necho %s\\n' "$2" >"$1"; chmod +x "$1"; }
        put ~/.local/bin/tool mine
        for v in v20.9.0 v20.10.0 v22.1.0; do put ~/.nvm/versions/node/$v/bin/node $v; done
        cd ~/.nvm; mkdir -p alias/lts; echo lts/iron >alias/default; echo 20 >alias/lts/iron
    """
    team.sh("installer", project, install)

    assert (
        team.sh("installer", project, "tool; node; cat ~/.bashrc").stdout == "mine\nv20.10.0\nnew\n"
    )
    login_shell = team.run("installer", project)
    team.ctl("send", login_shell, "node")
    team.screen_with(login_shell, "v20.10.0")


def test_a_projects_venv_runs_once_its_toolchain_is_saved(team):
    team.ctl("person", "add", "pythonist", "--login", 42010)
    host_home = give(team.folder(), 42010)
    python = host_home / ".pyenv/versions/3/bin/python"
    python.parent.mkdir(parents=True)
    shutil.copy("/usr/bin/python3", python)
    (host_home / ".pyenv/shims").mkdir()
    (host_home / ".pyenv/shims/snake").symlink_to(python)
    give(host_home, 42010)
    project = team.add_project(editors=["pythonist"])
    subprocess.run([python, "-m", "venv", "--without-pip", project.path / ".venv"], check=True)
    script = ".venv/bin/python -c 'print(1)' && snake -c 'print(2)' && touch $PYENV_ROOT/x"
    as_them = {"uid": 42010, "env": {"HOME": str(host_home)}}
    assert team.sh("pythonist", project, script, check=False).returncode == 127

    proposed = team.ctl("run", "-d", "-p", project.name, "--", "true", **as_them).stderr
    assert f"found {host_home}/.pyenv" in proposed
    team.ctl("person", "set", "pythonist", "--find-toolchains", **as_them)

    result = team.sh("pythonist", project, script, check=False)
    assert (result.stdout, "Read-only file system" in result.stderr) == ("1\n2\n", True)
    foreign = ("person", "set", "pythonist", "--toolchain", team.folder("bob"))
    assert "does not belong" in team.refused(*foreign, **as_them)


def test_two_people_use_the_same_tmp_name_and_port(team, project):
    script = (
        "mkdir -p /tmp/claude && id -un >/tmp/claude/x && cd /tmp/claude && "
        "{ python3 -m http.server -b 127.0.0.1 3000 >/dev/null 2>&1 & } && "
        "until curl -s localhost:3000/x >/dev/null; do sleep 0.1; done && echo up && "
        'read go && echo "served $(curl -s localhost:3000/x)" && sleep 600'
    )
    sessions = {
        person: team.run(person, project, "sh", "-c", script) for person in ("alice", "bob")
    }
    for session in sessions.values():
        team.screen_with(session, "up")
    for person, session in sessions.items():
        team.client().terminal.press(session, "Enter")
        team.screen_with(session, f"served {person}")


def test_a_variable_does_not_leak_into_the_next_session(team, project):
    script = 'echo "${X-unset}"'
    assert team.sh("alice", project, script, "--env", "X=1").stdout == "1\n"
    assert team.sh("alice", project, script).stdout == "unset\n"


def test_each_session_has_a_socket_folder_of_its_own(team, project):
    script = "ls $XDG_RUNTIME_DIR/browser; touch $AGENT_BROWSER_SOCKET_DIR/s && echo made"
    assert [team.sh("alice", project, script).stdout for _ in range(2)] == ["made\n"] * 2


def test_a_session_starts_in_the_callers_folder_of_the_project(team):
    project = team.add_project(files={"src/deep/file": ""})
    result = team.ctl("exec", "--", "pwd", person="alice", cwd=project.path / "src/deep")
    assert result.stdout == f"{project.path}/src/deep\n"


def test_the_systems_browser_takes_a_screenshot(team):
    project = team.add_project(files={"page.html": "<h1>confined</h1>"})
    flags = "--headless --disable-gpu --disable-background-networking"

    team.sh("alice", project, f"chromium {flags} --screenshot=shot.png file://$PWD/page.html")

    assert (project.path / "shot.png").read_bytes().startswith(b"\x89PNG")


def test_a_dangling_resolv_conf_on_the_host_does_not_matter(make_daemon):
    daemon = make_daemon()
    upper = daemon.base / "upper"
    upper.mkdir()
    (upper / "resolv.conf").symlink_to("/run/nowhere/resolv.conf")
    script = f"mount -t overlay o -o lowerdir={upper}:/etc /etc; test ! -e /etc/resolv.conf"
    daemon.start(mounts=script).add_people()

    resolved = daemon.sh("alice", daemon.add_project(), "getent ahostsv4 localhost").stdout

    assert resolved.startswith("127.0.0.1")


@pytest.mark.parametrize("ending", ["exits", "is stopped"])
def test_nothing_is_left_of_a_session_whose_child_will_not_die(team, project, ending):
    script = "setsid sh -c 'trap \"\" HUP TERM; echo detached; exec sleep 600' & read go"
    sessions = team.client().sessions
    session = team.run("alice", project, "sh", "-c", f"trap '' HUP TERM; {script}")
    team.screen_with(session, "detached")
    group = f"{team.client().daemon.status().cgroup}/{session}"
    with open(f"{group}/cgroup.procs") as procs:
        pids = procs.read().split()
    assert len(pids) >= 3

    if ending == "exits":
        team.client().terminal.press(session, "Enter")
        assert sessions.wait(session, timeout=30).exit_code == 0
    else:
        assert sessions.stop(session, grace=0.2).exit_code == 137

    assert not os.path.exists(group)
    assert not (team.state / "sockets" / session).exists()
    eventually(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids))
    with open("/proc/self/mountinfo") as mounts:
        assert str(project.path) not in mounts.read()


def test_a_socket_folder_of_any_depth_is_cleared_away(team, project):
    deep = "import os\nos.chdir('/agent/run')\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')"
    team.ctl("exec", "-p", project.name, "--", "python3", "-c", deep, person="alice")
    assert list((team.state / "sockets").iterdir()) == []
