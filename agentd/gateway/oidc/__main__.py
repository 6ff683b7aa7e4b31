"""Start the helper: `python -m agentd.gateway.oidc [--uid N]`, with its channel as stdin."""

import argparse
import socket
import ssl
import sys
from contextlib import suppress
from importlib import import_module
from pkgutil import walk_packages

import anyio
from authlib.integrations.base_client import OAuthError
from authlib.integrations.httpx_client import AsyncOAuth2Client
from cryptography import hazmat

from agentd.gateway.ipc import IpcChannel
from agentd.gateway.oidc.messages import CALLS, MAX_CAUSE, Begun, Call, Failed, Report, Verified
from agentd.gateway.oidc.provider import Provider
from agentd.kernel.confinement import drop_privileges
from agentd.protocol.text import one_line

PROVIDER_TIMEOUT = 20.0


def main() -> None:
    parser = argparse.ArgumentParser(prog="agentd.gateway.oidc")
    parser.add_argument("--uid", type=int, help="the uid and gid to drop to")
    anyio.run(_serve, parser.parse_args().uid, backend="trio")


async def _serve(uid: int | None) -> None:
    tls = ssl.create_default_context()
    await _import_ahead(tls)
    supervisor = IpcChannel(socket.socket(fileno=sys.stdin.fileno()), CALLS)
    drop_privileges(uid, network=True)

    async def answer(call: Call) -> None:
        supervisor.post(Report(number=call.number, outcome=await _outcome(call, tls)))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(supervisor.deliver)
        with suppress(EOFError, ConnectionError):
            while True:
                tasks.start_soon(answer, (await supervisor.receive())[0])
        tasks.cancel_scope.cancel()


async def _import_ahead(tls: ssl.SSLContext) -> None:
    """Nothing can be imported once we are confined, and the libraries import at first use."""
    import_module("encodings.idna")
    for module in walk_packages(hazmat.__path__, f"{hazmat.__name__}."):
        import_module(module.name)
    await AsyncOAuth2Client(verify=tls, trust_env=False).aclose()


async def _outcome(call: Call, tls: ssl.SSLContext) -> Begun | Verified | Failed:
    try:
        with anyio.fail_after(PROVIDER_TIMEOUT):
            provider = Provider(call.registration, tls)
            return await (provider.verify(call.grant) if call.grant else provider.begin())
    except TimeoutError:
        return Failed(cause=f"it took over {PROVIDER_TIMEOUT:g} s", refused=False)
    except Exception as error:  # a provider can send anything, and must not end the others' calls
        cause = one_line(_described(error))[:MAX_CAUSE]
        return Failed(cause=cause, refused=bool(call.grant) and isinstance(error, OAuthError))


def _described(error: BaseException) -> str:
    """An error of TLS lies beneath several that say nothing."""
    earlier = error.__cause__ or error.__context__
    return str(error) or (_described(earlier) if earlier else type(error).__name__)


if __name__ == "__main__":
    main()
