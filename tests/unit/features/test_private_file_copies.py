"""A person's own copy of a file that a CLI saves in the project."""

import os
import subprocess
import sys
from types import SimpleNamespace

from agentd.features.workspace import private_files

HOLD_A_LEASE = """
import fcntl, os, signal, sys
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(os.open(sys.argv[1], os.O_RDWR), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print("held", flush=True)
sys.stdin.read()
"""


def test_a_copy_follows_the_project_but_a_file_lease_on_it_is_never_waited_for(tmp_path):
    ctx = SimpleNamespace(person=SimpleNamespace(uid=os.getuid(), gid=os.getgid()), live=True)
    ws = SimpleNamespace(home=tmp_path / "home", project=SimpleNamespace(id=1))

    def kept(theirs):
        return private_files.kept(ctx, ws, "saved.json", lambda name: theirs)

    copy = kept(b"first")
    assert kept(b"second").read_bytes() == b"second"
    argv = [sys.executable, "-c", HOLD_A_LEASE, copy]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        kept(b"third")
    assert copy.read_bytes() == b"second"  # having waited, it would have been replaced
