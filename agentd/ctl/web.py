"""`agentctl web`: serve the console."""

import os
import socket

import click

from agentd.client import Client
from agentd.ctl.private import with_daemon
from agentd.protocol.locations import TOKEN_SOCKET


@click.command()
@click.option("--listen", default="127.0.0.1:7380", metavar="HOST:PORT", help="Where to serve.")
@click.pass_obj
def web(client: Client, listen: str) -> None:
    """Serve the web console, and print a link that signs you in.

    \b
    Example:
      agentctl web
    """
    import uvicorn

    from agentd.console import libraries
    from agentd.console.app import create_app
    from agentd.console.site import Site

    runtime_dir = with_daemon(client, client.daemon.status).runtime_dir
    host, _, port = listen.rpartition(":")
    listener = socket.create_server((host, int(port)))
    url = f"http://{host}:{listener.getsockname()[1]}"
    app = create_app(Site(url, os.path.join(runtime_dir, TOKEN_SOCKET)), libraries.load())
    print(f"{url}/#link={client.tokens.create_link().token}", flush=True)
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])
