"""Looking at a shared folder from outside, and working in it from a session that stays."""

import os
import stat
import subprocess
from contextlib import contextmanager
from dataclasses import replace

from agentd.client.folder import FolderCalls
from agentd.protocol.projects import ChangeProject
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import LOGINS

PROMPT = "Answer with CODEWORD."


def snapshot(path):
    """Every entry's bytes, mode and owner."""
    found = {}
    for entry in path.rglob("*"):
        info = entry.lstat()
        content = entry.read_bytes() if stat.S_ISREG(info.st_mode) else None
        link = os.readlink(entry) if entry.is_symlink() else None
        found[str(entry.relative_to(path))] = content, link, info.st_mode, info.st_uid, info.st_gid
    return found


def outside(project, script):
    """Run a script as the folder's owner would in a terminal of their own."""
    identity = {
        f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    result = subprocess.run(
        ["sh", "-ec", script],
        cwd=project.path,
        user=LOGINS["alice"],
        group=LOGINS["alice"],
        env={"PATH": "/usr/bin:/bin", "HOME": "/nonexistent", **identity},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def shared(daemon, files=None, *, repository=False, **settings):
    """A project of alice's, which bob edits and carol reads."""
    project = daemon.add_project("alice", files, editors=["bob"], readers=["carol"])
    if repository:
        outside(project, "git init -qb main; git add -A; git commit -qm first --allow-empty")
    if settings:
        daemon.client("alice").projects.change(project.name, ChangeProject(**settings))
    return project


def sh(daemon, person, project, script, **options):
    """As `Daemon.sh`, without the cost of agentctl. The script must succeed."""
    request = StartSession(project=project.name, argv=("sh", "-c", script), **options)
    result = daemon.client(person).sessions.run(request)
    assert result.session.exit_code == 0, result
    return replace(result, stderr="\n".join([*result.session.notices, result.stderr]))


def hold(daemon, person, project, **options):
    """Start a terminal session that only waits. Returns what the daemon says of it."""
    request = StartSession(project=project.name, argv=("sleep", "600"), **options)
    return daemon.client(person).sessions.start(request)


def end(daemon, session):
    daemon.client().sessions.stop(session.id, grace=0)


def counts(daemon, project):
    leases = FolderCalls(daemon.client().connection).leases(project.name)
    return {lease.path: lease.count for lease in leases}


@contextmanager
def staying(daemon, person, project, *options):
    """One session, as a function that runs a command in it and gives its status and output."""
    argv = daemon.command("exec", "-p", project.name, *options, "--", "sh", person=person)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, env=daemon.env, cwd="/", **pipes) as shell:

        def run(command):
            shell.stdin.write(f'({command}) </dev/null 2>&1; printf "\\nstatus %s\\n" $?\n')
            shell.stdin.flush()
            lines = []
            while not (line := shell.stdout.readline()).startswith("status "):
                assert line, "the session has ended"
                lines.append(line)
            return int(line.split()[1]), "".join(lines).strip()

        assert run("echo ready") == (0, "ready")
        yield run
