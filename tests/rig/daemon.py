"""A real daemon in a scratch folder, driven through the installed commands."""

import itertools
import json
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentd.client import Client
from agentd.protocol.locations import TOKEN_SOCKET
from agentd.protocol.people import AddPerson
from agentd.protocol.projects import AddProject, Role
from agentd.protocol.tokens import CreateToken
from tests.rig import preloaded
from tests.rig.as_user import closed_folders, needed_folders

BIN = Path(sys.executable).parent
LOGINS = {"alice": 42001, "bob": 42002, "carol": 42003}
"""Host uids that stand for people's logins. No account is made for them."""
STRANGER = 42009
TIMEOUT = 60

_CHECKOUT_IS_CLOSED = bool(closed_folders(needed_folders()))
# A fork gets its variables too late for the interpreter, for libc and for /proc. These can wait.
_FORKABLE = re.compile(r"PATH|HOME|LANG|https_proxy|(AGENTD|GIT|NPM|PIP|SSL)_\w+", re.IGNORECASE)
_MAX_FORKED = 4096  # characters of arguments, which go in one message
_EXECUTE = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
_numbers = itertools.count(1)


def unique(stem):
    return f"{stem}{next(_numbers)}"


def eventually(condition, patience=TIMEOUT):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {patience} s"
        time.sleep(0.05)
    return value


@contextmanager
def scratch_folder():
    # Not beneath /tmp, where a session's own /tmp would let Landlock allow everything.
    path = Path(tempfile.mkdtemp(prefix="agentd-test-", dir="/var/tmp"))
    path.chmod(0o755)
    try:
        yield path
    finally:
        subprocess.run(["rm", "-rf", "--one-file-system", path], check=True)


