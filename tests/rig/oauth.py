"""A mock of Anthropic's and OpenAI's subscription services, under their own names, over TLS.

As theirs do, each refresh token works once, and a model call needs an access token that is valid.
"""

import base64
import itertools
import json
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from agentd.agents.mock.server import _Handler
from tests.rig import clis
from tests.rig.agents import Bench
from tests.rig.daemon import Daemon
from tests.rig.gated import pinned_hosts
from tests.rig.provider import Provider
from tests.rig.scratch import scratch_as_root

HOSTS = ("api.anthropic.com", "platform.claude.com", "auth.openai.com", "chatgpt.com")
CODE = "the-code"
PERCENT_USED = 37
# A CLI that exits without waiting for its new tokens loses the login. This would show it.
SLOWNESS = 1.0
SCOPES = ["user:inference", "user:profile"]
_ACCOUNT = {"uuid": "a1", "email_address": "someone@example.org", "email": "someone@example.org"}
_PLAN = {"chatgpt_account_id": "a1", "chatgpt_plan_type": "plus", "chatgpt_user_id": "u1"}


def _jwt(**claims):
    claims |= {"email": _ACCOUNT["email"], "https://api.openai.com/auth": _PLAN}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def _certify(folder):
    """An authority of its own, since Codex takes no self-signed server."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    names = ",".join(f"DNS:{host}" for host in HOSTS)
    for options in (
        "-subj /CN=mock -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout key.pem -out server.pem -CA ca.pem -CAkey ca.key"
        f" -addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
    ):
        command = [*new, "-nodes", *options.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "key.pem")
    return context


class Subscriptions(Provider):
    """Listens on port 443 of the test process's own loopback."""

    def __init__(self, folder):
        listener = _certify(folder).wrap_socket(
            socket.create_server(("127.0.0.1", 443)), True, do_handshake_on_connect=False
        )
        super().__init__(listener)
        self._server.RequestHandlerClass = _SubscriptionHandler
        self.authority = (folder / "ca.pem").read_text()
        self.grants = []
        """The `grant_type` of each request for tokens, with "refused" for those that failed."""
        self.paths = []
        self._expiries = {}
        self._unspent = set()
        self._serial = itertools.count()

    def issue(self, lifetime=8 * 3600):
        serial = next(self._serial)
        access = _jwt(exp=int(time.time() + lifetime), jti=serial)
        self._expiries[access] = time.time() + lifetime
        self._unspent.add(f"refresh-{serial}")
        return {
            "access_token": access,
            "refresh_token": f"refresh-{serial}",
            "id_token": _jwt(),
            "expires_in": lifetime,
            "scope": " ".join(SCOPES),
            "account": _ACCOUNT,
            "organization": {"uuid": "o1", "name": "Example"},
        }

    def credential(self, agent, lifetime=8 * 3600):
        """A new login, as that CLI saves one."""
        issued = self.issue(lifetime)
        if agent == "codex":
            tokens = {key: value for key, value in issued.items() if key.endswith("_token")}
            saved = {"auth_mode": "chatgpt", "tokens": tokens | {"account_id": "a1"}}
            return json.dumps(saved | {"last_refresh": time.strftime("%FT%TZ", time.gmtime())})
        login = {
            "accessToken": issued["access_token"],
            "refreshToken": issued["refresh_token"],
            "expiresAt": int((time.time() + lifetime) * 1000),
            "scopes": SCOPES,
            "subscriptionType": "max",
        }
        return json.dumps({"claudeAiOauth": login})

    def redeem(self, form):
        good = form.get("code") == CODE or form.get("refresh_token") in self._unspent
        self._unspent.discard(form.get("refresh_token"))
        self.grants.append(form.get("grant_type") if good else "refused")
        return self.issue() if good else None

    def honours(self, token):
        return self._expiries.get(token, 0) > time.time()


class _SubscriptionHandler(_Handler):
    def do_POST(self):  # noqa: N802
        service, path = self.server.model, urlsplit(self.path).path
        service.paths.append(path)
        if path.endswith("/oauth/token"):
            body = self._read_body()
            tokens = service.redeem(json.loads(body) if body[0] == "{" else dict(parse_qsl(body)))
            time.sleep(SLOWNESS)
            return self._json(200 if tokens else 400, tokens or {"error": "invalid_grant"})
        self.close_connection = True
        if path.endswith("/hello"):
            return self._json(200, {})
        if not service.honours(self.headers.get("Authorization", "").removeprefix("Bearer ")):
            self._read_body()
            return self._fail(401)
        if self.headers.get("Upgrade"):
            return self._fail(426)
        if answer := _ANSWERS.get(path):
            return self._json(200, answer)
        return super().do_POST()

    do_GET = do_HEAD = do_POST  # noqa: N815

    def end_headers(self):
        self.send_header("Connection", "close")
        super().end_headers()

    def handle(self):
        try:
            super().handle()
        except ssl.SSLError:
            self.close_connection = True

    def _json(self, status, document):
        self._send(status, "application/json", json.dumps(document))


_WINDOW = {"used_percent": PERCENT_USED, "limit_window_seconds": 18000, "reset_after_seconds": 60}
_ANSWERS = {
    "/api/oauth/profile": {
        "account": _ACCOUNT,
        "organization": {"uuid": "o1", "organization_type": "claude_max"},
    },
    "/api/oauth/usage": {"five_hour": {"utilization": PERCENT_USED, "resets_at": None}},
    "/backend-api/wham/accounts/check": {
        "accounts": [
            {
                "id": "a1",
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
        ]
    },
    "/backend-api/wham/usage": {
        "plan_type": "plus",
        "rate_limit": {
            "allowed": True,
            "limit_reached": False,
            "primary_window": _WINDOW | {"reset_at": 2**31 - 1},
        },
    },
}


def trusting_profiles(authority):
    """Overrides that make the two CLIs trust the mock, and Codex send it JSON uncompressed."""
    certificate = f"""
[launch]
files."/etc/agentd/mock.pem" = '''{authority}'''
env.NODE_EXTRA_CA_CERTS = "/etc/agentd/mock.pem"
env.CODEX_CA_CERTIFICATE = "/etc/agentd/mock.pem"
"""
    plain = 'files."/etc/codex/config.toml".features.enable_request_compression = false\n'
    return {"claude": certificate, "codex": certificate + plain}


@contextmanager
def subscription_bench():
    """A daemon whose people have no keys, and whose providers are `Subscriptions`."""
    with scratch_as_root() as folder, Subscriptions(folder) as service:
        pins = pinned_hosts() + '"claude.ai" = "127.0.0.1"\n"claude.com" = "127.0.0.1"\n'
        network = f'[network]\nallow = ["127.0.0.1:443"]\n{pins}'
        daemon = Daemon(folder, f'[folders]\ngrantable = ["{clis.CACHE}"]\n{network}')
        (daemon.config.parent / "profiles").mkdir()
        for name, text in trusting_profiles(service.authority).items():
            (daemon.config.parent / "profiles" / f"{name}.toml").write_text(text)
        try:
            yield Bench(daemon.start().add_people(), service)
        finally:
            daemon.close()
