"""npm's oidc-provider over TLS, and signing in at it."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from agentd.protocol.sign_in import CALLBACK_PATH
from tests.rig import clis

SECRET = "dummy-client-secret"
CLIENTS = {
    "confidential": {"client_secret": SECRET},
    "public": {"token_endpoint_auth_method": "none", "id_token_signed_response_alg": "ES256"},
}


@contextmanager
def oidc_provider(folder, console_url):
    """Yields its issuer. `folder` has the files of `certify_as_a_company`."""
    common = {"redirect_uris": [console_url + CALLBACK_PATH]}
    clients = [{"client_id": name} | common | more for name, more in CLIENTS.items()]
    script = Path(__file__).with_name("oidc_provider.mjs").read_text()
    with subprocess.Popen(
        [clis.node(), "--input-type=module", "--eval", script],
        cwd=clis.oidc_provider(),
        env={"SETTINGS": json.dumps({"folder": str(folder), "clients": clients})},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield next(line.strip() for line in process.stdout if line.startswith("https:"))
        finally:
            process.kill()


def log_in(page, login):
    """On the provider's pages."""
    page.fill("[name=login]", login)
    page.fill("[name=password]", "anything")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
