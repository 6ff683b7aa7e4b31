"""A host on which alice has an account, a home and git settings, with a daemon of any kind."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentd.protocol.people import ChangePerson
from tests.rig.daemon import LOGINS, Daemon, give
from tests.rig.scratch import scratch_as_root

ALICE = LOGINS["alice"]
LFS = """[filter "lfs"]
\tclean = git-lfs clean -- %f
\tsmudge = git-lfs smudge -- %f
\tprocess = git-lfs filter-process
\trequired = true
"""
"""What `git lfs install` writes."""

_PATH = "/usr/bin:/bin"
_NAME, _EMAIL = "Alice", "alice@example.org"


def dated(second):
    """The start of a script whose commits have the same ids wherever it runs."""
    date = f"'{1_700_000_000 + second} +0000'"
    return f"export GIT_AUTHOR_DATE={date} GIT_COMMITTER_DATE={date} GIT_EDITOR=true\n"


@dataclass(frozen=True)
class GitHost:
    daemon: Daemon
    person: str
    home: Path
    """Of alice's login, not of her sessions."""
    system_config: Path

    def configure(self, *, system="", user=""):
        self.system_config.write_text(system)
        self.put(".gitconfig", f"[user]\n\tname = {_NAME}\n\temail = {_EMAIL}\n{user}")

    def put(self, name, text):
        """A file in alice's home."""
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_bytes(text.encode())
        give(self.home, ALICE)

    def use_git(self, program):
        """Make a git one of alice's toolchains, or with None the system's. Returns her PATH."""
        toolchains = (str(program.parents[1]),) if program else ()
        self.daemon.client().people.change(self.person, ChangePerson(toolchains=toolchains))
        return f"{program.parent}:{_PATH}" if program else _PATH

    def run(self, folder, script, path=_PATH):
        """The status and output of a script in a terminal of alice's own."""
        result = subprocess.run(
            ["sh", "-c", script],
            cwd=folder,
            env={
                "PATH": path,
                "HOME": str(self.home),
                "LANG": "C.UTF-8",
                "GIT_CONFIG_SYSTEM": str(self.system_config),
            },
            user=ALICE,
            group=ALICE,
            extra_groups=[],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return result.returncode, result.stdout.strip()

    def sh(self, folder, script, **options):
        """As `run`, for a script that must succeed."""
        status, output = self.run(folder, f"set -e\n{script}", **options)
        assert status == 0, output
        return output

    def project(self, script, **options):
        """A project of alice's, in a new folder that the script fills."""
        folder = self.daemon.folder("alice")
        self.sh(folder, script, **options)
        return self.daemon.add_project(self.person, path=folder)


@contextmanager
def git_host(*, root, settings=""):
    """With root, the account and /etc/gitconfig exist only in the daemon's mount namespace."""
    with scratch_as_root() as base:
        system_config = base / "gitconfig"
        system_config.touch()
        if root:
            daemon = Daemon(base / "daemon", settings)
            home, passwd = base / "alice", base / "passwd"
            home.mkdir(0o700)
            account = f"alice:x:{ALICE}:{ALICE}::{home}:/bin/sh\n"
            passwd.write_text(Path("/etc/passwd").read_text() + account)
            assert os.path.exists("/etc/gitconfig"), "Debian's git-lfs makes it"
            daemon.start(
                mounts=f"mount -B {passwd} /etc/passwd; mount -B {system_config} /etc/gitconfig"
            )
        else:
            environment = {"GIT_CONFIG_SYSTEM": str(system_config)}
            daemon = Daemon(base / "daemon", settings, uid=ALICE, env=environment).start()
            home = Path(daemon.env["HOME"])
        try:
            people = (daemon.add_people() if root else daemon).client().people
            host = GitHost(daemon, people.all()[0].name, home, system_config)
            people.change(host.person, ChangePerson(git_name=_NAME, git_email=_EMAIL))
            host.configure()
            yield host
        finally:
            daemon.close()
