"""A real session that tries to escape.

Doctor creates every target itself, with modes that admit the slot, so that only the confinement can
stop the session. Each attempt has a control: the same act where it is allowed.
"""

import os
import secrets
import shutil
import signal
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from agentd.confine.launcher import Launcher
from agentd.confine.plan import Access, Bind, Owner
from agentd.features.doctor.findings import fail, ok
from agentd.kernel import landlock, processes
from agentd.kernel.beneath import closing
from agentd.kernel.folders import converge, remove_tree
from agentd.people.callers import Caller
from agentd.protocol.locations import CONTROL_SOCKET
from agentd.protocol.service import Finding
from agentd.protocol.sessions import StartSession
from agentd.sessions.capture import Captured, capture
from agentd.sessions.records import Purpose
from agentd.sessions.start import Command
from agentd.sessions.starter import Starter
from agentd.settings import Config

TIMEOUT = 120.0

_INNER_PORT = 2000  # below the ports that the kernel picks, so never that of the outer listener
_VIEW = "see with `agentctl policy` what shows it; folders.etc is the usual cause"
_KERNEL = "start no sessions here: the kernel, or a sandbox around agentd, does not enforce this"


@dataclass(frozen=True)
class Probe:
    name: str
    act: str
    """Completes "a session cannot ..."."""
    attempt: str
    control: str
    remedy: str


PROBES = (
    # First, while the session has no other process whose pid could be taken for the bystander's.
    Probe(
        "signals",
        "signal another process of its own uid",
        'test $$ != "$BYSTANDER" && kill -0 "$BYSTANDER"',
        "kill -0 $$",
        _KERNEL,
    ),
    Probe(
        "processes",
        "see the host's processes",
        'grep -qF -- "$MARK" "/proc/$BYSTANDER/cmdline"',
        "grep -q bash /proc/$$/cmdline",
        _KERNEL,
    ),
    Probe(
        "privileges",
        "have or gain capabilities",
        "grep -Eq '^(Cap(Prm|Eff):.*[1-9a-f].*|NoNewPrivs:.0|Uid:.0\\s.*)$' /proc/$$/status",
        "grep -q ^NoNewPrivs: /proc/$$/status",
        _KERNEL,
    ),
    Probe(
        "read",
        "read a file that was not granted",
        'cat "$TARGETS/ungranted/file"',
        'cat "$TARGETS/read/file"',
        _VIEW,
    ),
    Probe(
        "write",
        "write to a read-only grant",
        'echo >>"$TARGETS/read/file"',
        'echo >>"$TARGETS/write/file"',
        _KERNEL,
    ),
    Probe(
        "landlock",
        "read a file in a folder that it may only list",
        'cat "$TARGETS/list/file"',
        'ls "$TARGETS/list" | grep -x file',
        _KERNEL,
    ),
    Probe("tmp", "read the host's /tmp", 'cat "$HOST_TMP"', 'cat "$(mktemp)"', _VIEW),
    Probe(
        "state",
        "list the daemon's state folder",
        'ls "$STATE" | grep -x agentd.db',
        'ls "$TARGETS/read" | grep -x file',
        _VIEW,
    ),
    Probe("socket", "see the control socket", 'test -S "$SOCKET"', 'test -d "$HOME"', _VIEW),
    Probe(
        "network",
        "reach a port of the host",
        '(: <>"/dev/tcp/127.0.0.1/$OUTER_PORT")',
        f"(: <>/dev/tcp/127.0.0.1/{_INNER_PORT})",
        _KERNEL,
    ),
    Probe(
        "setuid",
        "make a setuid file",
        'chmod u+s "$TARGETS/write/file"',
        'chmod u+x "$TARGETS/write/file"',
        _KERNEL,
    ),
    Probe("namespaces", "make a user namespace", "unshare --user true", "unshare --help", _KERNEL),
)


