"""A host is upgraded from each released version while its sessions run."""

import signal
import subprocess
from pathlib import Path

import pytest

from agentd import __version__
from agentd.protocol.sessions import StartSession
from tests.rig import gated, released
from tests.rig.daemon import BIN, eventually
from tests.rig.folders import outside, shared, snapshot
from tests.rig.gated import CURL, Shell
from tests.rig.viewer import Viewer

OLD_CLIENT = """
import sys
from agentd.client import Client
from agentd.protocol.sessions import StartSession
client = Client(sys.argv[1], act_as="alice")
print(client.sessions.run(StartSession(sys.argv[2], argv=("echo", "hi"))).stdout, end="")
"""


@pytest.mark.parametrize("version", released.COMMITS)
def test_an_upgrade_keeps_sessions_state_and_old_clients(
    make_daemon, scratch, provider, site, version
):
    old = released.install(version, scratch / "released")
    daemon = make_daemon(gated.providers_at(provider.url))
    daemon.bin = old
    daemon.start().add_people()
    assert daemon.json("status")["version"] == version != __version__
    files = {"AGENTS.md": "ours\n", "a.txt": "a\n", ".claude/commands/x.md": "x\n"}
    project = shared(daemon, files, repository=True, prompts={"": "PROMPT"})
    before = snapshot(project.path)
    gated.set_key(daemon, project)
    daemon.client().network.allow_in_project(project.name, [site])
    script = "echo changed > a.txt; echo ready; read line; echo got $line; sleep 600"
    request = StartSession(project.name, argv=("sh", "-c", script))
    terminal = daemon.client("alice").sessions.start(request)
    daemon.screen_with(terminal.id, "ready")
    assert "PROMPT" in (project.path / "AGENTS.md").read_text()

    with Shell(daemon, "bob", project) as shell:

        def is_online():
            return shell.run(f"{CURL} http://{site}/; {gated.CALL}").startswith('hello{"id"')

        assert is_online()
        old_gateway = gated.gateway_pid(daemon)
        if version == "0.2.0":  # its orderly stop kills a session whose held copies it is syncing
            daemon.kill()
        else:
            assert daemon.kill(signal.SIGTERM) == 0
        daemon.bin = BIN
        daemon.start()
        daemon.bin = old  # for agentctl
        try:
            assert daemon.json("status")["version"] == __version__
            eventually(lambda: gated.gateway_pid(daemon) != old_gateway)
            assert is_online()
            eventually(lambda: gated.usage_of(daemon, project).calls == 2)
            assert {s["id"]: s["pid"] for s in daemon.json("ps")}[terminal.id] == terminal.pid
            daemon.ctl("send", terminal.id, "hello", person="alice")
            with Viewer(daemon.command("attach", terminal.id), daemon.env) as viewer:
                viewer.expect("got hello")
                viewer.type("\x1b[5~typed")  # in the scrollback
                daemon.screen_with(terminal.id, "typed")
                viewer.type("\x1d")
                assert viewer.finish() == 0
            assert daemon.sh("alice", project, "echo hi").stdout == "hi\n"
            argv = [old / "python", "-P", "-c", OLD_CLIENT, daemon.socket, project.name]
            assert subprocess.run(argv, capture_output=True, text=True).stdout == "hi\n"

            # Its guards are still put back after an editor's save by rename.
            outside(project, "cp .git/config new; mv new .git/config")
            mounts = Path(f"/proc/{daemon.client().sessions.get(shell.id).pid}/mountinfo")
            eventually(lambda: f" {project.path}/.git/config ro" in mounts.read_text())
            shell.run("echo '# planted' >> .git/config")  # refused, or held
            assert "planted" not in (project.path / ".git/config").read_text()
            assert shell.run("echo alive") == "alive"
            daemon.client().sessions.stop(shell.id, grace=0)
            daemon.ctl("stop", terminal.id)
            assert "+changed" in daemon.ctl("diff", terminal.id, person="alice").stdout
            daemon.ctl("undo", terminal.id, "a.txt", "--force", person="alice")
            daemon.ctl("audit", "--verify")
        finally:
            daemon.bin = BIN
    # All that either version has recorded since the people were added concerns the project.
    everything = daemon.json("audit", "--since", "1h")
    of_project = [record for record in everything if record["action"] != "add_person"]
    assert daemon.json("audit", "--since", "1h", "--project", project.name) == of_project
    work = {path: entry for path, entry in snapshot(project.path).items() if ".git" not in path}
    assert work.keys() == {path for path in before if ".git" not in path}
    assert outside(project, "git status --porcelain") == ""
