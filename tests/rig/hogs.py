"""Ways in which one person can ask too much of the daemon."""

import json
import re
import socket
from pathlib import Path

LOUD = "head -c 9M /dev/zero; head -c 9M /dev/zero >&2"


def unread_exec(daemon, person, project):
    """The connection of a `POST /v1/exec` with the largest answer that there is."""
    body = json.dumps({"session": {"project": project.name, "argv": ["sh", "-c", LOUD]}})
    head = f"POST /v1/exec HTTP/1.0\r\nAgentd-As: {person}\r\nContent-Length: {len(body)}"
    link = socket.socket(socket.AF_UNIX)
    link.connect(str(daemon.socket))
    link.sendall(f"{head}\r\n\r\n{body}".encode())
    return link


def memory_of(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024
