"""What makes the ordinary programs in a session use the gateway, with no set-up of their own."""

import os
from importlib import resources

from agentd.confine import network

PORT = network.GATEWAY_PORT
URL = f"http://127.0.0.1:{PORT}"
CONNECT = "/etc/agentd/connect"

_CERTIFICATES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_PROXY = {"http_proxy": URL, "https_proxy": URL, "no_proxy": "localhost,127.0.0.1,::1"}

# No ALL_PROXY: it usually means SOCKS, and some clients refuse to start when it is set.
_ENVIRONMENT = {
    **_PROXY,
    **{name.upper(): value for name, value in _PROXY.items()},
    "NODE_USE_ENV_PROXY": "1",
}

SSH_CONFIG = f"""\
Host * !localhost !127.0.0.1 !::1
    ProxyCommand {CONNECT} %h %p
""".encode()

CONNECT_SCRIPT = (
    resources.files(__package__)
    .joinpath("connect.bash")
    .read_bytes()
    .replace(b"@PORT@", b"%d" % PORT)
)


def environment() -> dict[str, str]:
    """Node has authorities of its own, and must be told of the system's, a company's among them."""
    found = next(filter(os.path.exists, _CERTIFICATES), None)
    return _ENVIRONMENT | ({"NODE_EXTRA_CA_CERTS": found} if found else {})
