"""Another machine, as agentctl sees it: it has a token, and none of the daemon's folders."""

import json
import ssl
import subprocess

import httpx
from websockets.sync.client import connect

from agentd.client import Client
from agentd.protocol.tokens import CreateToken
from tests.rig.daemon import BIN, TIMEOUT, unique
from tests.rig.viewer import Viewer

_HIDING = 'mount -t tmpfs none "$1" && mkdir -p "$2" && cd "$2" && shift 2 && exec "$@"'


class Laptop:
    def __init__(self, console, home, person="alice", **options):
        self.console, self.home, self._person = console, home, person
        self._name = unique("laptop")
        tokens = console.daemon.client(person).tokens
        self.token = tokens.create(CreateToken(self._name, **options)).token
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.trust = ssl.create_default_context(cafile=console.certificate)
        self.client = Client(console.url, token=self.token, ca_file=str(console.certificate))
        (home / ".nvm").mkdir(exist_ok=True)
        self.env = {
            "PATH": f"{BIN}:/usr/bin:/bin",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "SSH_AUTH_SOCK": str(home / "agent.sock"),
            "SSL_CERT_FILE": str(console.certificate),
            "AGENTD_HOST": console.url,
            "AGENTD_TOKEN": self.token,
        }

    def revoke(self):
        self.console.daemon.client(self._person).tokens.revoke(self._name)

    def command(self, *arguments, cwd=None):
        hidden = self.console.daemon.base, cwd or self.home
        argv = "unshare", "-m", "sh", "-c", _HIDING, "sh", *hidden, BIN / "agentctl", *arguments
        return list(map(str, argv))

    def ctl(self, *arguments, status=0, cwd=None, env=None, **options):
        options = {"text": True, "input": "", "timeout": TIMEOUT} | options
        argv = self.command(*arguments, cwd=cwd)
        result = subprocess.run(argv, env=self.env | (env or {}), capture_output=True, **options)
        assert "Traceback" not in str(result.stderr), result.stderr
        assert result.returncode == status, (result.returncode, result.stdout[-999:], result.stderr)
        return result

    def start(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(self.command(*arguments), env=self.env, text=True, **pipes)

    def terminal(self, *arguments, **options):
        return Viewer(self.command(*arguments), self.env, **options)

    def http(self):
        options = {"verify": self.trust, "trust_env": False, "timeout": TIMEOUT}
        return httpx.Client(base_url=self.console.url, headers=self.headers, **options)

    def websocket(self, path, headers=None):
        url = f"ws{self.console.url.removeprefix('http')}{path}"
        headers = self.headers if headers is None else headers
        return connect(url, ssl=self.trust, additional_headers=headers, proxy=None, max_queue=None)


def call(socket, **request):
    socket.send(json.dumps(request))
    return json.loads(socket.recv(TIMEOUT))
