"""A code host: the real `git http-backend`, behind TLS and a token."""

import base64
import subprocess
from dataclasses import dataclass
from urllib.parse import unquote

import h11

from tests.rig import web

NAME, TOKEN = "git.example.org", "dummy-code-host-token"
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: dict
    body: bytes


def basic(token, user="x-access-token"):
    return "Basic " + base64.b64encode(f"{user}:{token}".encode()).decode()


class CodeHost(web.Server):
    """Anybody may read beneath /public. `replies` has canned ones, by the start of the target."""

    def __init__(self, folder):
        self.certificate, tls = web.certify(folder, NAME)
        super().__init__(self._answer, tls=tls)
        self.folder = folder
        self.authority = f"{NAME}:{self.port}"
        self.url = f"https://{self.authority}"
        self.requests = []
        self.replies = {}

    def create(self, name):
        """A repository with two commits on main. Returns its URL."""
        script = f"""git init -q --bare -b main {name}.git; cd {name}.git
            git config receive.advertisePushOptions true
            commit="git -c user.name=A -c user.email=a@example.org commit-tree $(git mktree)"
            git update-ref refs/heads/main $($commit -m two -p $($commit -m one))"""
        subprocess.run(
            ["sh", "-ec", script], cwd=self.folder, env=_ENVIRONMENT, input=b"", check=True
        )
        return f"{self.url}/{name}.git"

    def refs(self, name):
        argv = ["git", "-C", self.folder / f"{name}.git", "show-ref"]
        lines = subprocess.check_output(argv, env=_ENVIRONMENT, text=True).splitlines()
        return {ref: commit for commit, ref in map(str.split, lines)}

    def _answer(self, connection):
        if request := read_request(connection):
            self.requests.append(request)
            connection.sendall(self._reply_to(request))

    def _reply_to(self, request):
        for start, reply in self.replies.items():
            if request.target.startswith(start):
                return reply
        is_known = request.headers.get("authorization") == basic(TOKEN)
        if not is_known and not request.target.startswith("/public/"):
            challenge = "WWW-Authenticate: Basic\r\nContent-Type: text/plain\r\n"
            return web.reply(b"Who are you?", "401 Unauthorized", challenge)
        path, _, query = request.target.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent" if is_known else "",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": unquote(path),
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
            "HTTP_GIT_PROTOCOL": request.headers.get("git-protocol", ""),
        }
        output = subprocess.run(
            ["git", "http-backend"],
            env=_ENVIRONMENT | variables,
            input=request.body,
            capture_output=True,
        ).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        status = head.decode().partition("Status: ")[2].partition("\r")[0] or "200 OK"
        return web.reply(body, status, f"{head.decode()}\r\nConnection: close\r\n")


def read_request(connection):
    """The request, or None if it was cut short."""
    reader, events = h11.Connection(h11.SERVER), []
    try:
        while not isinstance(event := reader.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.ConnectionClosed):
                return None
            if event is h11.NEED_DATA:
                reader.receive_data(connection.recv(65536))
            else:
                events.append(event)
    except h11.RemoteProtocolError:
        return None
    head, *pieces = events
    headers = {name.decode(): value.decode() for name, value in head.headers}
    body = b"".join(piece.data for piece in pieces)
    return Request(head.method.decode(), head.target.decode(), headers, body)