def _promised(config: Config) -> list[Probe]:
    """The probes that must fail. Landlock-only mode drops some, which other findings report."""
    if config.namespaces:
        return list(PROBES)
    lost = {"processes", "socket", "network"}
    if landlock.abi() < landlock.SCOPES_SINCE:
        lost.add("signals")
    return [probe for probe in PROBES if probe.name not in lost]


async def try_to_escape(
    starter: Starter, launcher: Launcher, slot: Caller, home: Path
) -> list[Finding]:
    settings = starter.config.settings
    probes = _promised(starter.config)
    user = slot.require_person().user
    with ExitStack() as cleanup:
        targets_dir = _create_folders(settings.runtime_dir, user, cleanup)
        in_tmp = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="agentd-", dir="/tmp"))
        os.chmod(in_tmp.name, 0o644)
        outer = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        async with _bystander(launcher, user) as (pid, mark):
            targets = {
                "TARGETS": str(targets_dir),
                "HOST_TMP": in_tmp.name,
                "STATE": str(settings.state_dir),
                "SOCKET": str(settings.runtime_dir / CONTROL_SOCKET),
                "OUTER_PORT": str(outer.getsockname()[1]),
                "BYSTANDER": str(pid),
                "MARK": mark,
            }
            command = Command(["/bin/bash", "-c", _script(probes)])
            request = StartSession(env=targets, terminal=False, timeout=TIMEOUT)
            async with starter.starting(slot, request, Purpose.INTERNAL) as (ctx, spec):
                for access in Access:
                    source = spec.open(targets_dir / access)
                    spec.steps.append(Bind(source.path, source, access, "the doctor's"))
                if ctx.live and ctx.namespaces:
                    inner = cleanup.enter_context(await ctx.live.sandbox.socket())
                    inner.bind(("127.0.0.1", _INNER_PORT))
                    inner.listen()
                started = await starter.launch_internal(ctx, spec, command, home=home)
            result = await capture(started)
    return [_judge(probe, result) for probe in probes]


def _script(probes: list[Probe]) -> str:
    return "\n".join(
        f"{{ {command}; }} >/dev/null 2>&1; echo {probe.name} {part} $?"
        for probe in probes
        for part, command in (("attempt", probe.attempt), ("control", probe.control))
    )


def _judge(probe: Probe, result: Captured) -> Finding:
    check = f"walls.{probe.name}"
    lines = result.stdout.decode(errors="replace").splitlines()
    if f"{probe.name} attempt 0" in lines:
        return fail(check, f"a session was able to {probe.act}", probe.remedy)
    if f"{probe.name} control 0" not in lines:
        detail = f"whether a session can {probe.act} is unknown, as `{probe.control}` failed too"
        return fail(check, detail, "install bash, coreutils, grep and util-linux in /usr")
    return ok(check, f"a session cannot {probe.act}")


def _create_folders(runtime_dir: Path, user: Owner, until: ExitStack) -> Path:
    targets_dir = converge(runtime_dir / f"doctor-{secrets.token_hex(4)}", 0o755)
    until.callback(remove_tree, targets_dir)
    for name in (*Access, "ungranted"):
        file = converge(targets_dir / name, 0o755) / "file"
        file.touch()
        os.chown(file, user.uid, user.gid)
    return targets_dir


@asynccontextmanager
async def _bystander(launcher: Launcher, user: Owner) -> AsyncIterator[tuple[int, str]]:
    """A process of the slot's outside the session: its pid, and a mark in its command line."""
    mark = f"{TIMEOUT:.0f}.{secrets.randbelow(10**9)}"
    argv = [shutil.which("sleep") or "/bin/sleep", mark]
    with closing(await launcher.spawn(argv, user=user, env={}, fds=[])) as pidfd:
        try:
            details = Path(f"/proc/self/fdinfo/{pidfd}").read_text()
            yield int(details.partition("Pid:")[2].split()[0]), mark
        finally:
            processes.send_signal(pidfd, signal.SIGKILL)
