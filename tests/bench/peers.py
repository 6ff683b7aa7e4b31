"""The tools that agentd is measured beside. Each must first show that it confines."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

SRT = Path(__file__).parents[2] / ".cache/peers/node_modules/.bin/srt"


def _confining(prefix, base, env):
    """The argv prefix, once a write outside has been seen to be tried and to fail."""
    outside = base / "outside"
    probe = ["sh", "-c", f"touch {outside} 2>/dev/null; echo ran"]
    result = subprocess.run([*prefix, *probe], capture_output=True, text=True, env=env, cwd="/")
    assert result.stdout.strip() == "ran" and not outside.exists(), (prefix, result)
    return prefix


def bwrap(daemon):
    if not (program := shutil.which("bwrap")):
        return None
    view = [
        "--ro-bind",
        "/usr",
        "/usr",
        "--ro-bind",
        "/etc",
        "/etc",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    ]
    links = [
        word
        for name in ("bin", "lib", "lib64")
        for word in ("--symlink", f"usr/{name}", f"/{name}")
    ]
    prefix = [program, "--unshare-all", "--die-with-parent", *view, *links, "--tmpfs", "/tmp"]
    return _confining(prefix, daemon.base, daemon.env)


def srt(daemon, allowed=()):
    if not (SRT.exists() and all(map(shutil.which, ("node", "bwrap", "socat", "rg")))):
        return None
    settings = daemon.base / "srt.json"
    network = {"allowedDomains": list(allowed), "deniedDomains": []}
    files = {"denyRead": [], "allowWrite": [], "denyWrite": []}
    settings.write_text(json.dumps({"network": network, "filesystem": files}))
    prefix = [shutil.which("node"), os.path.realpath(SRT), "--settings", str(settings), "--"]
    return _confining(prefix, daemon.base, daemon.env)


@contextmanager
def plain_tmux(daemon):
    """The argv prefix of a running tmux server of the benchmark's own."""
    tmux = ["tmux", "-S", str(daemon.base / "plain.sock"), "-f", os.devnull]
    subprocess.run([*tmux, "new-session", "-d", "-s", "first", "sleep", "infinity"], check=True)
    try:
        yield tmux
    finally:
        subprocess.run([*tmux, "kill-server"])
