"""What makes the ordinary programs in a session use the gateway, with no set-up of their own."""

import os
from collections.abc import Sequence
from importlib import resources

from agentd.confine import network

PORT = network.GATEWAY_PORT
URL = f"http://127.0.0.1:{PORT}"
CONNECT = "/etc/agentd/connect"

_CERTIFICATES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
# The session's own addresses. Few programs understand a network, so the usual ones are listed too.
_NO_PROXY = f"localhost,.localhost,127.0.0.1,{network.HOST_ADDRESS},127.0.0.0/8,0.0.0.0,::1"

CONNECT_SCRIPT = (
    resources.files(__package__)
    .joinpath("connect.bash")
    .read_bytes()
    .replace(b"@PORT@", b"%d" % PORT)
)


def environment(own_names: Sequence[str]) -> dict[str, str]:
    """No ALL_PROXY: it usually means SOCKS, and some clients refuse to start when it is set."""
    proxy = {"http_proxy": URL, "https_proxy": URL, "no_proxy": ",".join([_NO_PROXY, *own_names])}
    variables = proxy | {name.upper(): value for name, value in proxy.items()}
    variables["NODE_USE_ENV_PROXY"] = "1"
    # Node has authorities of its own, and must be told of the system's, a company's among them.
    if found := next(filter(os.path.exists, _CERTIFICATES), None):
        variables["NODE_EXTRA_CA_CERTS"] = found
    return variables


def ssh_config(own_names: Sequence[str]) -> bytes:
    own = ("localhost", "*.localhost", "127.*", "0.0.0.0", "::1", *own_names)
    return f"Host * !{' !'.join(own)}\n    ProxyCommand {CONNECT} %h %p\n".encode()
