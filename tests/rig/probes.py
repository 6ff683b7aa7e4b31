"""Try things inside a session or on the control socket, and report how each went."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentd.errors import AgentdError
from agentd.kernel.syscall import libc
from agentd.protocol.sessions import StartSession

SETRESUID = {"x86_64": 117, "aarch64": 147}[os.uname().machine]
_PROGRAM = """
import ctypes, errno, fcntl, glob, os, resource, socket, struct, subprocess, sys, termios
libc = ctypes.CDLL(None, use_errno=True)
def call(name, *arguments):
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    if getattr(libc, name)(*words) < 0:
        raise OSError(ctypes.get_errno(), name)
def read(path):
    return open(path, "rb").read()
def touch(path):
    open(path, "a").close()
    return path
def connect(path):
    socket.socket(socket.AF_UNIX).connect(path)
for name, code in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        exec(code)
        outcome = "ok"
    except OSError as error:
        outcome = errno.errorcode[error.errno]
    except Exception as error:
        outcome = type(error).__name__
    print(f"{name}={outcome}")
"""


def attempts(probes):
    """The argv that tries each of {name: Python code}, and prints `name=outcome` for it."""
    return (
        "/usr/bin/python3",
        "-c",
        _PROGRAM,
        *(word for probe in probes.items() for word in probe),
    )


def outcomes(daemon, person, project, probes, **options):
    """{name: "ok", or the errno's name}. Every probe must have run."""
    request = StartSession(project=project.name, argv=attempts(probes), **options)
    result = daemon.client(person).sessions.run(request)
    found = dict(line.rsplit("=", 1) for line in result.stdout.splitlines())
    assert list(found) == list(probes), result.stderr
    return found


def called_by(uid, call):
    """Make a call from a thread that alone has that uid. The raw system call changes no other."""

    def in_thread():
        assert libc.syscall(SETRESUID, uid, uid, uid) == 0
        return call()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(in_thread).result()


def refusal_of(call, *arguments, **options):
    with pytest.raises(AgentdError) as refusal:
        call(*arguments, **options)
    return refusal.value
