"""`agentctl --host https://`, from a machine that shares no path with the daemon."""

import json
import os
import signal
import socket

from agentd.client.channels import WINDOW
from agentd.protocol.sessions import StartSession
from tests.rig.console import Console
from tests.rig.daemon import TIMEOUT, eventually, unique


def test_exec_passes_every_byte_and_the_exit_status(laptop, project):
    data = os.urandom(8 * WINDOW)
    script = "cat; echo done >&2; exit 3"
    arguments = "exec", "-p", project.name, "--", "sh", "-c", script
    result = laptop.ctl(*arguments, input=data, text=False, status=3)
    assert (result.stdout == data, result.stderr) == (True, b"done\n")


def test_exec_passes_on_a_signal_and_a_closed_output(laptop, project):
    script = "trap 'exit 9' TERM; yes; echo broken $? >&2; sleep 600 & wait"
    with laptop.start("exec", "-p", project.name, "--", "sh", "-c", script) as running:
        assert running.stdout.readline() == "y\n"
        running.stdout.close()
        assert running.stderr.readline() == f"broken {128 + signal.SIGPIPE}\n"
        running.terminate()
        assert running.wait(TIMEOUT) == 9


def test_a_lost_connection_is_no_success_and_ends_the_command(laptop, daemon, project):
    """The shell has ended with 0, and what it left behind has more to say."""
    script = "(echo first; sleep 600; echo last) & exit 0"
    session = laptop.client.sessions.start(StartSession(project.name, argv=("sh",))).name
    with Console(daemon) as doomed:
        host = "--host", doomed.url
        shell = laptop.start(*host, "shell", session, "--", "setsid", "sh", "-c", script)
        command = laptop.start(
            *host, "exec", "-p", project.name, "--", "sh", "-c", "echo first; sleep 600"
        )
        assert shell.stdout.readline() == command.stdout.readline() == "first\n"
        doomed.process.kill()

    for running in (shell, command):
        assert "was lost" in running.communicate(timeout=TIMEOUT)[1]
        assert running.returncode == 125
    eventually(lambda: [each.name for each in laptop.client.sessions.all()] == [session])


def test_run_attaches_follows_the_window_and_detaches(laptop, project):
    name = unique("far")
    with laptop.terminal(
        "run", "-p", project.name, "-n", name, "--", "sh", size=(30, 90)
    ) as viewer:
        viewer.expect("$")
        viewer.type("stty size\r")
        viewer.expect("30 90")
        viewer.resize(40, 120)
        eventually(lambda: laptop.client.terminal.screen(name).columns == 120)
        viewer.type("\x1d")
        viewer.expect("goes on")
        assert viewer.finish() == 0
    with laptop.terminal("attach", name) as viewer:
        viewer.expect("30 90")
        viewer.type("exit 4\r")
        viewer.expect("exited with status 4")


def test_shell_and_cp_reach_into_a_session(laptop, session):
    (laptop.home / "tree").mkdir()
    (laptop.home / "tree/data").write_bytes(data := os.urandom(3 * WINDOW))
    laptop.ctl("cp", "tree", f"{session}:/tmp")
    laptop.ctl(
        "shell", session, "--", "sh", "-c", "cat >>/tmp/tree/data; exit 5", input="!", status=5
    )
    laptop.ctl("cp", f"{session}:/tmp/tree", "back")
    assert (laptop.home / "back/data").read_bytes() == data + b"!"

    with laptop.terminal("shell", session) as viewer:
        viewer.type("echo $((6 * 7))x\r")
        viewer.expect("42x")
        viewer.type("exit 6\r")
        assert viewer.finish() == 6


def test_diff_and_undo_take_paths_from_the_projects_top(laptop, project):
    name = unique("work")
    request = StartSession(project.name, argv=("touch", "a", "b"), name=name, checkpoint=True)
    laptop.client.sessions.run(request)

    assert len(json.loads(laptop.ctl("diff", name, "--json").stdout)["changes"]) == 2
    laptop.ctl("undo", name, "a", cwd=project.path / "same/path/by/chance")
    assert os.listdir(project.path) == ["b"]


def test_one_can_chat_ask_and_follow(laptop, project):
    name, agent = unique("talk"), ("-a", "scripted")
    with laptop.terminal("chat", "-p", project.name, "-n", name, *agent) as viewer:
        viewer.expect("new conversation")
        viewer.type("py: say(str(6 * 7) + 'x')\r")
        viewer.expect("42x")
        eventually(lambda: laptop.client.conversations.turns(name)[0].state == "completed")
        viewer.type("/terminal\r")
        viewer.expect("terminal of")
    with laptop.terminal("transcript", name, "--follow") as viewer:
        viewer.expect("42x")
    assert laptop.ctl("ask", project.name, *agent, "hello").stdout.startswith("heard: ")


def test_one_can_watch(laptop, session):
    assert session in laptop.ctl("ps").stdout
    assert isinstance(json.loads(laptop.ctl("usage", "--json").stdout), list)
    with laptop.terminal("top") as top, laptop.terminal("events", "--after", "0") as events:
        top.expect(session)
        events.expect(laptop.client.sessions.get(session).id)


def test_a_folder_here_chooses_no_project_there(laptop, project):
    refusal = laptop.ctl("exec", "--", "true", cwd=project.path, status=125).stderr
    assert "names no project" in refusal


def test_a_host_and_its_token_can_be_named_in_files(laptop):
    (folder := laptop.home / ".config/agentd").mkdir(parents=True)
    (folder / "token").write_text(f"\ufeff{laptop.token}\r\n")
    files = f'token_file = "token"\nca_file = "{laptop.console.certificate}"'
    (folder / "client.toml").write_text(f'[hosts.team]\nurl = "{laptop.console.url}/"\n{files}')
    other = {"AGENTD_TOKEN": "of another host"}

    assert (
        "alice" in laptop.ctl("--host", "team", "status", env=other | {"SSL_CERT_FILE": ""}).stdout
    )
    assert "alice" in laptop.ctl("--token-file", folder / "token", "status", env=other).stdout


def test_a_refusal_repeats_no_token_and_starts_no_daemon_here(laptop):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"https://127.0.0.1:{closed.getsockname()[1]}"
        for arguments, cause in (
            (("--host", nobody, "run", "-d"), "cannot reach"),
            (("--host", f"{laptop.console.url}/?token={laptop.token}", "ps"), "no token, login"),
            (("--token-file", laptop.token, "ps"), "cannot read the token file"),
            (("web",), "may not run"),
        ):
            refusal = laptop.ctl(*arguments, status=1).stderr
            assert cause in refusal and laptop.token not in refusal
    assert os.listdir(laptop.home) == [".nvm"]