def as_user(uid, argv):
    if not uid:
        return list(argv)
    if _CHECKOUT_IS_CLOSED:
        return [sys.executable, "-P", Path(__file__).with_name("as_user.py"), str(uid), *argv]
    return ["/usr/bin/setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *argv]


def give(path, uid):
    """Make a tree a login's own, as if they had made it."""
    for entry in (path, *path.rglob("*")):
        os.chown(entry, uid, uid, follow_symlinks=False)
    return path


@dataclass(frozen=True)
class Project:
    name: str
    path: Path


class Daemon:
    preloaded = False
    """Fork agentd and agentctl, unless they need a wrapper, another version or other variables."""
    installed = False
    """Execute agentd all the same."""

    def __init__(self, base, settings="", *, uid=0, env=None):
        self.base = base
        self.uid = uid
        self.state = base / "state"
        self.runtime = base / "run"
        self.socket = self.runtime / "control.sock"
        self.config = base / "etc" / "agentd.toml"
        self.log = base / "daemon.log"
        self.process = None
        self.bin = BIN
        """Where its agentd and agentctl are."""
        for folder in (self.config.parent, base / "home"):
            folder.mkdir(parents=True, exist_ok=True)
        self.config.write_text(settings)
        if uid:
            give(base, uid)
        self.env = {
            "PATH": f"{BIN}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(base / "home"),
            "LANG": "C.UTF-8",
            "AGENTD_STATE_DIR": str(self.state),
            "AGENTD_RUNTIME_DIR": str(self.runtime),
            **(env or {}),
        }

    def start(self, *wrapper, as_root=(), mounts="", prelude=""):
        """`wrapper` runs as the daemon's uid, and `as_root` around that.

        `mounts` is a script that root runs first, in a mount namespace that the daemon then has.
        `prelude` is Python that the daemon's process runs next, to load a seccomp filter, say.
        """
        reader, writer = os.pipe()
        with self.log.open("ab") as log, open(reader, "rb") as ready:
            self.process = self._spawn(wrapper, as_root, mounts, prelude, log.fileno(), writer)
            os.close(writer)
            select.select([ready], [], [], TIMEOUT)
            assert ready.readline(), self.log.read_text()
        return self

    def _spawn(self, wrapper, as_root, mounts, prelude, log, ready):
        arguments = ["--config", self.config]
        if self._can_fork(self.env) and not (self.installed or wrapper or as_root):
            argv, fds = [BIN / "agentd", *arguments, "--ready-fd", 3], [log, log, ready]
            return preloaded.Forked(argv, self.uid, self.env, fds, mounts=mounts, prelude=prelude)
        if prelude:
            wrapper = (*wrapper, sys.executable, "-c", f"{prelude}\n{_EXECUTE}")
        if mounts:
            as_root = ("unshare", "-m", "sh", "-ec", f'{mounts}; exec "$@"', "sh", *as_root)
        argv = [*wrapper, self.bin / "agentd", *arguments, "--ready-fd", str(ready)]
        return subprocess.Popen(
            [*as_root, *as_user(self.uid, argv)],
            env=self.env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[ready],
        )

    def _can_fork(self, env):
        is_usual = env.get("LANG") == preloaded.LANG and all(map(_FORKABLE.fullmatch, env))
        return self.preloaded and self.bin == BIN and is_usual

    def kill(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        return self.process.wait(TIMEOUT)

    def restart(self):
        self.kill()
        return self.start()

    def close(self):
        """End the daemon and all that it started. It must have logged no traceback."""
        if self.process is None:
            return
        if self.process.poll() is not None:
            self.start()
        self.client().daemon.shutdown(stop_sessions=True)
        status = self.process.wait(TIMEOUT)
        self.process = None
        log = self.log.read_text()
        assert status == 0 and "Traceback" not in log, log[-6000:]

    def client(self, person=None):
        """The Python client, as root acting as that person. Quicker than agentctl."""
        return Client(str(self.socket), act_as=person)

    def by_token(self, token, **options):
        return Client(str(self.runtime / TOKEN_SOCKET), token=token, **options)

    def token_client(self, person, *projects, **options):
        """The Python client, with a new token of that person's."""
        request = CreateToken(unique("token"), projects=tuple(p.name for p in projects), **options)
        return self.by_token(self.client(person).tokens.create(request).token)

    def command(self, *arguments, person=None, uid=None):
        """agentctl's argv: with `person`, by way of --as; with `uid`, from that real login."""
        argv = [self.bin / "agentctl", *(["--as", person] if person else []), *map(str, arguments)]
        return as_user(self.uid if uid is None else uid, argv)

    def ctl(self, *arguments, person=None, uid=None, check=True, env=None, **options):
        env, uid = self.env | (env or {}), self.uid if uid is None else uid
        argv = self.command(*arguments, person=person, uid=0)
        # With no process, agentctl may start a private daemon, which would inherit from the fork.
        is_plain = self.process and options.keys() <= {"cwd"} and len(ascii(argv)) < _MAX_FORKED
        options = {"cwd": "/", "timeout": 2 * TIMEOUT} | options
        if is_plain and self._can_fork(env):
            result = preloaded.run(argv, uid, env, **options)
        else:
            usual = {"text": True} | ({} if "input" in options else {"stdin": subprocess.DEVNULL})
            options = usual | options
            result = subprocess.run(as_user(uid, argv), env=env, capture_output=True, **options)
        assert "Traceback" not in str(result.stderr), result.stderr
        assert not check or result.returncode == 0, (result.stdout, result.stderr)
        return result

    def json(self, *arguments, **options):
        return json.loads(self.ctl(*arguments, "--json", **options).stdout)

    def refused(self, *arguments, status=1, **options):
        """The cause and the remedy that a command was refused with."""
        result = self.ctl(*arguments, check=False, **options)
        assert result.returncode == status, (result.returncode, result.stdout, result.stderr)
        assert len(result.stderr.splitlines()) >= 2, result.stderr
        return result.stderr

    def sh(self, person, project, script, *options, **more):
        """Run a shell script in a session, through `agentctl exec`."""
        arguments = ("exec", "-p", project.name, *options, "--", "sh", "-c", script)
        return self.ctl(*arguments, person=person, **more)

    def run(self, person, project, *argv, options=()):
        """Start a terminal session. Returns its id."""
        arguments = ("run", "-d", "--json", "-p", project.name, *options, "--", *argv)
        return json.loads(self.ctl(*arguments, person=person).stdout)["id"]

    def screen_with(self, session, text):
        """The session's screen, once that text is on it."""
        terminal = self.client().terminal
        try:
            return eventually(lambda: text in (shown := terminal.screen(session).text) and shown)
        except AssertionError:
            raise AssertionError(f"no {text!r} in:\n{terminal.logs(session)}") from None

    def add_people(self):
        for name, login in LOGINS.items():
            self.client().people.add(AddPerson(name, login=str(login)))
        return self

    def folder(self, owner="alice", files=None, mode=0o700):
        """A new folder of that person's login."""
        path = self.base / unique("folder")
        path.mkdir()
        for name, content in (files or {}).items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        return give(path, LOGINS[owner])

    def add_project(self, owner="alice", files=None, *, editors=(), readers=(), path=None):
        project = Project(unique("project"), path or self.folder(owner, files))
        projects = self.client().projects
        projects.add(AddProject(project.name, str(project.path), owner))
        for role, people in ((Role.EDITOR, editors), (Role.READER, readers)):
            for person in people:
                projects.share(project.name, person, role)
        return project

    def home(self, person):
        return Path(self.client().people.get(person).home)
